"""The three APIs behind one interface, each through its official client."""

import json
from dataclasses import dataclass

import anthropic
import openai

SERVER_BUDGET = 8
HELLO = [{"role": "user", "content": "hello"}]
TEXT = {"type": "string"}


def fields(**properties):
    """The schema of an object that needs all of its members."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def client_of(library, client, url):
    return client(base_url=url, api_key="none", max_retries=0, http_client=library.DefaultHttpxClient(trust_env=False))


@dataclass
class Call:
    id: str
    name: str
    arguments: dict


@dataclass
class Reply:
    text: str
    thought: str
    calls: list[Call]
    is_cut_short: bool
    prompt_tokens: int
    cached_tokens: int
    turn: list  # what a client adds to its history


class Chat:
    refusal = openai.BadRequestError

    def __init__(self, url):
        self.client = client_of(openai, openai.OpenAI, url + "/v1")

    def ask(self, messages=HELLO, *, tools=None, call=None, schema=None, effort=None, limit=200, stream=False, **extra):
        """`tools` maps names to schemas. `call` is a tool's name, "required" or "none"."""
        request = {"model": "demo", "messages": messages, "max_completion_tokens": limit, "extra_body": extra}
        request["reasoning_effort"] = effort
        if tools:
            request["tools"] = [
                {"type": "function", "function": {"name": k, "parameters": v}} for k, v in tools.items()
            ]
        if call:
            named = {"type": "function", "function": {"name": call}}
            request["tool_choice"] = call if call in ("required", "none") else named
        if schema:
            request["response_format"] = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
        if stream:
            with self.client.chat.completions.stream(**request, stream_options={"include_usage": True}) as events:
                reply = events.until_done().current_completion_snapshot
        else:
            reply = self.client.chat.completions.create(**request)
        message, usage = reply.choices[0].message, reply.usage
        return Reply(
            message.content or "",
            getattr(message, "reasoning_content", ""),
            [Call(it.id, it.function.name, json.loads(it.function.arguments)) for it in message.tool_calls or []],
            reply.choices[0].finish_reason == "length",
            usage.prompt_tokens,
            usage.prompt_tokens_details.cached_tokens,
            [message.to_dict()],
        )

    def result(self, call, text):
        return {"role": "tool", "tool_call_id": call.id, "content": text}


class Responses(Chat):
    def ask(self, messages=HELLO, *, tools=None, call=None, schema=None, effort=None, limit=200, stream=False, **extra):
        request = {"model": "demo", "input": messages, "max_output_tokens": limit, "extra_body": extra}
        request["reasoning"] = {"effort": effort}
        if tools:
            request["tools"] = [{"type": "function", "name": k, "parameters": v} for k, v in tools.items()]
        if call:
            request["tool_choice"] = call if call in ("required", "none") else {"type": "function", "name": call}
        if schema:
            request["text"] = {"format": {"type": "json_schema", "name": "answer", "schema": schema}}
        if stream:
            with self.client.responses.stream(**request) as events:
                reply = list(events)[-1].response
        else:
            reply = self.client.responses.create(**request)
        calls = [it for it in reply.output if it.type == "function_call"]
        return Reply(
            reply.output_text,
            "".join(it.content[0].text for it in reply.output if it.type == "reasoning"),
            [Call(it.call_id, it.name, json.loads(it.arguments)) for it in calls],
            reply.status == "incomplete" and reply.incomplete_details.reason == "max_output_tokens",
            reply.usage.input_tokens,
            reply.usage.input_tokens_details.cached_tokens,
            [it.to_dict(warnings=False) for it in reply.output],
        )

    def result(self, call, text):
        return {"type": "function_call_output", "call_id": call.id, "output": text}


class Messages:
    refusal = anthropic.BadRequestError

    def __init__(self, url):
        self.client = client_of(anthropic, anthropic.Anthropic, url)

    def ask(self, messages=HELLO, *, tools=None, call=None, schema=None, effort=None, limit=200, stream=False, **extra):
        request = {"model": "demo", "messages": messages, "max_tokens": limit, "extra_body": extra, "output_config": {}}
        if effort:
            request["thinking"] = {"type": "disabled" if effort == "none" else "adaptive"}
            request["output_config"]["effort"] = None if effort == "none" else effort
        if tools:
            request["tools"] = [{"name": k, "input_schema": v} for k, v in tools.items()]
        if call:
            modes = {"required": {"type": "any"}, "none": {"type": "none"}}
            request["tool_choice"] = modes.get(call, {"type": "tool", "name": call})
        if schema:
            request["output_config"]["format"] = {"type": "json_schema", "schema": schema}
        if stream:
            with self.client.messages.stream(**request) as events:
                reply = events.get_final_message()
        else:
            reply = self.client.messages.create(**request)
        return Reply(
            "".join(it.text for it in reply.content if it.type == "text"),
            "".join(it.thinking for it in reply.content if it.type == "thinking"),
            [Call(it.id, it.name, it.input) for it in reply.content if it.type == "tool_use"],
            reply.stop_reason == "max_tokens",
            reply.usage.input_tokens + (reply.usage.cache_read_input_tokens or 0),
            reply.usage.cache_read_input_tokens,
            [{"role": "assistant", "content": [it.to_dict() for it in reply.content]}],
        )

    def result(self, call, text):
        return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call.id, "content": text}]}


APIS = {"chat": Chat, "responses": Responses, "messages": Messages}
