"""A LoRA stays on the engine's kernels, and gives the logits of upstream's path."""

import numpy as np
import pytest

from support.adapters import projections, write_adapter
from support.gguf_file import Gguf
from support.room import Room
from support.turns import TOLERANCE as OF_REPLIES
from support.turns import ask, distance

TOLERANCE = 0.02


@pytest.mark.parametrize(("kind", "widths"), [("ptq1_0", (1, 4, 72)), ("pq2_0", (4,))])
def test_an_adapter_on_every_matrix_agrees_with_upstream(decode, tiny_model, tmp_path, kind, widths):
    target = tiny_model(kind) / "target.gguf"
    model = Gguf.read(target)
    ranks = {name: (16, 3, 20)[index % 3] for index, name in enumerate([*projections(model), "output"])}
    whole = write_adapter(model, tmp_path / "whole.gguf", ranks, strength=0.15)
    upstreams = decode(target, 72, "all", whole, tokens=72)
    ours = [decode(target, width, lora=whole, tokens=72) for width in widths]
    assert all(" is off" not in each.log and each.distance_to(upstreams) < TOLERANCE for each in ours)
    if kind == "ptq1_0":
        assert np.array_equal(ours[0].logits, ours[1].logits)
        assert decode(target, 72, tokens=72).distance_to(upstreams) > 10 * TOLERANCE


def test_two_adapters_take_each_requests_scales(engine_server, target, adapter, tmp_path):
    ranks = {"blk.0.ffn_up": 8, "blk.0.ffn_gate": 2, "blk.3.attn_k": 4, "blk.3.ffn_down": 4}
    second = write_adapter(Gguf.read(target), tmp_path / "second.gguf", ranks, seed=2)
    speaker, replies = Room(1, 4, 0, line_words=1), {}
    for disable in ("", "all"):
        with engine_server(disable, "--lora", f"{adapter},{second}", drafter=False, speculation="none") as server:
            for scales in ((1, -0.5), (0, 1)):
                lora = [{"id": number, "scale": scale} for number, scale in enumerate(scales)]
                replies[disable, scales] = ask(server, speaker, lora=lora, cache_prompt=False, max_tokens=1)
            if not disable:
                assert all(feature["state"] != "off" for feature in server.get("/ambient")["features"])
    assert all(distance(replies["", scales], replies["all", scales]) < OF_REPLIES for scales in ((1, -0.5), (0, 1)))
    assert distance(replies["", (1, -0.5)], replies["all", (0, 1)]) > 5 * OF_REPLIES


def test_another_scale_takes_turns_with_a_running_reply_and_changes_neither(engine_server, adapter):
    def request(scale, tokens):
        fixed = {"temperature": 0, "ignore_eos": True, "cache_prompt": False, "n_probs": 1}
        return fixed | {"prompt": [300, 400, 500], "n_predict": tokens, "lora": [{"id": 0, "scale": scale}]}

    long, short = request(1, 100), request(0.25, 12)
    with engine_server("", "--lora", adapter, slots=2, context=256, ubatch=64) as server:
        alone = [server.post("/completion", each)["completion_probabilities"] for each in (long, short)]
        with server.stream("/completion", long) as events:
            first = next(events)
            beside = server.post("/completion", short)["completion_probabilities"]
            assert any(slot["is_processing"] for slot in server.get("/slots")), "it waited for the whole reply"
            streamed = [token for event in [first, *events] for token in event.get("completion_probabilities", [])]
    assert [streamed, beside] == alone
