"""Ollama's API, through its own library."""

import json

import ollama
import pytest
from apis import HELLO, SERVER_BUDGET, TEXT, Chat, fields
from dictation import call_text, token_of
from wire import OLLAMA, said, tool_for

from support.raw_http import send

TOOLS = [tool_for(OLLAMA, "look", fields(path=TEXT, depth={"type": "integer"}))]
GREEDY = {"temperature": 0, "num_predict": 40}


@pytest.fixture
def client(server):
    return ollama.Client(server.url, trust_env=False)


def test_the_model_is_listed_shown_and_running(server, client, slim_model):
    [listed], [running], shown = client.list().models, client.ps().models, client.show("demo")
    assert listed.model == running.model == "demo" and 0 < listed.size <= slim_model.stat().st_size
    assert int(listed.modified_at.timestamp()) == int(slim_model.stat().st_mtime)
    assert shown.modelinfo["general.architecture"] == listed.details.family == "qwen35"
    assert shown.modelinfo["qwen35.context_length"] == running.context_length == 8192
    assert shown.capabilities == ["completion", "tools", "thinking"]
    assert all(part.isdigit() for part in server.get("/api/version")["version"].split("."))


@pytest.mark.parametrize("think", [None, False, True, "medium"])
def test_a_chat_is_the_chat_completion_whole_or_streamed(server, client, think):
    effort = {True: "low", "medium": "medium"}.get(think)
    due = Chat(server.url).ask(effort=effort, limit=40, temperature=0)
    whole = client.chat("demo:latest", HELLO, think=think, options=GREEDY)
    *pieces, last = client.chat("demo:latest", HELLO, think=think, options=GREEDY, stream=True)
    joined = ["".join(it.message.get(key) or "" for it in pieces) for key in ("thinking", "content")]
    assert joined == [whole.message.thinking or "", whole.message.content] == [due.thought, due.text]
    assert len(pieces) > 5 and not any(it.done for it in pieces)
    for it in (whole, last):
        assert (it.model, it.done, it.prompt_eval_count) == ("demo:latest", True, due.prompt_tokens)
        assert it.done_reason == ("length" if due.is_cut_short else "stop")
        assert it.total_duration > it.eval_duration > it.eval_count > 0


def test_a_request_streams_unless_it_says_otherwise(server):
    answer = send(server, OLLAMA, {"messages": HELLO, "options": {"num_predict": 3}})
    assert answer.headers["Content-Type"] == "application/x-ndjson"
    assert [json.loads(line)["done"] for line in answer.body.splitlines()] == [False, False, False, True]


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop_as_home_assistant_runs_it(server, client, stream):
    options = {"num_ctx": 8192.0, "echo": True, "logit_bias": [[token_of(server, "<|im_end|>"), 1000]]}
    spoken = "\n".join(call_text("look", {"path": name, "depth": 2}) for name in "ab")
    history = [said("system", "You run a house."), *HELLO]
    reply = client.chat(
        "demo", [*history, said("assistant", spoken)], tools=TOOLS, options=options, keep_alive="-1s", stream=stream
    )
    calls = [call for it in (reply if stream else [reply]) for call in it.message.tool_calls or []]
    assert [it.function.arguments for it in calls] == [{"path": name, "depth": 2} for name in "ab"]

    history += [ollama.Message(role="assistant", thinking="hm", tool_calls=calls), said("tool", "x"), said("tool", "y")]
    same = [*history[:2], said("assistant", spoken) | {"reasoning_content": "hm"}, *history[3:]]
    due = Chat(server.url).ask(same, limit=1).prompt_tokens
    assert client.chat("demo", history, tools=[], options={"num_predict": 1}).prompt_eval_count == due


@pytest.mark.parametrize("tools", [None, TOOLS])
def test_a_format_holds(client, tools):
    reply = client.chat("demo", HELLO, format=fields(side={"enum": ["left"]}), tools=tools, options={"seed": 1})
    assert reply.message.tool_calls or json.loads(reply.message.content) == {"side": "left"}
    assert client.generate("demo", "hello", format="json", options={"num_predict": 4}).response.lstrip()[0] == "{"


def test_options_reach_the_samplers_and_keep_to_the_limits(client):
    def text(**options):
        return client.chat("demo", HELLO, options={"num_predict": 20} | options).message.content

    assert text(seed=1, temperature=3) == text(seed=1, temperature=3) != text(seed=2, temperature=3)
    first, second, *_ = text(temperature=0).split()
    assert text(temperature=0, stop=[second]).split() == [first]
    assert len(text(num_predict=-1, temperature=0)) > len(text(temperature=0))
    for options, cause in [({"stop": ["a"] * 300}, "more than 256"), ({"chat_parser": "a"}, "own field")]:
        with pytest.raises(ollama.ResponseError, match=cause):
            text(**options)


def test_generate_takes_a_question_or_a_raw_prompt(server, client):
    due = client.chat("demo", [said("system", "one"), *HELLO], think=True, options=GREEDY)
    reply = client.generate("demo", "hello", system="one", think=True, options=GREEDY)
    assert (reply.response, reply.prompt_eval_count) == (due.message.content, due.prompt_eval_count)
    assert len(reply.thinking.split()) == SERVER_BUDGET
    bare = server.post("/completion", {"prompt": "hello", "temperature": 0, "n_predict": 40})["content"]
    assert client.generate("demo", "hello", raw=True, options=GREEDY).response == bare
    assert (
        "".join(it.response for it in client.generate("demo", "hello", raw=True, options=GREEDY, stream=True)) == bare
    )


def test_an_empty_request_only_loads_the_model(client):
    assert client.chat("demo").done_reason == client.generate("demo").done_reason == "load"


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("pull", lambda client: client.pull("other")),
        ("delete", lambda client: client.delete("demo")),
        ("embed", lambda client: client.embed("demo", "a")),
        ("suffix", lambda client: client.generate("demo", "a", suffix="b")),
        ("context", lambda client: client.generate("demo", "a", context=[1])),
        ("logprobs", lambda client: client.chat("demo", HELLO, logprobs=True)),
    ],
)
def test_what_is_not_served_is_refused_by_name(client, name, call):
    with pytest.raises(ollama.ResponseError, match=f"{name}'? is not supported"):
        call(client)
