"""Requests at once share a round, wait for no long prompt, and get the replies that they would get alone."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.sandbox import wait_until

SOAK = Path(__file__).parents[2] / "bench/check_slots.py"
GREEDY = {"temperature": 0, "return_tokens": True, "ignore_eos": True, "cache_prompt": False}


def prompt(seed, length):
    return [300 + (seed * 64 + index) * 7919 % 3000 for index in range(length)]


def test_the_schedule_keeps_its_promises(program):
    result = subprocess.run([program("programs/schedule_property.cpp", "-O1")], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_slots_that_are_no_neighbours_share_each_round(engine_server):
    def complete(slot):
        request = GREEDY | {"prompt": prompt(slot, 3 + 3 * slot), "n_predict": 30, "n_probs": 2, "id_slot": slot}
        reply = server.post("/completion", request)
        return reply["completion_probabilities"], reply["timings"]["draft_n_accepted"]

    slots = (0, 2, 5, 7)
    with engine_server(slots=8, context=256) as server, ThreadPoolExecutor(len(slots)) as threads:
        alone = [complete(slot) for slot in slots]
        before = server.metrics()
        together = list(threads.map(complete, slots))
        counted = {name: value - before[name] for name, value in server.metrics().items()}
    assert [tokens for tokens, _ in together] == [tokens for tokens, _ in alone]
    assert sum(accepted for _, accepted in together) > 0.8 * sum(accepted for _, accepted in alone) > 20
    assert counted["shared_passes_total"] >= 8 and 8 <= counted["draft_hand_overs_total"] <= 30


def test_drafts_stop_where_none_is_accepted(engine_server):
    request = GREEDY | {
        "prompt": [300],
        "n_predict": 60,
        "temperature": 100,
        "top_k": 60,
        "top_p": 1,
        "min_p": 0,
        "seed": 1,
    }
    replies = []
    for disable in ("", "draft-length"):
        with engine_server(disable) as server:
            replies.append(server.post("/completion", request))
    assert replies[0]["tokens"] == replies[1]["tokens"]
    assert replies[0]["timings"]["draft_n"] < 80 and replies[1]["timings"]["draft_n"] > 160


@pytest.mark.parametrize("disable", ["", "schedule"])
def test_a_short_request_overtakes_a_long_prompt(engine_server, disable):
    # A reply goes before a prompt of over 2,048 tokens. Without the schedule, a shorter one shows the wait sooner.
    long = GREEDY | {"prompt": prompt(1, 700 if disable else 2100), "n_predict": 1, "id_slot": 0}
    with engine_server(disable, slots=2, context=2304, ubatch=64) as server:
        with server.stream("/completion", long | {"return_progress": True}) as events:
            assert next(events)["prompt_progress"]["processed"] == 0
            server.post("/completion", GREEDY | {"prompt": prompt(2, 20), "n_predict": 8, "id_slot": 1})
            read = server.metrics("llamacpp")["n_tokens_max"]
            assert (read >= 700) if disable else (read < 600)
        wait_until(lambda: not any(slot["is_processing"] for slot in server.get("/slots")))
        assert disable or server.metrics("llamacpp")["n_tokens_max"] < 1000, "a hang-up ends the prompt"


def test_two_choices_agree_where_a_unified_cache_was_nearly_full(engine_server):
    with engine_server("", "--kv-unified", "--ctx-size", 256, slots=2) as server:
        server.post("/completion", GREEDY | {"prompt": prompt(1, 160), "n_predict": 1, "id_slot": 1})
        first, second = server.post("/completion", GREEDY | {"prompt": prompt(2, 140), "n_predict": 8, "n_cmpl": 2})
    assert first["tokens"] == second["tokens"] and len(first["tokens"]) == 8


def test_a_request_that_names_a_busy_slot_leaves_its_state_alone(engine_server):
    running = GREEDY | {"prompt": prompt(1, 12), "n_predict": 60, "n_probs": 1}
    parked = GREEDY | {"prompt": prompt(2, 40), "n_predict": 1, "cache_prompt": True, "id_slot": 0}
    with engine_server(context=256, cache_ram_mib=256) as server:
        alone = server.post("/completion", running)["completion_probabilities"]
        server.post("/completion", parked)
        with server.stream("/completion", running) as events:  # this moves the other to the host cache
            first = next(events)
            server.post("/completion", parked | {"prompt": parked["prompt"] + [300]})
            streamed = [token for event in [first, *events] for token in event.get("completion_probabilities", [])]
    assert streamed == alone


def test_checkpoints_planned_by_a_request_that_hung_up_are_never_taken(engine_server):
    with engine_server(slots=2, context=256, ubatch=16, cache_ram_mib=0) as server:
        abandoned = GREEDY | {"prompt": prompt(1, 150), "id_slot": 1, "return_progress": True}
        with server.stream("/completion", abandoned) as events:
            next(events)
        wait_until(lambda: not any(slot["is_processing"] for slot in server.get("/slots")))
        assert server.metrics("llamacpp")["n_tokens_max"] < 140
        # The second choice runs on that slot, and passes the place of the checkpoint near its prompt's end.
        server.post("/completion", GREEDY | {"prompt": prompt(2, 140), "n_predict": 12, "n_cmpl": 2, "id_slot": 0})
        assert server.metrics()["checkpoints_device"] == 2, "both lie in the last prompt"


def test_mixed_requests_and_hang_ups_change_no_reply(cli, cpu_build, lasting_env, target):
    files = [f"--server={cpu_build['server']}", f"--model={target}", f"--drafter={target.with_name('drafter.gguf')}"]
    launch = [cli, "launch", *files, "--set=context=256", "--set=ubatch=64"]
    command = [sys.executable, SOAK, "--seconds=2", "--kinds=8", "--longest=140", "--", *launch]
    result = subprocess.run(command, env=lasting_env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert all(outcome in result.stdout for outcome in ("same as alone", "hung up", "cached"))
