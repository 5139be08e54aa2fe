"""Each protocol's requests and replies as JSON, and the prompts that they become."""

import base64
import json
from dataclasses import dataclass
from pathlib import Path

from dictation import CHAT, token_of

from support.raw_http import send
from support.server import Server

RESPONSES, MESSAGES, OLLAMA = "/v1/responses", "/v1/messages", "/api/chat"
ROUTES = [CHAT, RESPONSES, MESSAGES, OLLAMA]
PICTURE = base64.b64encode(b"P6\n64 64\n255\n" + bytes(range(256)) * 48).decode()
PICTURE_TYPE = "image/x-portable-pixmap"
PICTURE_URL = f"data:{PICTURE_TYPE};base64,{PICTURE}"


def said(role, content):
    return {"role": role, "content": content}


def request_for(route, turns, limit=1, **fields):
    """`fields` may hold llama-server's own, which every protocol passes on."""
    if route == RESPONSES:
        return {"model": "demo", "input": turns, "max_output_tokens": limit} | fields
    if route == OLLAMA:
        return {"model": "demo", "messages": turns, "stream": False, "options": {"num_predict": limit}} | fields
    return {"model": "demo", "messages": turns, "max_tokens": limit} | fields


def tool_for(route, name, schema, **fields):
    if route == MESSAGES:
        return {"name": name, "input_schema": schema} | fields
    function = {"name": name, "parameters": schema} | fields
    return {"type": "function"} | (function if route == RESPONSES else {"function": function})


def dictated(server, route, turns, text, **fields):
    """A request whose reply is this text."""
    ending = {"echo": True, "logit_bias": [[token_of(server, "<|im_end|>"), 1000]]}
    return request_for(route, [*turns, said("assistant", text)], 5, **ending, **fields)


def events_in(answer):
    """Of server-sent events, or of Ollama's lines."""
    lines = (line.removeprefix(b"data: ") for line in answer.body.splitlines())
    return [json.loads(line) for line in lines if line.startswith(b"{")]


@dataclass
class Watched:
    server: Server
    folder: Path

    def ask(self, route, turns, **fields):
        return send(self.server, route, request_for(route, turns, **fields))

    @property
    def last_prompt(self):
        return max(self.folder.iterdir()).read_text()

    def prompt(self, route, turns, **fields):
        answer = self.ask(route, turns, **fields)
        assert answer.status == 200, answer.body
        return self.last_prompt
