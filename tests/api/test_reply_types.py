"""Replies, events and errors fit the official libraries' types, with no value converted."""

import json

import anthropic.types
import openai.types
import openai.types.chat
import openai.types.responses
import pytest
from apis import HELLO, TEXT, fields
from dictation import CHAT, ENDINGS, call_text
from pydantic import TypeAdapter, ValidationError
from wire import MESSAGES, OLLAMA, RESPONSES, ROUTES, dictated, events_in, request_for, said, tool_for

from support.raw_http import send

WHOLE = {
    CHAT: openai.types.chat.ChatCompletion,
    RESPONSES: openai.types.responses.Response,
    MESSAGES: anthropic.types.Message,
}
EVENT = {
    CHAT: openai.types.chat.ChatCompletionChunk,
    RESPONSES: openai.types.responses.ResponseStreamEvent,
    MESSAGES: anthropic.types.RawMessageStreamEvent,
}
ADAPTERS = {}


def valid(kind, value):
    adapter = ADAPTERS[kind] = ADAPTERS.get(kind) or TypeAdapter(kind)
    return adapter.validate_json(json.dumps(value), strict=True)


def message_of_error(route, body):
    if route == OLLAMA:
        assert list(body) == ["error"]
        return valid(str, body["error"])
    if route == MESSAGES:
        return valid(anthropic.types.ErrorResponse, body).error.message
    return valid(openai.types.ErrorObject, body["error"]).message


def test_the_check_is_strict():
    with pytest.raises(ValidationError):
        valid(openai.types.ErrorObject, {"code": 400, "message": "", "type": ""})
    with pytest.raises(ValidationError):
        valid(openai.types.responses.ResponseUsage, {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2})


def thinking(route):
    return {CHAT: {"reasoning_effort": "low"}, RESPONSES: {"reasoning": {"effort": "low"}}}.get(
        route, {"thinking": {"type": "adaptive"}}
    )


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("route", WHOLE)
def test_every_kind_of_reply_fits(server, route, stream):
    tools = [tool_for(route, "look", fields(path=TEXT))]
    two_calls = "Well. " + "\n".join(call_text("look", {"path": name}) for name in "ab")
    requests = [
        request_for(route, HELLO, 3),
        request_for(route, HELLO, 60, **thinking(route)),
        request_for(route, HELLO, 20, **{"stop_sequences" if route == MESSAGES else "stop": ["e"]}),
        dictated(server, route, HELLO, two_calls, tools=tools, parallel_tool_calls=True),
        request_for(route, [*HELLO, said("assistant", two_calls[:60])], 1, tools=tools, echo=True),
    ]
    if route == CHAT:
        requests.append(request_for(route, HELLO, 3, logprobs=True, top_logprobs=2))
    if route == RESPONSES:
        tools = [{"type": "custom", "name": "patch"}, {"type": "tool_search", "execution": "client"}]
        text = call_text("patch", {"input": "a"}) + "\n" + call_text("tool_search", {})
        requests.append(dictated(server, route, HELLO, text, tools=tools))
    for request in requests:
        answer = send(server, route, request | {"stream": stream, "stream_options": {"include_usage": True}})
        assert answer.status == 200, answer.body
        if not stream:
            assert valid(WHOLE[route], answer.json).usage
            continue
        events = [valid(EVENT[route], event) for event in events_in(answer)]
        ending = {CHAT: events[-1], RESPONSES: getattr(events[-1], "response", None), MESSAGES: events[-2]}[route]
        assert ending.usage


def test_usage_is_the_same_in_every_protocol(server):
    replies = [server.post(route, request_for(route, HELLO, 20, **thinking(route))) for route in (CHAT, RESPONSES)]
    chat, response = (it["usage"] for it in replies)
    assert (chat["prompt_tokens"], chat["completion_tokens"]) == (response["input_tokens"], response["output_tokens"])
    assert 0 < response["output_tokens_details"]["reasoning_tokens"] < response["output_tokens"]
    plain = send(server, CHAT, request_for(CHAT, HELLO)).json["usage"]["prompt_tokens"]
    start, *_, end, _ = events_in(send(server, MESSAGES, request_for(MESSAGES, HELLO, stream=True)))
    for usage in (start["message"]["usage"], end["usage"]):
        assert usage["input_tokens"] + usage["cache_read_input_tokens"] == plain


@pytest.mark.parametrize("route", ROUTES)
def test_every_kind_of_error_fits(server, route):
    too_long = request_for(route, [said("user", "a b " * 6000)], stream=True)
    answers = {
        "not JSON": send(server, route, "{"),
        "levels of nesting": send(server, route, "[" * 1000),
        "does not answer pages": send(server, route, {}, {"Origin": "https://evil.example"}),
        "no stored response" if route == RESPONSES else "Not Found": send(server, route + "/none", {}),
        "prompt is too long" if route == MESSAGES else "exceeds the available context size": send(
            server, route, too_long
        ),
    }
    assert [it.status for it in answers.values()] == [400, 400, 403, 404, 400]
    for cause, answer in answers.items():
        assert cause in message_of_error(route, answer.json)
    assert route not in (CHAT, RESPONSES) or answer.json["error"]["code"] == "context_length_exceeded"


def test_a_wrong_key_gets_each_protocols_error(serve_tiny):
    with serve_tiny("--api-key", "secret") as server:
        for route in ROUTES:
            answer = send(server, route, request_for(route, HELLO))
            assert answer.status == 401 and "API Key" in message_of_error(route, answer.json)
        assert [send(server, path).status for path in ("/api/tags", "/v1/responses/resp_1")] == [401, 401]


@pytest.mark.parametrize("route", ROUTES)
def test_a_stream_that_fails_says_why(server, route, upstream):
    if upstream == "current":
        pytest.skip("this tree refuses the request before its stream starts")
    # The grammar then allows only the end, which is ruled out.
    endings = server.post("/tokenize", {"content": ENDINGS, "parse_special": True})["tokens"]
    bias = [[token, False] for token in endings]
    request = request_for(route, HELLO, 40, stream=True, grammar='root ::= "abc"', logit_bias=bias)
    *_, before, last = events_in(send(server, route, request))
    if route == RESPONSES:
        error, failed = (valid(EVENT[route], it) for it in (before, last))
        assert (error.type, failed.type, failed.response.status) == ("error", "response.failed", "failed")
        assert "grammar" in error.message == failed.response.error.message
    else:
        assert "grammar" in message_of_error(route, last)


def test_the_list_of_models_fits_both_libraries(server):
    for model in (server.get("/v1/models")["data"][0], server.get("/v1/models/demo")):
        assert valid(openai.types.Model, model).id == valid(anthropic.types.ModelInfo, model).id == "demo"
