"""Each schema is enforced, or else refused or reported by name."""

import json
from urllib.parse import unquote

import pytest
from apis import HELLO, TEXT, Chat, fields
from dictation import CHAT, Dictation, call_text, formatted, offering
from jsonschema import Draft202012Validator

from support.raw_http import send

NUMBER, ROOMS = {"type": "integer"}, {"enum": ["厨房", "卧室"]}


@pytest.fixture(scope="module")
def dictation(server):
    return Dictation(server)


def ask(server, request, **more):
    return send(server, CHAT, {"messages": HELLO, "max_tokens": 1} | request | more)


def unenforced(answer):
    assert answer.status == 200, answer.body
    return [unquote(place) for place in answer.headers.get("X-Ambient-Unenforced", "").split(", ") if place]


def test_any_name_works(server, dictation):
    schema = fields(房间=ROOMS, 状态={"enum": ["开"]}, a_b={"const": 1}, **{"a-b": {"const": 2}, "a> b": {"const": 3}})
    tools = {"开灯": schema, "关门": fields(门={"const": "前门"})}
    for name, parameters in tools.items():
        [call] = Chat(server.url).ask(tools=tools, call=name, limit=600).calls
        assert call.name == name and Draft202012Validator(parameters).is_valid(call.arguments)
        assert dictation.message(call_text(name, call.arguments), offering(**tools))["tool_calls"]


def test_a_name_with_brackets_works_beside_other_parameters(dictation):
    schema = {"type": "object", "properties": {"filter[name]": TEXT}, "additionalProperties": True}
    arguments = {"filter[name]": "12", "page": 12, "note": "a b"}
    assert dictation.arguments(schema, arguments) == arguments
    assert dictation.message(json.dumps(arguments), formatted(schema))


def test_parameters_come_in_any_order_and_once(dictation):
    schema = fields(a=TEXT, b=NUMBER)
    schema["properties"]["c"] = TEXT
    assert dictation.arguments(schema, {"c": "z", "b": 1, "a": "x"}) == {"a": "x", "b": 1, "c": "z"}
    for faulty in ({"a": "x"}, [("a", "x"), ("b", 1), ("a", "y")], {"a": "x", "b": 1, "d": 2}, {"a": "x", "b": "y"}):
        assert dictation.arguments(schema, faulty) is None


def test_a_tool_may_have_more_parameters_than_a_rule_has_bits(dictation):
    schema = fields(**{f"p{number}": NUMBER for number in range(70)})
    schema["properties"]["spare"] = TEXT
    whole = {f"p{number}": number for number in range(70)} | {"spare": "x"}
    assert dictation.arguments(schema, whole) == whole
    for lacking in ("p0", "p69"):
        assert dictation.arguments(schema, {key: value for key, value in whole.items() if key != lacking}) is None


BY_ID, BY_NAME = fields(key=NUMBER, by={"const": "id"}), fields(key=TEXT, by={"const": "name"})


@pytest.mark.parametrize(
    "schema",
    [
        {"oneOf": [BY_ID, BY_NAME]},
        {"anyOf": [BY_ID, BY_NAME]},
        {"oneOf": [{"$ref": "#/$defs/id"}, {"$ref": "#/$defs/name"}], "$defs": {"id": BY_ID, "name": BY_NAME}},
    ],
    ids=["oneOf", "anyOf", "references"],
)
def test_a_call_has_the_arguments_of_one_branch_with_its_types(server, dictation, schema):
    assert unenforced(ask(server, offering(f=schema))) == []
    for arguments in ({"by": "id", "key": 5}, {"by": "name", "key": "5"}):
        assert dictation.arguments(schema, arguments) == arguments
    assert dictation.arguments(schema, {"by": "id", "key": "five"}) is None
    assert dictation.arguments(schema, {}) is None
    [call] = Chat(server.url).ask(tools={"f": schema}, call="f", stream=True, limit=600).calls
    assert Draft202012Validator(schema).is_valid(call.arguments)


def test_all_of_joins_its_objects(dictation):
    schema = {"allOf": [{"properties": {"a": TEXT}, "required": ["a"]}, {"properties": {"a": {"maxLength": 2}}}]}
    assert [dictation.arguments(schema, it) for it in ({"a": "xy"}, {"a": "xyz"}, {})] == [{"a": "xy"}, None, None]


@pytest.mark.parametrize(
    ("schema", "written", "value"),
    [
        ({"type": ["string", "null"]}, "null", None),
        ({"type": ["string", "null"]}, "nullable", "nullable"),
        ({"type": ["string", "null"]}, "12", "12"),
        ({"anyOf": [TEXT, {"type": "array", "items": TEXT}]}, '["a", "b"]', ["a", "b"]),
        ({"anyOf": [TEXT, {"type": "array", "items": TEXT}]}, "[1] is a footnote", "[1] is a footnote"),
        ({"anyOf": [TEXT, {"type": "array", "items": TEXT}]}, "[1]", "[1]"),
        ({"anyOf": [{"type": "string", "maxLength": 3}, {"type": "array"}]}, "[1, 2, 3]", [1, 2, 3]),
        ({"anyOf": [{"type": "string", "pattern": r"^\d+px$"}, NUMBER]}, "12", 12),
        ({"anyOf": [{"type": "string", "pattern": r"^\d+px$"}, NUMBER]}, "12px", "12px"),
        ({"enum": ["auto", None, 3]}, "null", None),
        ({}, '{"a": 1}', {"a": 1}),
        (TEXT, ' "quoted"\n\\ </parameter> \n</parameter>.\n', ' "quoted"\n\\ </parameter> \n</parameter>.\n'),
        (TEXT, "", ""),
    ],
    ids=str,
)
def test_a_value_is_typed_as_its_schema_says(dictation, schema, written, value):
    assert dictation.arguments(fields(a=schema), {"a": written}) == {"a": value}


