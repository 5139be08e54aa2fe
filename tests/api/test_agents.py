"""What coding agents and voice pipelines send, and what the model is shown for it."""

import base64
import json
import random

import pytest
from apis import HELLO, TEXT, fields
from dictation import CHAT, call_text
from wire import (
    MESSAGES,
    OLLAMA,
    PICTURE,
    PICTURE_TYPE,
    PICTURE_URL,
    RESPONSES,
    ROUTES,
    dictated,
    events_in,
    request_for,
    said,
    tool_for,
)

from support.other_models import projector
from support.raw_http import send
from support.room import words

PATH = fields(path=TEXT)


def text(words):
    return {"type": "text", "text": words}


def use(name, call_id="1"):
    return said("assistant", [{"type": "tool_use", "id": call_id, "name": name, "input": {}}])


def result(*content, call_id="1"):
    return {"type": "tool_result", "tool_use_id": call_id, "content": list(content)}


def with_picture(route, data=PICTURE):
    """A conversation in which a tool has opened a picture."""
    url = PICTURE_URL.replace(PICTURE, data)
    if route == MESSAGES:
        picture = {"type": "image", "source": {"type": "base64", "media_type": PICTURE_TYPE, "data": data}}
        return [*HELLO, use("look"), said("user", [result(text("opened"), picture)])]
    if route == RESPONSES:
        output = [{"type": "input_text", "text": "opened"}, {"type": "input_image", "image_url": url}]
        call = {"type": "function_call", "call_id": "1", "name": "look", "arguments": "{}"}
        return [*HELLO, call, {"type": "function_call_output", "call_id": "1", "output": output}]
    call = {"role": "assistant", "tool_calls": [{"function": {"name": "look", "arguments": {}}}]}
    if route == OLLAMA:
        return [*HELLO, call, said("tool", "opened") | {"images": [data]}]
    return [*HELLO, call, said("tool", [text("opened"), {"type": "image_url", "image_url": {"url": url}}])]


@pytest.mark.parametrize("route", ROUTES)
def test_without_a_projector_the_model_is_told_of_a_picture(watched, route):
    assert watched.ask(route, with_picture(route)).headers["X-Ambient-Unseen"] == "picture"
    seen = watched.last_prompt.partition("<tool_response>")[2]
    assert "opened" in seen and "Here was a picture. You cannot see it" in seen and PICTURE[:20] not in seen


def test_with_a_projector_the_model_gets_the_picture_if_it_can_be_decoded(watch, tmp_path):
    with watch("--mmproj", projector(tmp_path / "mmproj.gguf", 1024), "--image-max-tokens", 12) as watched:
        marker = watched.server.get("/props")["media_marker"]
        webp = base64.b64encode(b"RIFF\0\0\0\0WEBP").decode()
        for route in ROUTES:
            assert marker in watched.prompt(route, with_picture(route)).partition("<tool_response>")[2]
            assert "it is not a PNG" in watched.prompt(route, with_picture(route, webp))
        assert "vision" in send(watched.server, "/api/show", {}).json["capabilities"]


def test_a_document_reaches_the_model_if_it_is_text(watched):
    plain, data = "The boiler is 字 years old.", base64.b64encode("The boiler is 字 years old.".encode()).decode()
    sources = [{"type": "text", "data": plain}, {"type": "content", "content": [text(plain)]}]
    for source in [*sources, {"type": "base64", "media_type": "text/plain", "data": data}]:
        prompt = watched.prompt(MESSAGES, [said("user", [{"type": "document", "title": "Notes", "source": source}])])
        assert plain in prompt and "Notes" in prompt
    for media_type, shown in [("text/markdown", plain), ("application/pdf", 'the file "a". You cannot see it')]:
        file = {"filename": "a", "file_data": f"data:{media_type};base64,{data}"}
        assert shown in watched.prompt(CHAT, [said("user", [{"type": "file", "file": file}])])
        assert shown in watched.prompt(RESPONSES, [said("user", [{"type": "input_file"} | file])])


