"""An MCP server on stdin and stdout, with one tool."""

import json
import sys

TOOL = {
    "name": "temperature",
    "description": "Reads the thermometer of a room.",
    "inputSchema": {"type": "object", "properties": {"room": {"type": "string"}}, "required": ["room"]},
    "annotations": {"readOnlyHint": True},
}


def answer(method, params):
    match method:
        case "initialize":
            identity = {"serverInfo": {"name": "house", "version": "1"}, "capabilities": {"tools": {}}}
            return {"result": identity | {"protocolVersion": params["protocolVersion"]}}
        case "tools/list":
            return {"result": {"tools": [TOOL]}}
        case "tools/call":
            return {"result": {"content": [{"type": "text", "text": f"The {params['arguments']['room']} is at 21 C."}]}}
    return {"error": {"code": -32601, "message": f"There is no method {method}."}}


for request in map(json.loads, sys.stdin):
    if "id" in request:
        reply = {"jsonrpc": "2.0", "id": request["id"]} | answer(request["method"], request.get("params"))
        print(json.dumps(reply), flush=True)
