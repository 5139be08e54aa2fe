"""Long work gives its slot to short work, and then goes on to the very reply that it would have given alone."""

import base64
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.other_models import projector
from support.raw_http import send
from support.records import ENDLESS, await_record, await_waiting, records
from support.room import DECISION
from support.sandbox import wait_until
from support.turns import CHAT, await_cache

SHORT = {"prompt": "it is", "n_predict": 2, "ignore_eos": True}
COLD = {"ignore_eos": True, "cache_prompt": False}
SEEDED = {"temperature": 1.5, "seed": 7, "presence_penalty": 1.5}
ASK = COLD | {"messages": [{"role": "user", "content": "the lamp"}], "max_tokens": 180, "temperature": 0}
LONG_TEXT = {"type": "object", "properties": {"text": {"type": "string", "minLength": 4000}}, "required": ["text"]}
REPLIES = {
    "greedy": ASK,
    "seeded": ASK | SEEDED,
    "thinking": ASK | SEEDED | {"thinking_budget_tokens": 150, "max_tokens": 210, "reasoning_effort": "low"},
    "tool": ASK
    | SEEDED
    | {
        "tools": [DECISION | {"function": {"name": "note", "parameters": LONG_TEXT}}],
        "tool_choice": {"type": "function", "function": {"name": "note"}},
        "max_tokens": 160,
        "ignore_eos": False,
    },
}
# An uncached prompt of this length is long work from the start.
LONG = 2300


def tokens(seed, length):
    return random.Random(seed).choices(range(300, 3000), k=length)


def completion(prompt, length):
    return COLD | {"prompt": prompt, "n_predict": length, "n_probs": 2, "temperature": 0}


def interrupted(server, path, request, turn=SHORT):
    """The reply, while short turns come one after another. The first is sure to park it, and the rest usually do."""
    with ThreadPoolExecutor(1) as threads:
        running = threads.submit(server.post, path, request)
        while not running.done():
            server.post("/completion", turn)
            time.sleep(0.02)
    assert running.result()["timings"]["parked_ms"] > 0
    return running.result()


def said(reply):
    [choice] = reply["choices"]
    calls = [call["function"] for call in choice["message"].get("tool_calls", [])]
    return choice["logprobs"]["content"], choice["message"] | {"tool_calls": calls}, choice["finish_reason"]


def drafts(reply):
    return reply["timings"]["draft_n"], reply["timings"]["draft_n_accepted"]


def read(events, count):
    return [next(events) for _ in range(count)]


@pytest.fixture(scope="module")
def drafting(engine_server):
    with engine_server() as server:
        yield server


@pytest.fixture(scope="module")
def drafting_alike(engine_server):
    """Every round has three steps, so the drafts show whether the drafter resumes as it was."""
    with engine_server("draft-length") as server:
        yield server


@pytest.fixture(scope="module")
def server(quick_server):
    with quick_server(ubatch=128) as running:
        yield running


