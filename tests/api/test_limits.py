"""The limits that docs/clients.md states, each from both sides."""

import json
import re
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest
from apis import HELLO
from dictation import CHAT
from hostile import POST_ROUTES

from support.raw_http import send
from support.sandbox import wait_until

MIB = 1 << 20
MANUAL = (Path(__file__).parents[2] / "docs/clients.md").read_text()
ROWS = re.findall(r"^\| (Items in|Text in|The value of) (.*) \| ([\d,]+)( KiB| MiB| bytes)? \|$", MANUAL, re.M)
UNITS = {"": 1, " bytes": 1, " KiB": 1 << 10, " MiB": MIB}
STATED = [
    (kind, field, int(number.replace(",", "")) * UNITS[unit])
    for kind, fields, number, unit in ROWS
    for field in re.findall(r"`(\w+)`", fields)
]


def is_past_a_limit(server, body, route="/props"):
    answer = send(server, route, body)
    return answer.status in (400, 413) and "which is the limit" in answer.message


def test_the_manual_states_each_fields_limit(server):
    source = (Path(__file__).parents[2] / "patches/engine/ambient/api/limits.cpp").read_text()
    assert {field for _, field, _ in STATED} == set(re.findall(r'^    \{"(\w+)", ', source, re.M))
    for kind, field, most in STATED:
        make = {"Items in": lambda size: [""] * size, "Text in": lambda size: "a" * size, "The value of": int}[kind]
        assert not is_past_a_limit(server, {field: make(most)}), (kind, field)
        assert field in send(server, "/props", {field: make(most + 1)}).message, (kind, field)


@pytest.mark.parametrize(
    ("make", "most"),
    [
        (lambda size: "[" * size + "]" * size, 256),
        (lambda size: {"other": {f"key {number}": 0 for number in range(size)}}, 1024),
        (lambda size: [0] * (size - 1), 1_000_000),
        (lambda size: {"input": [{"arguments": "[" * size}]}, 256),
    ],
    ids=["nesting", "keys", "values", "arguments"],
)
def test_the_shape_of_any_body_is_limited_on_every_route(server, make, most):
    assert not is_past_a_limit(server, make(most))
    past = make(most + 1)
    past = past if isinstance(past, str) else json.dumps(past)
    assert [route for route in POST_ROUTES if not is_past_a_limit(server, past, route)] == []


def test_a_large_body_gets_413_however_it_comes(server):
    announced = send(server, CHAT, b"", {"Content-Length": str(32 * MIB + 1)})
    chunked = send(server, CHAT, iter([b" " * MIB] * 32 + [b" "]))
    for answer in (announced, chunked):
        assert answer.status == 413 and "more than 32 MiB" in answer.message


def test_a_body_as_curl_sends_it_may_be_large(server):
    request = json.dumps({"content": "hello"}) + " " * 2 * MIB
    assert send(server, "/tokenize", request, {"Content-Type": "application/x-www-form-urlencoded"}).json["tokens"]


def test_large_requests_share_a_limit_that_spares_small_ones(server):
    def request(mib, **fields):
        return json.dumps({"prompt": "hello", "ignore_eos": True} | fields).encode() + b" " * mib * MIB

    with ExitStack() as waiting:
        for body in [request(31, n_predict=8000)] * 5:
            connection = waiting.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            connection.sendall(b"POST /completion HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        wait_until(lambda: send(server, "/tokenize", request(8)).status == 429)
        assert send(server, "/tokenize", request(0)).status == 200
    wait_until(lambda: send(server, "/tokenize", request(31)).status == 200)


@pytest.mark.parametrize("field", ["chat_parser", "generation_prompt", "grammar_type"])
def test_a_field_of_the_servers_own_is_refused(server, field):
    assert "the server's own field" in send(server, "/completion", {"prompt": "hello", field: "a"}).message


def test_a_prefill_has_limited_nesting(server):
    request = {"messages": [*HELLO, {"role": "assistant", "content": "[" * 257}]}
    assert is_past_a_limit(server, request, CHAT)


@pytest.mark.parametrize(
    ("samplers", "top_k", "status"),
    [(["top_k", "infill"], 256, 200), (["top_k", "infill"], 257, 400), (["infill", "top_k"], 40, 400)],
)
def test_the_infill_sampler_gets_few_candidates(server, samplers, top_k, status):
    request = {"prompt": "hello", "n_predict": 1, "samplers": samplers, "top_k": top_k}
    assert send(server, "/completion", request).status == status
