"""What the official clients expect of each API, with Qwen's template."""

import json
import random
import re
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import openai
import pytest
from apis import APIS, HELLO, SERVER_BUDGET, TEXT, Chat, Messages, Responses, fields
from wire import said

from support.server import DIRECT

COLOUR = {"type": "string", "enum": ["red", "green"]}
TOOLS = {"look": fields(path=TEXT), "paint": fields(colour=COLOUR)}


def prompt_of(server, messages, **more):
    return server.post("/apply-template", {"messages": messages} | more)["prompt"]


def test_system_messages_are_taken_anywhere(api):
    start = [said("system", "one"), said("system", "two"), *HELLO, said("assistant", "yes")]
    assert api.ask([*start, said("system", "three"), *HELLO], limit=2).text


def test_a_late_system_message_leaves_the_start_of_the_prompt_alone(server):
    start = [said("system", "one"), said("developer", [{"type": "text", "text": "two"}]), *HELLO]
    merged, exchange = said("system", "one\n\ntwo"), [said("assistant", "yes"), *HELLO]
    late = prompt_of(server, [*start, said("system", "three"), *exchange, said("system", "four")])
    assert late == prompt_of(server, [merged, said("user", "three"), *HELLO, *exchange, said("user", "four")])


def test_brackets_and_quotes_in_a_message_stay_text(server):
    rng = random.Random(0)
    for _ in range(40):
        text = "x" + "".join(rng.choices(['"', "\\", "[", "]", "{", "}", '"messages":', "字"], k=12)) + "[" * 300
        request = [("messages", [said("user", text)]), ("user", text), ("metadata", {"messages": [text]})]
        assert text in server.post("/apply-template", dict(rng.sample(request, 3)))["prompt"]


def test_responses_take_instructions_a_developer_and_a_summarised_thought(server):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "hm"}]}
    history = [said("developer", "two"), *HELLO, thought, said("assistant", "yes"), *HELLO]
    reply = Responses(server.url).ask(history, limit=2, instructions="one")
    same = [said("system", "one\n\ntwo"), *HELLO, said("assistant", "yes") | {"reasoning_content": "hm"}, *HELLO]
    assert reply.text and reply.prompt_tokens == Chat(server.url).ask(same, limit=1).prompt_tokens


def test_text_beside_tool_results_follows_them(server):
    calls = [{"type": "tool_use", "id": name, "name": "look", "input": {"path": name}} for name in "ab"]
    results = [{"type": "tool_result", "tool_use_id": name, "content": name} for name in "ab"]
    history, api = [*HELLO, said("assistant", calls)], Messages(server.url)
    apart = api.ask([*history, said("user", results), said("user", "and now")], limit=1, system="one\n\ntwo")
    blocks = [{"type": "text", "text": text} for text in ("one", "two")]
    mixed = api.ask([*history, said("user", [*results, {"type": "text", "text": "and now"}])], limit=1, system=blocks)
    # An exact repeat restarts four tokens before the end.
    assert mixed.prompt_tokens == apart.prompt_tokens <= mixed.cached_tokens + 4


@pytest.mark.parametrize("name", TOOLS)
def test_the_named_tool_is_called(api, name):
    [call] = api.ask(tools=TOOLS, call=name, stream=name == "paint").calls
    assert call.name == name and list(call.arguments) == TOOLS[name]["required"]
    assert call.arguments.get("colour", "red") in COLOUR["enum"]


def test_a_tool_that_is_not_offered_cannot_be_named(api):
    with pytest.raises(api.refusal, match='"sing", which is not in tools'):
        api.ask(tools=TOOLS, call="sing")


@pytest.mark.parametrize("stream", [False, True])
def test_structured_output_is_json(api, stream):
    reply = api.ask(schema=fields(colour=COLOUR, month=TEXT | {"pattern": r"^\d{4}-\d{2}$"}), stream=stream)
    answer = json.loads(reply.text)
    assert answer["colour"] in COLOUR["enum"] and re.fullmatch(r"\d{4}-\d{2}", answer["month"])
    assert not reply.is_cut_short


def test_json_mode_gives_an_object(server):
    assert Chat(server.url).ask(limit=4, response_format={"type": "json_object"}).text.startswith("{")


