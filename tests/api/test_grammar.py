"""What sampling enforces. With the synthetic model's own template, it calls a tool unasked, as ambient needs."""

import json
import random
import re

import pytest
from apis import HELLO, TEXT, Chat, Messages, Responses, fields
from dictation import CHAT, ENDINGS, Dictation, formatted
from hostile import random_schema

from support.raw_http import send
from support.room import ROW

ACTIONS = ["none", "ingress", "reply", "stop"]
OPTIONAL = {"text": TEXT, "why": TEXT, "say": TEXT, "reply_kind": {"type": "string", "enum": ["ack", "reflex"]}}
DECISION = fields(rows={"type": "array", "items": ROW}, action={"type": "string", "enum": ACTIONS})
DECISION["properties"] |= OPTIONAL
SAMPLING = {"temperature": 0.7, "top_p": 0.8, "top_k": 20, "presence_penalty": 1.5}
WIRES = {
    "plain": {"max_tokens": 4096, "chat_template_kwargs": {"enable_thinking": False}},
    "streaming": {
        "chat_template_kwargs": {"enable_thinking": True, "reasoning_effort": "low"},
        "custom_params": {"thinking_budget": 220},
        "stream_options": {"include_usage": True},
    },
}


def offering(**tools):
    return [{"type": "function", "function": {"name": name, "parameters": schema}} for name, schema in tools.items()]


def ambient_call(wire, seed):
    return {"messages": HELLO, "tools": offering(decision=DECISION), "seed": seed} | SAMPLING | WIRES[wire]


def decide(server, wire, seed):
    if wire == "plain":
        choices = server.post("/v1/chat/completions", ambient_call(wire, seed))["choices"]
    else:
        with server.stream("/v1/chat/completions", ambient_call(wire, seed)) as chunks:
            choices = [choice for chunk in chunks for choice in chunk["choices"]]
    assert choices[-1]["finish_reason"] == "tool_calls"
    calls = [call for it in choices for call in (it.get("message") or it["delta"]).get("tool_calls", [])]
    return json.loads("".join(call["function"].get("arguments", "") for call in calls))


@pytest.fixture(scope="module")
def server(serve_tiny):
    with serve_tiny() as running:
        yield running


@pytest.mark.parametrize("wire", WIRES)
def test_every_one_of_100_decisions_has_rows_and_a_listed_action(server, wire):
    decisions = [decide(server, wire, seed) for seed in range(100)]
    assert all(isinstance(decision["rows"], list) for decision in decisions)
    assert [decision for decision in decisions if decision["action"] not in ACTIONS] == []


def test_upstream_has_the_same_prompts_but_takes_any_action(server, serve_tiny):
    loosened = {"messages": HELLO, "tools": offering(one=fields(a={"pattern": "x(?=y)"}), two={"$ref": "#/nowhere"})}
    named = loosened | {"tool_choice": {"type": "function", "function": {"name": "two"}}}
    requests = [ambient_call(wire, 0) for wire in WIRES] + [loosened, named]
    with serve_tiny(env={"AMBIENT_DISABLE": "all"}) as upstream:
        assert decide(upstream, "plain", 0)["action"] not in ACTIONS
        # Upstream can show such tools only where it need not make a grammar of them.
        expected = [upstream.post("/apply-template", request | {"tool_choice": "none"}) for request in requests]
    assert [server.post("/apply-template", request) for request in requests] == expected


def arguments_for(server, schema, **extra):
    [call] = Chat(server.url).ask(tools={"the_tool": schema}, **extra).calls
    return call.arguments


@pytest.mark.parametrize(
    ("schema", "values"),
    [
        ({"const": 'say "\\hi"'}, ['say "\\hi"']),
        ({"enum": ["开灯", "关灯"]}, ["开灯", "关灯"]),
        ({"$ref": "#/$defs/side"}, ["left", "right"]),
        ({"anyOf": [{"$ref": "#/$defs/side"}, {"const": "up"}, {"type": "null"}]}, ["left", "right", "up", None]),
        ({"enum": [3, 5]}, [3, 5]),
    ],
)
def test_a_listed_value_is_enforced_however_it_is_written(server, schema, values):
    parameters = fields(my_value=schema) | {"$defs": {"side": {"type": "string", "enum": ["left", "right"]}}}
    assert arguments_for(server, parameters)["my_value"] in values


def test_each_tool_keeps_its_own_lists(server):
    tools = {name: fields(note=TEXT, side={"enum": [f"{name} side"]}) for name in ("1", "0", "other")}
    calls = [Chat(server.url).ask(tools=tools, seed=seed, temperature=2, limit=400).calls[0] for seed in range(12)]
    assert len({call.name for call in calls}) > 1
    assert [call.arguments["side"] for call in calls] == [f"{call.name} side" for call in calls]


def test_a_list_beside_free_text_is_not_enforced(server):
    assert len(arguments_for(server, fields(a={"anyOf": [{"const": "up"}, TEXT]}))["a"].split()) > 1


