"""A synthetic file of Bonsai 2.5's kind, and the engine on it."""

import json
from collections import Counter
from pathlib import Path

import pytest

from support.gguf_file import Gguf

F32_TENSOR, Q4_0 = 0, 2
CHAT = {"messages": [{"role": "user", "content": "the day"}], "max_tokens": 96, "ignore_eos": True, "seed": 1}


@pytest.fixture(scope="module")
def model(output_of, tmp_path_factory):
    return output_of("synth", "--size", "tiny", "--bonsai", "2.5", "--out", tmp_path_factory.mktemp("2.5")).split("\n")[
        0
    ]


def test_the_27b_has_the_published_files_inventory(output_of, tmp_path):
    def facts(release):
        written = output_of(
            "synth", "--size", "27b", "--bonsai", release, "--headers-only", "--out", tmp_path / release
        )
        return json.loads(output_of("inspect", "--json", written.split("\n")[0]))

    old, new = facts("2"), facts("2.5")
    types = {used["name"]: used["tensors"] for used in new["types"]}
    assert (new["role"], new["tensors"], types["Q4_0"], set(types)) == (
        "model-with-mtp",
        866,
        8,
        {"PTQ1_0", "Q4_0", "F32"},
    )
    assert new["rotation"] == old["rotation"]
    # The published headers differ in names and descriptions too. The smallest tensor has 192 bytes.
    assert new["file_bytes"] - old["file_bytes"] == pytest.approx(6_232_818_944 - 5_946_648_928, abs=128)


def test_it_differs_from_bonsai_2_in_its_gates_its_mtp_block_and_one_key(model, target):
    old, new = Gguf.read(target), Gguf.read(Path(model))
    changed = {name: tensor for name, tensor in new.tensors.items() if tensor != old.tensors.get(name)}
    gates = {name for name in old.tensors if name.endswith(("ssm_alpha.weight", "ssm_beta.weight"))}
    assert {changed.pop(name).kind for name in gates} == {F32_TENSOR}
    assert all(name.startswith("blk.4.") for name in changed)
    assert Counter(tensor.kind for tensor in changed.values()) == {Q4_0: 8, F32_TENSOR: 7}
    assert set(new.keys) - set(old.keys) == {"general.sampling.min_p", "qwen35.nextn_predict_layers"}


def test_it_drafts_with_no_fast_path_off(serve, model):
    with serve("--profile", "bonsai-2.5", "--model", model, "--set", "context=1024", "--", "--threads", 1) as server:
        greedy = server.post("/v1/chat/completions", CHAT | {"temperature": 0, "presence_penalty": 0})["timings"]
        sampled = server.post("/v1/chat/completions", CHAT)["timings"]
        report = server.get("/ambient")
    not_on = {feature["name"]: feature["state"] for feature in report["features"] if feature["state"] != "on"}
    assert (report["device"], not_on) == (
        "CPU",
        dict.fromkeys(["draft-head", "draft-vocabulary", "draft-block"], "unused"),
    )
    assert greedy["draft_n"] / 4 < greedy["draft_n_accepted"] < greedy["draft_n"]
    assert sampled["draft_n_accepted"] > 0