@pytest.mark.parametrize(
    ("keywords", "good", "bad"),
    [
        ({"pattern": r"^\d{4}/\d{2}$"}, "2026/12", "2026/123"),
        ({"pattern": "b+c"}, "abbcd", "abd"),
        ({"pattern": "^a|z$"}, "xyz", "xaz!"),
        ({"minLength": 2, "maxLength": 3}, "开\n灯", "开"),
        ({"format": "date"}, "2024-02-29", "2026-02-29"),
        ({"format": "date-time"}, "2026-12-31T23:59:59.5+08:00", "2026-12-31 23:59:59"),
        ({"format": "time"}, "07:30:00Z", "24:00:00Z"),
        ({"format": "duration"}, "P1DT12H", "PT"),
        ({"format": "email"}, "a.b+c@example.org", "a..b@example.org"),
        ({"format": "hostname"}, "a-1.example.org", "-a.example.org"),
        ({"format": "ipv4"}, "192.0.2.255", "192.0.2.256"),
        ({"format": "ipv6"}, "2001:db8::1", "1::2::3"),
        ({"format": "uuid"}, "123e4567-e89b-12d3-a456-426614174000", "123e4567"),
        ({"format": "uri"}, "https://example.org:8/a%20b?c=/d#e", "example.org/a b"),
    ],
    ids=str,
)
def test_a_bare_string_keeps_to_its_pattern_format_and_length(dictation, keywords, good, bad):
    schema = fields(a=TEXT | keywords)
    assert [dictation.arguments(schema, {"a": text}) for text in (good, bad)] == [{"a": good}, None]


def test_each_tool_has_its_own_definitions(dictation):
    tools = {name: fields(a={"$ref": "#/$defs/it"}) | {"$defs": {"it": fields(**{name: NUMBER})}} for name in "fg"}
    for name in tools:
        allowed = [key for key in tools if dictation.message(call_text(name, {"a": {key: 1}}), offering(**tools))]
        assert allowed == [name]


def test_a_recursive_schema_as_pydantic_1_writes_it_is_served(dictation):
    task = fields(name=TEXT)
    task["properties"]["parent"] = {"title": "Parent", "allOf": [{"$ref": "#/definitions/Task"}]}
    schema = {"$ref": "#/definitions/Task", "definitions": {"Task": task}}
    value = {"name": "a", "parent": {"name": "b", "parent": {"name": "c"}}}
    assert dictation.arguments(schema, value) == value and dictation.message(json.dumps(value), formatted(schema))
    assert dictation.message(json.dumps({"name": "a", "parent": {}}), formatted(schema)) is None


def test_beside_a_format_a_reply_is_a_call_or_the_format(api, dictation):
    tools, schema = {"look": fields(path=TEXT)}, fields(room=ROOMS)
    reply = api.ask(tools=tools, schema=schema, effort="low", limit=600)
    assert reply.thought and (reply.calls or json.loads(reply.text)["room"] in ROOMS["enum"])
    texts = ['{"room": "厨房"}', call_text("look", {"path": "a"}), "Hello"]
    assert [bool(dictation.message(it, offering(**tools) | formatted(schema))) for it in texts] == [True, True, False]


def test_prose_may_come_before_calls_and_only_parallel_ones_may_follow(dictation):
    request, call = offering(f=fields(a=NUMBER)), call_text("f", {"a": 1})
    message = dictation.message(f"One <b>moment</b>.\n{call}\n{call}", request)
    assert message["content"] == "One <b>moment</b>.\n" and len(message["tool_calls"]) == 2
    assert dictation.message(f"{call}\n{call}", request | {"parallel_tool_calls": False}) is None
    assert dictation.message("Hello", request) and not dictation.message("Hello", request | {"tool_choice": "required"})


def test_arguments_stream_piece_by_piece(server):
    tool = offering(f=fields(a={"type": ["string", "null"]}, b=TEXT, c=fields(d=TEXT)))
    request = {"messages": HELLO, "tool_choice": "required", "temperature": 0} | tool
    with server.stream(CHAT, request) as chunks:
        calls = [call for it in chunks for choice in it["choices"] for call in choice["delta"].get("tool_calls", [])]
    pieces = [call["function"]["arguments"] for call in calls]
    [whole] = server.post(CHAT, request)["choices"][0]["message"]["tool_calls"]
    assert "".join(pieces) == whole["function"]["arguments"] and len(pieces) > 18
    assert [call["function"]["name"] for call in calls if "name" in call["function"]] == ["f"]


