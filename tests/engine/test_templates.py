"""The synthetic model's chat template against Qwen's, and ambient's requests under each."""

import json
import re
from collections import Counter
from contextlib import ExitStack
from urllib.error import HTTPError

import pytest

from support.conversations import conversations
from support.room import WIRES, RoomWithTool
from support.turns import CHAT, ask, assert_alike, common_start, ordinary_turn, prompt_tokens

# Each template explains the tools in its own sentences, around the same list and with an example of a call.
TOOL_PROSE = re.compile(
    r"\A(<\|im_start\|>system\n(?:Think .*?\n\n)?)"
    r".*?(<tools>.*?</tools>).*?</tool_call>(?:\n\n<IMPORTANT>.*?</IMPORTANT>)?",
    re.S,
)
# Ours tells the synthetic model that tools are on offer by one more blank at the end.
CUES = {"<think> \n": "<think>\n", "</think>\n\n\n": "</think>\n\n"}
EFFORTS = [{"reasoning_effort": "low"}, {"reasoning_effort": "medium"}, {}]


@pytest.fixture(scope="module")
def servers(engine_server, templates):
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(engine_server("", *arguments, context=2048))
            for name, arguments in templates.items()
        }


@pytest.fixture(scope="module")
def plain_servers(engine_server, templates):
    """The engine rewrites a conversation that a template refuses, which would hide the template's rule."""
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(engine_server("all", *arguments, drafter=False, speculation="none"))
            for name, arguments in templates.items()
        }


@pytest.fixture(scope="module")
def rendered(plain_servers):
    """For each seeded request, each template's prompt or refusal."""

    def render(server, request):
        try:
            return server.post("/apply-template", request)
        except HTTPError as refusal:
            error = json.load(refusal)["error"]
            return {"status": error["code"], "reason": error["message"].splitlines()[-1]}

    return [
        (request, {name: render(server, request) for name, server in plain_servers.items()})
        for request in conversations(300)
    ]


def without_cue(prompt):
    return next((prompt.removesuffix(cue) + plain for cue, plain in CUES.items() if prompt.endswith(cue)), prompt)


def test_both_give_the_same_prompt_but_for_the_prose_about_tools(rendered):
    accepted = [(request, by) for request, by in rendered if "prompt" in by["real"]]
    assert len(accepted) > len(rendered) / 2
    for request, by in accepted:
        assert "prompt" in by["ours"], (request, by)
        ours, real = by["ours"]["prompt"], by["real"]["prompt"]
        if request.get("tools"):
            ours, real = (TOOL_PROSE.sub(r"\1\2", without_cue(prompt)) for prompt in (ours, real))
        assert ours == real, request


def test_both_refuse_the_same_requests_for_the_same_reasons(rendered):
    refused = [(by["ours"], by["real"]) for _, by in rendered if "status" in by["real"]]
    assert [ours.get("status") for ours, _ in refused] == [real["status"] for _, real in refused]
    pairs = Counter((ours["reason"], real["reason"]) for ours, real in refused)
    assert len(pairs) == len({ours for ours, _ in pairs}) == len({real for _, real in pairs}), pairs
    assert sum("Jinja" in real for _, real in pairs) == 5, "empty, no question, a late system, a role, an effort"


def test_the_rules_that_qwen3_8_brought(plain_servers, template):
    def prompt(*messages, **arguments):
        request = {"messages": [{"role": "user", "content": "a"}, *messages], "chat_template_kwargs": arguments}
        return plain_servers[template].post("/apply-template", request)["prompt"]

    low, medium, default = (prompt(enable_thinking=True, **effort) for effort in EFFORTS)
    assert low.startswith("<|im_start|>system\nThink only") and default.startswith("<|im_start|>system\nThink long")
    assert medium.startswith("<|im_start|>user")

    call = {"type": "function", "function": {"name": "lamp", "arguments": '{"on": true, "at": null}'}}
    said = {"role": "assistant", "content": "<think>b</think>c", "reasoning_content": "d", "tool_calls": [call]}
    later = {"role": "user", "content": "e"}
    assert "assistant\n<think>\nd\n</think>\n\n<think>b</think>c" in prompt(said, later)
    assert "assistant\n<think>\n\n</think>\n\nc<" in prompt({"role": "assistant", "content": "c"}, later)
    assert "assistant\n<think>b</think>c" in prompt(said, later, preserve_thinking=False)
    assert "=on>\ntrue\n" in prompt(said, later) and "=at>\nnull\n" in prompt(said, later)


def test_the_server_finds_the_same_abilities_in_both(servers):
    ours, real = (servers[name].get("/props") for name in ("ours", "real"))
    assert ours["chat_template"] != real["chat_template"]
    assert ours["chat_template_caps"] == real["chat_template_caps"]


def test_each_marker_of_the_real_template_is_one_token(servers):
    server = servers["real"]
    markers = set(re.findall(r"<\|\w+\|>|</?(?:think|tool_\w+)>", server.get("/props")["chat_template"]))
    assert len(markers) == 12
    assert [marker for marker in markers if len(server.post("/tokenize", {"content": marker})["tokens"]) != 1] == []


def test_its_prompts_tokenise_by_message_as_they_do_whole(
    rendered, template, assert_tokenised_alike, real_vocabulary, target
):
    prompts = [by[template]["prompt"] for _, by in rendered if "prompt" in by[template]]
    for vocabulary in (target, real_vocabulary):
        assert_tokenised_alike(vocabulary, prompts)


def room():
    return RoomWithTool(1, instruction_words=20, history_lines=4, line_words=4)


def test_a_room_with_a_tool_resumes_from_its_checkpoints(servers, template):
    server, speaker, a_turn_later = servers[template], room(), room()
    a_turn_later.speak()
    cold = ask(server, a_turn_later, cache_prompt=False)
    ask(server, speaker)
    assert_alike(ordinary_turn(server, speaker), cold)
    before = prompt_tokens(server, speaker)
    speaker.trim()
    assert ask(server, speaker)["timings"]["cache_n"] >= common_start(before, prompt_tokens(server, speaker)) - 32


def plain_call(server, request):
    [choice] = server.post(CHAT, request)["choices"]
    assert choice["finish_reason"] == "tool_calls" and not choice["message"].get("reasoning_content"), choice
    [call] = choice["message"]["tool_calls"]
    return call["function"]["name"], call["function"]["arguments"]


def streamed_call(server, request):
    with server.stream(CHAT, request) as events:
        *choices, last = (choice for event in events for choice in event["choices"])
    deltas = [choice["delta"] for choice in choices]
    assert last["finish_reason"] == "tool_calls" and any(delta.get("reasoning_content") for delta in deltas), deltas
    pieces = [call["function"] for delta in deltas for call in delta.get("tool_calls", [])]
    assert len(pieces) > 5, "the arguments come piece by piece"
    return ("".join(piece.get(field, "") for piece in pieces) for field in ("name", "arguments"))


@pytest.mark.parametrize(("wire", "read_call"), [("plain", plain_call), ("streaming", streamed_call)])
def test_ambient_gets_one_decision(servers, template, wire, read_call):
    # Without our template's cue, the synthetic model calls a tool only when it must.
    request = room().request(**WIRES[wire], seed=1) | ({"tool_choice": "required"} if template == "real" else {})
    name, arguments = read_call(servers[template], request)
    decision = json.loads(arguments)
    assert name == "decision" and decision["action"]
    assert [set(row) for row in decision["rows"]] == [{"text", "speaker"}]