@pytest.mark.parametrize("schema", [{"required": ["a"]}, {"$ref": "#/$defs/all", "$defs": {"all": fields(a=TEXT)}}])
def test_a_required_parameter_is_enforced_however_it_is_written(server, schema):
    assert list(arguments_for(server, schema)) == ["a"]


@pytest.mark.parametrize("pattern", [r"^\d{4}-\d{2}$", r"^(?:\w\.|[a-c\-]){2}/字?$", r"^[^a-z]\s.$"])
def test_a_pattern_holds_inside_an_object(server, pattern):
    assert re.fullmatch(
        pattern, arguments_for(server, fields(a=fields(b={"type": "string", "pattern": pattern})))["a"]["b"]
    )


def nested(depth):
    return {"type": "array", "items": nested(depth - 1)} if depth else TEXT


ODD_SCHEMAS = [
    *({"type": "string", "pattern": it} for it in ["", r"\S", "^*$", "^a]$", r"^(?=a)\p{L}\b$", "^(a*)*$", "^(a$"]),
    {"type": "string", "maxLength": 1999},
    {"type": "integer", "minimum": 0, "exclusiveMinimum": True},
    {"type": "int"},
    {"enum": []},
    {"$ref": "#"},
    {"$ref": "#/$defs/missing"},
    {"type": "array", "items": True},
    nested(100),
]


@pytest.mark.parametrize("schema", ODD_SCHEMAS, ids=lambda schema: json.dumps(schema)[:50])
def test_beside_an_odd_schema_the_rest_still_holds(server, schema):
    parameters = fields(side={"enum": ["left", "right"]})
    parameters["properties"]["a"] = fields(b=schema)
    assert arguments_for(server, parameters)["side"] in ("left", "right")


ITSELF = {"$ref": "#/properties/a"}
ENDLESS_SCHEMAS = [
    ITSELF,
    {"allOf": [ITSELF, TEXT]},
    {"anyOf": [ITSELF, {"oneOf": [ITSELF]}]},
    fields(b=ITSELF),
    {"type": "array", "items": ITSELF, "minItems": 1},
]


@pytest.mark.parametrize("schema", ENDLESS_SCHEMAS, ids=json.dumps)
def test_a_reference_that_never_ends_is_reported_and_traps_no_reply(server, schema):
    request = {"messages": HELLO, "max_tokens": 1}
    answer = send(server, CHAT, request | {"tools": offering(tool=fields(a=schema))})
    assert answer.headers["X-Ambient-Unenforced"].startswith("tool#/properties/a/")
    assert "refers to itself without end" in send(server, CHAT, request | formatted(fields(a=schema))).message


def test_a_parameter_inside_such_a_reference_can_be_written(server):
    schema = fields(a=fields(b={"allOf": [{"$ref": "#/properties/a/properties/b"}]}))
    assert Dictation(server).arguments(schema, {"a": {"b": 1}}) == {"a": {"b": 1}}


def test_a_reference_to_itself_with_a_way_out_is_held(server):
    schema = fields(a={"anyOf": [fields(b=ITSELF), {"type": "array", "items": ITSELF}]})
    assert send(server, CHAT, {"messages": HELLO, "max_tokens": 1} | formatted(schema)).status == 200


def test_no_random_schema_stops_a_tool_and_each_format_is_served_or_refused(server):
    statuses = set()
    for seed in range(100):
        rng = random.Random(seed)
        schema = fields(a=random_schema(rng, 2)) | {"$defs": {"a": random_schema(rng, 1)}}
        request = {"messages": HELLO, "max_tokens": 1}
        assert send(server, CHAT, request | {"tools": offering(tool=schema)}).status == 200, schema
        answer = send(server, CHAT, request | formatted(schema))
        assert answer.status == 200 or "cannot be enforced at #" in answer.message, schema
        statuses.add(answer.status)
    assert statuses == {200, 400}


def test_parallel_calls_are_separate_items_of_a_response(server):
    tools = [{"type": "function", "name": "turn", "parameters": fields(side={"enum": ["left"]})}]
    request = {"model": "demo", "input": "hello", "tools": tools, "max_output_tokens": 130, "temperature": 0}
    # Newer trees refuse `ignore_eos` beside a grammar.
    endings = server.post("/tokenize", {"content": ENDINGS, "parse_special": True})["tokens"]
    endless = {"logit_bias": [[token, -1000] for token in endings]}
    with Responses(server.url).client.responses.stream(**request, extra_body=endless) as events:
        *calls, last = list(events)[-1].response.output
    assert len(calls) >= 2 and len({call.call_id for call in calls}) == len(calls) and last.status == "incomplete"
    assert all(json.loads(call.arguments) == {"side": "left"} for call in calls)


def test_a_message_may_forbid_calls(server):
    api, tools = Messages(server.url), {"look": fields(path=TEXT)}
    assert api.ask(tools=tools).calls and not api.ask(tools=tools, call="none", limit=40).calls