def test_the_rules_of_sharing_keep_their_promises(program):
    result = subprocess.run([program("programs/sharing_property.cpp", "-O1")], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize("kind", REPLIES)
def test_a_parked_reply_has_the_same_tokens_probabilities_and_drafts(drafting_alike, kind):
    request = REPLIES[kind] | {"logprobs": True, "top_logprobs": 2}
    alone = drafting_alike.post(CHAT, request)
    parked = interrupted(drafting_alike, CHAT, request)
    assert said(parked) == said(alone) and drafts(parked) == drafts(alone)
    assert bool(said(alone)[1].get("reasoning_content")) == (kind == "thinking")
    assert bool(said(alone)[1]["tool_calls"]) == (kind == "tool")


def test_planned_drafts_go_on_after_parking_and_change_nothing(drafting):
    request = REPLIES["greedy"] | {"logprobs": True, "top_logprobs": 2}
    parked = interrupted(drafting, CHAT, request)
    assert said(parked) == said(drafting.post(CHAT, request)) and drafts(parked)[1] > 0


def test_a_parked_prompt_keeps_its_own_cells_and_its_checkpoints(engine_server, folded_slim):
    prompt = tokens(1, LONG)
    with engine_server(model=folded_slim, context=4096, ubatch=128) as server:
        alone = server.post("/completion", completion(prompt, 4))
    with engine_server(model=folded_slim, context=4096, ubatch=128) as server:
        # These leave pages of the same tokens that were cut elsewhere, and so are rounded otherwise.
        for length in (45, 420):
            server.post("/completion", SHORT | {"prompt": prompt[:length]})
        await_cache(server)
        parked = interrupted(server, "/completion", completion(prompt, 4), SHORT | {"prompt": prompt[:430]})
        assert parked["completion_probabilities"] == alone["completion_probabilities"]
        assert server.post("/completion", SHORT | {"prompt": [*prompt[:-1], 300]})["timings"]["prompt_n"] < 16


def test_a_parked_reply_keeps_its_picture_and_its_adapter(engine_server, adapter, tmp_path):
    url = "data:image/x-portable-pixmap;base64," + base64.b64encode(b"P6 64 64 255\n" + bytes(range(96)) * 128).decode()
    content = [{"type": "image_url", "image_url": {"url": url}}]
    request = ASK | {"messages": [{"role": "user", "content": content}], "logprobs": True, "max_tokens": 160}
    settings = {"mmproj": projector(tmp_path / "mmproj.gguf", 1024), "lora": adapter}
    with engine_server("", "--image-max-tokens", 12, **settings) as server:
        plain_turn = SHORT | {"lora": [{"id": 0, "scale": 0}]}
        assert said(interrupted(server, CHAT, request, plain_turn)) == said(server.post(CHAT, request))


@pytest.mark.parametrize("disable", ["", "parking"])
def test_a_turn_does_not_wait_for_a_long_reply_or_prompt(quick_server, disable):
    with quick_server(disable, ubatch=128) as server, ThreadPoolExecutor(1) as threads:
        for long, events_before in ((ENDLESS, 140), (completion(tokens(2, 16000), 1) | {"return_progress": True}, 2)):
            with server.stream("/completion", long) as events:
                read(events, events_before)
                turn = threads.submit(server.post, "/completion", SHORT)
                if disable:
                    await_waiting(server, 1)
                    read(events, 20)
                    assert not turn.done()
                else:
                    turn.result()
                    assert not read(events, 20)[-1]["stop"]
            turn.result()
        assert server.metrics()["parks_total"] == (0 if disable else 2)


@pytest.mark.parametrize("api", ["/v1/chat/completions", "/v1/responses", "/v1/messages", "/api/chat"])
def test_on_every_api_only_a_request_that_is_as_urgent_takes_the_slot(server, api):
    messages = [{"role": "user", "content": "the lamp"}]
    request = {"input": "the lamp", "max_output_tokens": 2} if "responses" in api else {"messages": messages}
    request |= {"max_tokens": 2, "options": {"num_predict": 2}, "stream": False}
    with ThreadPoolExecutor(1) as threads:
        with server.stream("/completion", ENDLESS | {"priority": 1}) as events:
            read(events, 140)
            background = threads.submit(send, server, api, request | {"priority": 2})
            await_waiting(server, 1)
            assert send(server, api, request | {"priority": 1}).status == 200
            read(events, 20)
            assert not background.done()
        assert background.result().status == 200


def test_a_parked_reply_can_be_steered_and_costs_nothing_once_its_client_has_left(server, output_of):
    thinking = ASK | {"max_tokens": 15000, "reasoning_effort": "max", "reasoning_control": True, "priority": 3}
    with server.stream(CHAT, thinking) as events:
        name = read(events, 140)[-1]["id"]
        with server.stream("/completion", ENDLESS | {"priority": -1}) as urgent:
            next(urgent)
            assert server.metrics()["requests_parked"] == 1
            assert "1 in hand, 1 waiting" in output_of("status", "--url", server.url)
            assert server.post(f"{CHAT}/control", {"id": name, "action": "reasoning_end"})["success"]
        assert any(event["choices"][0]["delta"].get("content") for event in events)
        urgent = server.open("/completion", ENDLESS | {"priority": -1, "stream": True})
        urgent.readline()
    with urgent:
        record = await_record(server, priority=3)
        assert record["outcome"] == "hung_up" and record["parked_ms"] > 0
        wait_until(lambda: server.metrics()["requests_parked"] == 0, seconds=2)


def test_without_memory_to_park_in_the_turn_waits_and_status_says_why(quick_server, output_of):
    with quick_server(cache_ram_mib=1) as server, ThreadPoolExecutor(1) as threads:
        with server.stream("/completion", ENDLESS) as events:
            read(events, 140)
            turn = threads.submit(send, server, "/completion", SHORT)
            wait_until(lambda: server.metrics()["parks_refused_total"])
            read(events, 200)
            assert not turn.done()
        assert await_record(server, id=turn.result().headers["X-Request-Id"])["no_room_to_park"]
        assert "no memory to be parked in" in output_of("status", "--url", server.url)


@pytest.mark.parametrize(("slots", "arguments", "budget_mib"), [(1, [], 48), (4, [], 96), (2, ["--kv-unified"], 96)])
def test_in_a_soak_every_request_ends_as_it_would_alone(
    engine_server, folded_slim, program, slots, arguments, budget_mib
):
    """Every copy is deferred until it is awaited, as on a card. A unified cache promises no equal bits."""
    shapes = [(5, 3), (40, 12), (100, 2), (20, 200), (300, 250), (LONG, 10)]
    requests = [completion(tokens(seed, prompt), reply) for seed, (prompt, reply) in enumerate(shapes)]

    def client(seed):
        choices, most_bytes = random.Random(seed), 0
        for _ in range(5):
            kind = choices.randrange(len(requests))
            if choices.random() < 0.25:
                with server.stream("/completion", requests[kind]) as events:
                    read(events, choices.randrange(shapes[kind][1]))
            else:
                reply = server.post("/completion", requests[kind] | {"priority": choices.choice([0, 0, 1])})
                assert len(reply["completion_probabilities"]) == shapes[kind][1]
                assert arguments or reply["completion_probabilities"] == alone[kind]
            most_bytes = max(most_bytes, server.metrics()["cache_host_bytes"])
        return most_bytes

    card = {"LD_PRELOAD": str(program("programs/deferred_copies.cpp", "-shared", "-fPIC"))}
    settings = {"model": folded_slim, "slots": slots, "context": 4096, "ubatch": 128, "cache_ram_mib": budget_mib}
    with engine_server("", *arguments, env=card, **settings) as server, ThreadPoolExecutor(slots + 4) as threads:
        alone = [server.post("/completion", request)["completion_probabilities"] for request in requests]
        await_cache(server)
        before = len(records(server))
        assert max(threads.map(client, range(slots + 4))) <= budget_mib << 20
        wait_until(lambda: len(records(server)) == before + 5 * (slots + 4))
        await_cache(server)
        assert {record["outcome"] for record in records(server)} == {"length", "hung_up"}
        assert server.metrics()["parks_total"] > 3 and server.metrics()["requests_parked"] == 0