BEYOND = [
    ({"not": {"const": 1}}, "not"),
    ({"type": "array", "uniqueItems": True}, "uniqueItems"),
    (TEXT | {"pattern": "^(?=a)"}, "pattern"),
    (TEXT | {"minLength": 5, "maxLength": 1}, "maxLength"),
    ({"oneOf": [{"minimum": 1}, {"maximum": 5}]}, "oneOf"),
    ({"type": "int"}, "type"),
    ({"$ref": "https://example.invalid/other.json"}, "$ref"),
    ({"type": "array", "items": {"dependentRequired": {"a": ["b"]}}}, "items/dependentRequired"),
]


@pytest.mark.parametrize(("schema", "keyword"), BEYOND, ids=[keyword for _, keyword in BEYOND])
def test_what_cannot_be_enforced_is_refused_or_reported_with_its_place(server, dictation, schema, keyword):
    parameters, place = fields(room=ROOMS, 值=schema), f"#/properties/值/{keyword}"
    for request in (formatted(parameters), offering(True, f=parameters)):
        refusal = ask(server, request)
        assert refusal.status == 400 and f"at {place}:" in refusal.message
    assert unenforced(ask(server, offering(f=parameters, g=fields(a=TEXT)))) == [f"f{place}"]
    assert dictation.arguments(parameters, {"room": "车库", "值": []}) is None


def test_every_api_refuses_a_strict_tool_and_reports_another(server):
    schema = fields(a={"not": {}})
    for route, request, key in [
        ("/v1/responses", {"input": "hello", "max_output_tokens": 1}, "parameters"),
        ("/v1/messages", {"messages": HELLO, "max_tokens": 1}, "input_schema"),
    ]:
        tool = {"type": "function", "name": "f", key: schema}
        assert send(server, route, request | {"tools": [tool | {"strict": True}]}).status == 400
        assert unenforced(send(server, route, request | {"tools": [tool], "stream": True})) == ["f#/properties/a/not"]


ONE_WORD = {"enum": ["only"]}


@pytest.mark.parametrize(
    "request_fields",
    [
        {"response_format": {"type": "json_schema", "schema": ONE_WORD}},
        {"response_format": {"type": "json_schema", "json_schema": ONE_WORD}},
        {"response_format": {"type": "json_object", "schema": ONE_WORD}},
        {"response_format": {"type": "json_object"}, "json_schema": ONE_WORD},
        {"output_config": {"format": {"type": "json_schema", "schema": ONE_WORD}}},
        {"guided_json": ONE_WORD},
    ],
    ids=str,
)
def test_a_schema_is_found_wherever_a_client_puts_it(server, request_fields):
    chat = server.post(CHAT, {"messages": HELLO} | request_fields)["choices"][0]["message"]["content"]
    plain = server.post("/v1/completions", {"prompt": "hello"} | request_fields)["choices"][0]["text"]
    assert json.loads(chat) == json.loads(plain) == "only"


@pytest.mark.parametrize(
    "request_fields",
    [
        {"response_format": {"type": "json_schema"}},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "shema": ONE_WORD}}},
        {"response_format": "json"},
        {"guided_regex": "a+"},
        formatted(ONE_WORD) | {"grammar": 'root ::= "a"'},
        formatted({"$ref": "#"}),
        formatted(False),
    ],
    ids=str,
)
def test_a_demand_that_cannot_be_read_or_met_is_refused(server, request_fields):
    assert ask(server, request_fields).status == 400


def doubling(levels):
    """Each definition holds two copies of the one before."""
    half = lambda level: {"type": "object", "$ref": f"#/$defs/{level}"}  # noqa: E731
    definitions = {str(level + 1): fields(a=half(level), b=half(level)) for level in range(levels)}
    return fields(a=half(levels)) | {"$defs": definitions | {"0": fields(a=TEXT)}}


def test_compiling_has_limits_and_a_tool_that_is_past_them_still_works(server):
    refusal = ask(server, formatted(doubling(40)))
    assert refusal.status == 400 and "5 seconds or 512 MiB" in refusal.message
    assert unenforced(ask(server, offering(f=doubling(40)))) == ["f#"]


def test_another_kind_of_template_holds_a_format_and_reports_its_tools(serve_tiny):
    with serve_tiny("--chat-template", "chatml") as server:
        assert json.loads(Chat(server.url).ask(schema=fields(room=ROOMS)).text)["room"] in ROOMS["enum"]
        assert ask(server, offering(f=fields(a=TEXT | {"minLength": 5, "maxLength": 1}))).status == 200
        assert "leave out `strict`" in ask(server, offering(True, f=fields(a=TEXT))).message


def test_a_string_with_a_large_bound_is_held_as_quickly_as_any(server, dictation):
    schema = fields(text={"type": "string", "maxLength": 1_000_000})
    assert unenforced(ask(server, offering(True, f=schema))) == []
    assert dictation.arguments(schema, {"text": "a\n</parameter>b"}) == {"text": "a\n</parameter>b"}
