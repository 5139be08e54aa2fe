"""Puts words in the model's mouth. A reply that continues a message is held to its grammar and read like any other."""

import json

from apis import HELLO

from support.raw_http import send

CHAT = "/v1/chat/completions"
ENDINGS = "<|im_end|><|endoftext|><|fim_pad|><|repo_name|><|file_sep|>"


def offering(strict=False, **tools):
    functions = [{"name": name, "parameters": schema, "strict": strict} for name, schema in tools.items()]
    return {"tools": [{"type": "function", "function": function} for function in functions]}


def formatted(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}}


def as_written(value):
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def call_text(name, arguments):
    """A call as Qwen's template writes it. `arguments` is a dict or a list of pairs."""
    pairs = arguments.items() if isinstance(arguments, dict) else arguments
    values = "".join(f"<parameter={key}>\n{as_written(value)}\n</parameter>\n" for key, value in pairs)
    return f"<tool_call>\n<function={name}>\n{values}</function>\n</tool_call>"


def token_of(server, text):
    [token] = server.post("/tokenize", {"content": text})["tokens"]
    return token


class Dictation:
    def __init__(self, server):
        self.server, self.end = server, token_of(server, "<|im_end|>")

    def message(self, text, fields):
        """What the reply becomes if it is this text, or None if the grammar does not allow that."""
        request = {"messages": [*HELLO, {"role": "assistant", "content": text}], "max_tokens": 1}
        answer = send(self.server, CHAT, request | {"logit_bias": [[self.end, 1000]]} | fields)
        if answer.status != 200:
            assert "breaks the schema" in answer.message
            return None
        [choice] = answer.json["choices"]
        return None if choice["finish_reason"] == "length" else choice["message"]

    def arguments(self, schema, written, name="f"):
        message = self.message(call_text(name, written), offering(**{name: schema}))
        return message and json.loads(message["tool_calls"][0]["function"]["arguments"])
