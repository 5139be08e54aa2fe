"""Usage: relay.py SCRIPT RECORD COMMAND... Runs a client, and stands between it and the server.

The test model is noise, so each request gets a last assistant message that holds the script's next reply, and a bias
that ends the reply there. The server still holds that text to the tools' grammar, and parses and streams it.
"""

import http.client
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SERVER, RELAY, PORT = "127.0.0.1", "127.0.0.2", 8080
# It ends the client's loop, where a broken connection would be retried for minutes.
UNSCRIPTED = "The script has ended."
CONVERSATIONS = {
    "/v1/chat/completions": "messages",
    "/v1/messages": "messages",
    "/v1/responses": "input",
    "/api/chat": "messages",
}


def is_aside(body, turns):
    """Whether an agent asks for a title or a summary. Claude Code alone keeps its tools when it does."""
    return not body.get("tools") or "<summary>" in json.dumps(turns[-1])


def as_turns(route, reply):
    """A reply is a text, or has a thought too, for which each protocol has its own place."""
    if isinstance(reply, str):
        return [{"role": "assistant", "content": reply}]
    thought, message = reply["thought"], {"role": "assistant", "content": reply["text"]}
    blocks = [{"type": "thinking", "thinking": thought, "signature": ""}, {"type": "text", "text": reply["text"]}]
    item = {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": thought}]}
    return {
        "/v1/chat/completions": [message | {"reasoning_content": thought}],
        "/v1/messages": [message | {"content": blocks}],
        "/v1/responses": [item, message],
        "/api/chat": [message | {"thinking": thought}],
    }[route]


def dictate(route, body, script):
    """Adds the reply to the request, and says whether it was an aside."""
    turns = body[CONVERSATIONS[route]]
    aside = script["aside"] is not None and is_aside(body, turns)
    turns += as_turns(route, script["aside"] if aside else next(script["replies"], UNSCRIPTED))
    fields = body.setdefault("options", {}) if route == "/api/chat" else body
    fields |= {"echo": True, "logit_bias": [[script["end"], 1000]]}
    return aside


class Relay(BaseHTTPRequestHandler):
    def forward(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        route, data, aside = self.path.partition("?")[0], sent, False
        if route in CONVERSATIONS:
            body = json.loads(sent)
            aside = dictate(route, body, self.server.script)
            data = json.dumps(body).encode()
        connection = http.client.HTTPConnection(SERVER, PORT)
        headers = {name: value for name, value in self.headers.items() if name.lower() != "content-length"}
        connection.request(self.command, self.path, data, headers)
        response, received = connection.getresponse(), []
        exchange = {"route": route, "request": json.loads(sent or "null"), "aside": aside, "status": response.status}
        # A client may exit at its reply's last event, so the exchange is listed before that is sent.
        self.server.exchanges.append(exchange | {"reply": received})
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name.lower() not in ("transfer-encoding", "connection", "keep-alive"):
                self.send_header(name, value)
        self.end_headers()
        while chunk := response.read1():
            received.append(chunk)
            self.wfile.write(chunk)

    do_GET = do_HEAD = do_POST = forward

    def log_message(self, *args):
        pass


def main(script, record, *command):
    relay = ThreadingHTTPServer((RELAY, PORT), Relay)
    relay.script, relay.exchanges = json.loads(Path(script).read_text()), []
    relay.script["replies"] = iter(relay.script["replies"])
    threading.Thread(target=relay.serve_forever, daemon=True).start()
    status = subprocess.call(command)
    Path(record).write_text(json.dumps([it | {"reply": b"".join(it["reply"]).decode()} for it in relay.exchanges]))
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
