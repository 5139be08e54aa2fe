"""Quantised KV caches on the engine's attention."""

import subprocess

import numpy as np
import pytest

from support.room import Room
from support.turns import ask, ordinary_turn

PAIRS = [("q8_0", "q8_0"), ("q8_0", "q4_0"), ("q4_0", "q4_0")]
OTHER_PAIRS = [("f16", "q8_0"), ("f16", "q4_0"), ("q8_0", "f16"), ("q4_0", "f16"), ("q4_0", "q8_0")]
TOKENS = 80
# Any change to attention rounds the activations anew, which is most of what q8_0 seems to lose.
TIMES_UPSTREAMS_LOSS = 1.25


@pytest.mark.parametrize("pair", PAIRS, ids="/".join)
def test_a_type_loses_no_more_than_with_upstreams_attention(decode, folded_slim, pair):
    def run(width, disable="", cache=pair):
        return decode(folded_slim, width, disable, tokens=TOKENS, cache=cache)

    exact, upstreams = run(16, cache=("f16", "f16")), run(16, "attention")
    loss = upstreams.distance_to(exact)
    for ours in (run(16), run(TOKENS)):
        assert " is off" not in ours.log and 0 < ours.distance_to(exact) < TIMES_UPSTREAMS_LOSS * loss
    assert np.array_equal(run(16).logits, run(3).logits)
    if pair[1] == "q8_0":
        assert run(16, cache=PAIRS[1]).distance_to(exact) > TIMES_UPSTREAMS_LOSS * loss
    else:
        assert run(16).distance_to(upstreams) < loss / 2, "the same levels are stored"
        assert run(16, cache=PAIRS[0]).distance_to(upstreams) > loss / 2


@pytest.mark.parametrize("pair", OTHER_PAIRS, ids="/".join)
def test_keys_and_values_may_have_any_two_types(decode, folded_slim, pair):
    def run(width, disable="", cache=pair):
        return decode(folded_slim, width, disable, tokens=TOKENS, cache=cache)

    exact = run(16, cache=("f16", "f16"))
    loss = run(16, "attention").distance_to(exact)
    for ours in (run(16), run(TOKENS)):
        assert " is off" not in ours.log and 0 < ours.distance_to(exact) < TIMES_UPSTREAMS_LOSS * loss
    assert np.array_equal(run(16).logits, run(3).logits)


@pytest.mark.parametrize("pair", [*PAIRS, OTHER_PAIRS[0]], ids="/".join)
def test_drafts_and_the_store_change_no_bit(engine_server, folded_slim, pair):
    settings = {"cache_type_k": pair[0], "cache_type_v": pair[1], "ubatch": 16, "batch": 64}
    settings |= {"draft_cache_type_k": pair[0], "draft_cache_type_v": pair[1]}
    rooms = [Room(seed, 20, 3, line_words=3) for seed in (1, 2)]
    with engine_server(model=folded_slim, **settings) as server:
        for room in rooms:
            ask(server, room)
        ordinary_turn(server, rooms[0])
        warm = ask(server, rooms[1], max_tokens=24)
        assert server.metrics()["prompt_tokens_loaded_total"] > 50
        assert 0 < warm["timings"]["draft_n_accepted"] < warm["timings"]["draft_n"]
        assert all(feature["state"] != "off" for feature in server.get("/ambient")["features"])
    with engine_server(model=folded_slim, drafter=False, speculation="none", **settings) as server:
        assert warm["choices"] == ask(server, rooms[1], max_tokens=24)["choices"]


def test_compute_buffers_do_not_grow_with_the_context(engine_server, folded_slim):
    def compute(context):
        with engine_server(model=folded_slim, context=context, cache_type="q4_0") as server:
            server.post("/completion", {"prompt": list(range(300, 340)), "n_predict": 8})
            return {it["name"]: it["host_bytes"] for it in server.get("/ambient")["memory"] if "compute" in it["name"]}

    short, long = compute(1024), compute(65536)
    assert len(short) == 2 and all(long[name] < short[name] + (1 << 20) for name in short)


def test_a_window_leaves_out_only_the_middle(program):
    subprocess.run([program("programs/walk_property.cpp", "-O1")], check=True)