def test_what_a_vendors_tool_did_is_shown_without_its_encrypted_parts(watched):
    found = {"type": "web_search_result", "title": "Boilers", "url": "u", "encrypted_content": "qqqq"}
    block = {"type": "web_search_tool_result", "tool_use_id": "1", "content": [found]}
    prompt = watched.prompt(MESSAGES, [*HELLO, said("assistant", [block]), *HELLO])
    assert "Boilers" in prompt and "qqqq" not in prompt


def test_a_message_that_only_a_vendors_tool_could_answer_is_refused(watched):
    answer = watched.ask(MESSAGES, HELLO, tools=[{"type": "web_search_20250305", "name": "web_search"}])
    assert answer.status == 400 and "web_search_20250305" in answer.message


def test_results_are_shown_in_the_order_of_their_calls(watched):
    calls = said("assistant", [use("look", name)["content"][0] for name in "abc"])
    results = [result(text(f"result {name}"), call_id=name) for name in "cab"]
    prompt = watched.prompt(MESSAGES, [*HELLO, calls, said("user", results)])
    assert prompt.index("result a") < prompt.index("result b") < prompt.index("result c")


def output_of(server, request, stream):
    answer = send(server, RESPONSES, request | {"stream": stream})
    assert answer.status == 200, answer.body
    return (events_in(answer)[-1]["response"] if stream else answer.json)["output"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_comes_back_with_its_namespace(watched, stream):
    inner = [tool_for(RESPONSES, "look", PATH)]
    tools = [
        {"type": "namespace", "name": it, "description": f"In the {it}.", "tools": inner} for it in ("hall", "shed")
    ]
    spoken = call_text("shed__look", {"path": "a"})
    [call] = output_of(watched.server, dictated(watched.server, RESPONSES, HELLO, spoken, tools=tools + inner), stream)
    assert (call["namespace"], call["name"], json.loads(call["arguments"])) == ("shed", "look", {"path": "a"})
    prompt = watched.prompt(RESPONSES, [*HELLO, call, *HELLO], tools=tools)
    assert spoken in prompt and "hall__look" in prompt and "In the shed." in prompt


@pytest.mark.parametrize("stream", [False, True])
def test_a_custom_tool_gets_plain_text(watched, stream):
    tools = [{"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "s: X"}}]
    spoken = call_text("patch", {"input": '*** "Begin"\n\\'})
    [call] = output_of(watched.server, dictated(watched.server, RESPONSES, HELLO, spoken, tools=tools), stream)
    assert (call["type"], call["input"]) == ("custom_tool_call", '*** "Begin"\n\\')
    answer = watched.ask(RESPONSES, [*HELLO, call, *HELLO], tools=tools)
    assert answer.headers["X-Ambient-Unenforced"] == "patch#/format"
    assert spoken in watched.last_prompt and "s: X" in watched.last_prompt


def test_a_custom_tools_regular_expression_holds(watched):
    tools = [{"type": "custom", "name": "dial", "format": {"type": "grammar", "syntax": "regex", "definition": "7|42"}}]
    request = request_for(RESPONSES, HELLO, 200, tools=tools, tool_choice={"type": "custom", "name": "dial"})
    assert output_of(watched.server, request, False)[-1]["input"] in ("7", "42")


def assert_only_the_new_is_read(watched, route, before, after):
    """Each is a request's fields."""
    start = watched.prompt(route, **before).rpartition("<|im_start|>assistant")[0]
    assert watched.prompt(route, **after).startswith(start)


def test_a_tool_that_a_message_loads_is_shown_there_and_can_be_called(watched):
    search, other = (tool_for(MESSAGES, name, PATH) for name in ("search", "write"))
    late = tool_for(MESSAGES, "dim", fields(level={"enum": ["low"]}), defer_loading=True, description="Dims a lamp.")
    never = tool_for(MESSAGES, "placeholder", PATH, defer_loading=True)
    found = said("user", [result({"type": "tool_reference", "tool_name": "dim"})])
    after = {"turns": [*HELLO, use("search"), found, use("search"), found], "tools": [never, search, late, other]}
    assert_only_the_new_is_read(watched, MESSAGES, {"turns": HELLO, "tools": [search, never, other]}, after)
    assert watched.last_prompt.partition("<tool_response>")[2].count("Dims a lamp.") == 1
    assert "placeholder" not in watched.last_prompt
    reply = watched.ask(MESSAGES, **after, limit=200, tool_choice={"type": "tool", "name": "dim"}).json
    assert reply["content"][-1]["input"] == {"level": "low"}


def test_a_tool_that_was_removed_cannot_be_called_until_it_is_added_again(server):
    def change(kind):
        return said("system", [{"type": kind, "tool": {"type": "tool_reference", "name": "dim"}}])

    def status(*turns):
        tools = [tool_for(MESSAGES, name, PATH) for name in ("look", "dim")]
        request = dictated(server, MESSAGES, [*HELLO, *turns], call_text("dim", {"path": "a"}), tools=tools)
        return send(server, MESSAGES, request).status

    assert (status(change("tool_removal")), status(change("tool_removal"), change("tool_addition"))) == (400, 200)


def test_namespaces_keep_to_the_limits_and_their_names_apart(watched):
    def refusal(name, *tools, beside=()):
        space = {"type": "namespace", "name": name, "tools": [tool_for(RESPONSES, it, PATH) for it in tools]}
        return watched.ask(RESPONSES, HELLO, tools=[space, *beside]).message

    assert "more than 256 bytes" in refusal("a" * 257, "look")
    assert "more than 1024 items" in refusal("a", *map(str, range(1025)))
    assert "both called" in refusal("a", "look", beside=[tool_for(RESPONSES, "a__look", PATH)])


def test_a_tool_that_a_response_searches_for_is_shown_there_and_can_be_called(watched):
    server, tools = watched.server, [{"type": "tool_search", "execution": "client", "parameters": fields(query=TEXT)}]
    spoken = call_text("tool_search", {"query": "lamp"})
    [call] = output_of(server, dictated(server, RESPONSES, HELLO, spoken, tools=tools), True)
    assert (call["type"], call["execution"], call["arguments"]) == ("tool_search_call", "client", {"query": "lamp"})
    space = {"type": "namespace", "name": "house", "description": "", "tools": [tool_for(RESPONSES, "dim", PATH)]}
    turns = [*HELLO, call, {"type": "tool_search_output", "call_id": call["call_id"], "tools": [space]}]
    assert_only_the_new_is_read(watched, RESPONSES, {"turns": HELLO, "tools": tools}, {"turns": turns, "tools": tools})
    request = dictated(server, RESPONSES, turns, call_text("house__dim", {"path": "a"}), tools=tools)
    assert output_of(server, request, False)[0]["namespace"] == "house"


@pytest.mark.parametrize(
    ("route", "search"), [(MESSAGES, "tool_search_tool_regex_20251119"), (RESPONSES, "tool_search")]
)
def test_tools_that_only_the_vendors_search_would_find_are_listed(watched, route, search):
    tools = [{"type": search}, tool_for(route, "look", PATH), tool_for(route, "dim", PATH, defer_loading=True)]
    assert '"dim"' in watched.prompt(route, HELLO, tools=tools)


def test_a_second_session_reads_only_its_question(watched):
    instructions, notes = (words(random.Random(seed), 300) for seed in (1, 2))

    def session(stamp, question):
        system = [text(f"x-anthropic-billing-header: cc_version=2.1.{stamp}; cc_entrypoint=cli;"), text(instructions)]
        turns = [said("user", question), said("system", [text(notes)])]
        return watched.ask(MESSAGES, turns, system=system, tools=[tool_for(MESSAGES, "look", PATH)]).json["usage"]

    session("3d7", "hello")
    second = session("a01", "good morning")
    assert second["input_tokens"] < 0.05 * second["cache_read_input_tokens"]
    assert "billing" not in watched.last_prompt


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("roles", [["system"], ["developer"], ["system", "developer"]])
def test_a_pipeline_is_greeted_before_anybody_has_spoken(watched, route, roles):
    prompt = watched.prompt(route, [said(role, f"Greet, says the {role}.") for role in roles])
    assert all(f"says the {role}" in prompt for role in roles) and "has not spoken yet" in prompt


def test_a_greeting_may_call_a_tool_first(watched):
    assert "opened" in watched.prompt(CHAT, [said("system", "Greet."), *with_picture(CHAT)[1:]])