def test_a_format_beside_tools_is_asked_for_in_words(server):
    request = {"tools": [{"type": "function", "function": {"name": "look"}}], "json_schema": fields(colour=COLOUR)}
    assert '"enum":["red","green"]' in prompt_of(server, HELLO, **request)
    assert Chat(server.url).ask(tools=TOOLS, call="look", schema=fields(colour=COLOUR)).calls


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_that_is_cut_short_says_so(api, stream):
    reply = api.ask(limit=3, stream=stream)
    assert reply.is_cut_short and len(reply.text.split()) == 3


@pytest.mark.parametrize(
    ("effort", "limit", "words"), [("medium", 60, 24), ("high", 20, 15), ("low", 20, SERVER_BUDGET)]
)
def test_the_effort_sets_how_long_the_model_thinks(api, effort, limit, words, closing_tokens):
    words -= closing_tokens if effort == "high" else 0
    reply = api.ask(effort=effort, limit=limit, stream=effort == "high")
    assert len(reply.thought.split()) == words and reply.text


def test_nobody_thinks_unasked(api):
    assert [api.ask(effort=effort, limit=2).thought for effort in (None, "none")] == ["", ""]


@pytest.mark.parametrize(
    ("name", "request_fields"),
    [
        ("messages", {"thinking": {"type": "enabled", "budget_tokens": 14}}),
        ("chat", {"effort": "high", "thinking_budget_tokens": 14}),
        ("chat", {"chat_template_kwargs": {"enable_thinking": True}, "custom_params": {"thinking_budget": 14}}),
    ],
)
def test_a_budget_in_the_request_wins(server, name, request_fields):
    assert len(APIS[name](server.url).ask(limit=30, **request_fields).thought.split()) == 14


def test_response_events_come_in_order_and_add_up(server):
    tools = [{"type": "function", "name": "look", "parameters": TOOLS["look"]}]
    request = {"model": "demo", "input": "hello", "tools": tools, "tool_choice": "required"}
    events = list(Responses(server.url).client.responses.create(**request, reasoning={"effort": "low"}, stream=True))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    edges = [(it.type.rpartition(".")[2], it.output_index) for it in events if ".output_item." in it.type]
    assert edges == [(edge, index) for index in range(3) for edge in ("added", "done")]
    thought, answer, call = events[-1].response.output
    pieces = [
        "".join(it.delta for it in events if it.type.endswith(".delta") and it.output_index == at) for at in range(3)
    ]
    assert pieces == [thought.content[0].text, answer.content[0].text, call.arguments]


def test_each_block_of_a_message_is_closed_before_the_next(server):
    request = {"model": "demo", "messages": HELLO, "max_tokens": 200, "tool_choice": {"type": "any"}}
    request |= {"tools": [{"name": "look", "input_schema": TOOLS["look"]}], "thinking": {"type": "adaptive"}}
    events = Messages(server.url).client.messages.create(**request, stream=True)
    edges = [(it.type.rpartition("_")[2], it.index) for it in events if re.fullmatch("content_block_st.*", it.type)]
    assert edges == [(edge, index) for index in range(3) for edge in ("start", "stop")]


def test_a_stop_sequence_is_named_as_the_reason(server):
    client = Messages(server.url).client
    request = {"model": "demo", "messages": HELLO, "max_tokens": 20, "stop_sequences": ["e", "a", "o"]}
    with client.messages.stream(**request) as events:
        streamed = events.get_final_message()
    assert streamed.stop_reason == client.messages.create(**request).stop_reason == "stop_sequence"


def test_a_model_is_found_by_name(server):
    models = Chat(server.url).client.models
    assert models.retrieve("demo").id == "demo"
    with pytest.raises(openai.NotFoundError):
        models.retrieve("some/other")


def test_too_many_choices_name_the_slots(server):
    with pytest.raises(openai.BadRequestError, match="raise `slots`"):
        Chat(server.url).ask(n=2)


def test_a_conversation_that_the_template_refuses_is_the_clients_fault(api):
    with pytest.raises(api.refusal, match="chat template refuses this conversation: Unexpected message role"):
        api.ask([*HELLO, said("narrator", "one")])


