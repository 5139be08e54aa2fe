"""Whatever has gone before, a reply is the one that a cold server gives.

Micro-batches of 16 tokens keep every run narrow, so the log-probabilities must agree in every bit."""

import random
from collections import Counter

import pytest

from support.agents import Chat, ToolLoop
from support.room import Room
from support.turns import CHAT, await_cache

REPLY = {"temperature": 0, "max_tokens": 3, "logprobs": True, "top_logprobs": 5}
LIVES = [
    {"slots": 1, "device_checkpoints": 1, "cache_disk": "conversations"},
    {"slots": 2, "device_checkpoints": 0, "cache_disk": "conversations", "cache_ram_mib": 12, "checkpoints": 2},
    {"slots": 2, "device_checkpoints": 3, "cache_disk": "instructions"},
    {"slots": 2, "cache_ram_mib": 0},
]
CHANGES = ("trim", "fall_silent", "edit_notes", "edit_anywhere", "interrupt")


@pytest.fixture(scope="module")
def start(engine_server, folded_slim):
    return lambda **settings: engine_server(model=folded_slim, ubatch=16, batch=64, context=768, **settings)


@pytest.fixture(scope="module")
def cold(start):
    with start(cache_ram_mib=0, speculation="none", drafter=False) as server:
        yield lambda request: server.post(CHAT, request | {"cache_prompt": False})


def live_through(start, cold, seed, cache, **launching):
    """Returns what happened, and how often."""
    rng, seen = random.Random(seed), Counter()
    speakers = [*(Room(number, 170, 2, line_words=3) for number in (1, 2)), Chat(3, 5, 20), ToolLoop(4, 3, 5)]
    for life in LIVES:
        with start(cache_dir=cache, **life, **launching) as server:
            for speaker in rng.choices(speakers, [3, 3, 3, 1], k=8):
                rare = [getattr(speaker, name) for name in CHANGES if hasattr(speaker, name)]
                (speaker.speak if rng.random() < 0.7 else rng.choice(rare))()
                request = speaker.request(**REPLY, id_slot=rng.choice([-1, -1, *range(life["slots"])]))
                if rng.random() < 0.2:
                    # llama-server does not stream log-probabilities together with tools.
                    bare = {key: value for key, value in request.items() if "logprobs" not in key}
                    with server.stream(CHAT, bare | {"return_progress": True}) as events:
                        next(events)
                    seen["hang-ups"] += 1
                    continue
                warm = server.post(CHAT, request)
                assert warm["choices"] == cold(request)["choices"], "it differs from a cold server's"
                seen["warm"] += warm["timings"]["cache_n"] > 0
            await_cache(server)
            seen.update(server.metrics())
    return seen


def test_every_reply_equals_a_cold_servers(start, cold, tmp_path):
    seen = live_through(start, cold, 1, tmp_path)
    assert seen["hang-ups"] and seen["warm"] > 12 and seen["checkpoint_spills_total"] > 10
    assert seen["prompt_tokens_loaded_total"] > 1000


@pytest.mark.optional
@pytest.mark.parametrize("seed", range(2, 8))
def test_with_further_seeds(start, cold, tmp_path, seed):
    assert live_through(start, cold, seed, tmp_path)["warm"] > 8


def test_a_stale_state_is_caught(start, cold, program, tmp_path):
    planted = program("programs/stale_state.cpp", "-shared", "-fPIC")
    with pytest.raises(AssertionError, match="differs from a cold server's"):
        live_through(start, cold, 1, tmp_path, env={"LD_PRELOAD": str(planted)})