@pytest.mark.parametrize("route", ["chat/completions", "responses", "messages"])
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{", "not JSON"),
        ('{"messages": [,]}', "parse error"),
        ("[]", "a JSON object"),
        ("{}", "is required"),
        ("[" * 100_000, "more than 256 levels"),
    ],
    ids=["broken", "broken messages", "array", "empty", "deep"],
)
def test_a_bad_body_gets_400_and_the_cause(server, route, body, cause):
    request = urllib.request.Request(f"{server.url}/v1/{route}", body.encode(), {"Content-Type": "application/json"})
    with pytest.raises(urllib.error.HTTPError) as refusal:
        DIRECT.open(request, timeout=60)
    assert refusal.value.code == 400 and cause in json.load(refusal.value)["error"]["message"]


def effort_in(prompt):
    return {"Think only": "low", "Think long": "xhigh"}.get(prompt.removeprefix("<|im_start|>system\n")[:10], "medium")


def thinking(**arguments):
    return {"chat_template_kwargs": {"enable_thinking": True} | arguments}


@pytest.mark.parametrize(
    ("request_fields", "effort"),
    [
        *(({"reasoning_effort": asked}, "low") for asked in ("minimal", "low")),
        ({"reasoning_effort": "medium"}, "medium"),
        *(({"reasoning_effort": asked}, "xhigh") for asked in ("high", "xhigh", "max")),
        (thinking(reasoning_effort="minimal"), "low"),
        (thinking(), "low"),
        (thinking() | {"thinking_budget_tokens": 2000}, "medium"),
        (thinking() | {"custom_params": {"thinking_budget": 20000}}, "xhigh"),
    ],
    ids=str,
)
def test_the_template_gets_the_nearest_effort_that_it_knows_or_that_the_budget_implies(server, request_fields, effort):
    assert effort_in(prompt_of(server, HELLO, **request_fields)) == effort


def test_every_api_tells_the_template_the_same_effort(server):
    for effort in ("minimal", "medium", "high"):
        assert len({api(server.url).ask(limit=1, effort=effort).prompt_tokens for api in APIS.values()}) == 1
    budgeted = Messages(server.url).ask(limit=1, thinking={"type": "enabled", "budget_tokens": 1024})
    assert budgeted.prompt_tokens == Chat(server.url).ask(limit=1, effort="low").prompt_tokens
    for effort in ("medium", "high"):
        fields = {"output_config": {"effort": effort}, "chat_template_kwargs": {"enable_thinking": True}}
        told = Chat(server.url).ask(limit=1, effort=effort)
        assert Messages(server.url).ask(limit=1, **fields).prompt_tokens == told.prompt_tokens


def test_an_effort_that_is_on_no_scale_is_refused(server):
    with pytest.raises(openai.BadRequestError, match="No such effort"):
        Chat(server.url).ask(limit=1, effort="heroic")


def test_without_a_budget_the_template_has_its_default_and_the_servers_own_effort_wins(serve_tiny, qwen_template):
    for arguments, effort in [(["--reasoning-budget", -1], "xhigh"), (["--reasoning-effort", "medium"], "medium")]:
        with serve_tiny("--chat-template-file", qwen_template, *arguments) as server:
            assert effort_in(prompt_of(server, HELLO, **thinking())) == effort


def test_a_reply_may_start_inside_a_character(serve_tiny, qwen_template):
    with serve_tiny("--chat-template-file", qwen_template, "--grammar", r'root ::= "\U0001F333" [a-z ]*') as server:
        assert [api(server.url).ask(limit=8, stream=True).text[0] for api in APIS.values()] == ["\U0001f333"] * 3


MANUAL = (Path(__file__).parents[2] / "docs/clients.md").read_text()
EXAMPLES = {"curl": r"```sh\n(curl .*?)```", "openai": r"```python\n(from openai .*?)```"}
EXAMPLES["anthropic"] = r"```python\n(from anthropic .*?)```"
EXAMPLES["ollama"] = r"```python\n(from ollama .*?)```"


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_manuals_example_runs(server, name):
    [example] = re.findall(EXAMPLES[name], MANUAL, re.S)
    command = ["sh" if name == "curl" else sys.executable, "-c", example.replace("http://127.0.0.1:8080", server.url)]
    output = subprocess.check_output(command, env={"PATH": "/usr/local/bin:/usr/bin:/bin"}, text=True)
    text = json.loads(output)["choices"][0]["message"]["content"] if name == "curl" else output
    assert len(text.split()) > 10
