"""The memory plan, and what launch does with it."""

import itertools
import json
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from rig import Rig, value_of, write_gguf

from support.gguf_file import STRING, Gguf, Tensor
from support.nvidia import set_cards
from support.other_models import with_hadamard_block
from support.sandbox import write

MIB = 1 << 20


def mib(plan: Any, side: str, when: str = "peak") -> dict[str, float]:
    return {item["name"]: item[f"{when}_bytes"] / MIB for item in plan[side]}


def off(plan: Any) -> set[str]:
    return {feature["name"] for feature in plan["features"] if feature["state"] == "off"}


@pytest.mark.parametrize("is_present", [True, False])
def test_three_long_slots_of_the_9b_match_an_operators_rtx_3090(rig: Rig, is_present: bool) -> None:
    model = rig.models / "9b/target.gguf" if is_present else "Ternary-Bonsai-2-9B-PQ2_0-MTP-Q8_0.gguf"
    settings = f"MODEL_FILE={model}\nCTX_SIZE=602112\nPARALLEL=3\nCACHE_TYPE_V=q8_0\nSPEC_TYPE=draft-mtp\n"
    plan = rig.json("plan", "--profile", write(rig.root / "serve.env", settings))
    assert (plan["tokens_per_slot"], plan["kv_bytes_per_token"], off(plan)) == (200_704, 25_088, set())
    assert (mib(plan, "device")["KV"], mib(plan, "device")["draft KV"]) == (14_406, 2_352)


def test_the_engine_keeps_one_state_where_stock_keeps_one_per_draft_position(rig: Rig) -> None:
    state = (150_994_944 + 5_898_240) / MIB
    plan = rig.json("plan", *rig.files)
    assert (mib(plan, "device")["recurrent state"], mib(plan, "device")["checkpoint pool"]) == (state, 16 * state)
    assert mib(plan, "device", "loaded")["checkpoint pool"] == 2 * state
    rig.env["AMBIENT_DISABLE"] = "all"
    stock = mib(rig.json("plan", *rig.files), "device")
    assert stock["recurrent state"] == 4 * state
    assert not {"journal", "checkpoint pool"} & set(stock)


def test_the_drafters_head_stays_off_the_card_only_where_the_targets_stands_in(rig: Rig) -> None:
    def planned_and_placed(*arguments: object) -> tuple[int, bool]:
        weights = mib(rig.json("plan", *rig.files, *arguments), "device")["draft weights"]
        return round(weights), "--spec-draft-override-tensor" in rig.printed(*arguments)

    assert planned_and_placed() == (254, True)
    assert planned_and_placed("--set", "gpu_layers=60") == (775, False)
    assert planned_and_placed("--profile", write(rig.root / "own.toml", 'args = ["-otd", "ffn=CPU"]')) == (775, False)
    for feature in ("draft-head", "matvec", "all"):
        rig.env["AMBIENT_DISABLE"] = feature
        assert planned_and_placed() == (775, False)


@pytest.mark.parametrize("arguments", ["-ngl 40", "--no-kv-offload", "--device CUDA0,CUDA1"])
def test_a_placement_that_turns_the_engine_off_is_planned_as_it_will_run(rig: Rig, arguments: str) -> None:
    selection = [*rig.files, "--", *arguments.split()]
    plan = json.loads(rig.ok("plan", "--json", *selection).stdout)
    assert not {"journal", "checkpoint pool"} & {*mib(plan, "device"), *mib(plan, "host")}
    assert {"matvec", "state", "draft-head"} <= off(plan)
    assert round(mib(plan, "device")["draft weights"]) == 775
    assert "--spec-draft-override-tensor" not in rig.ok("launch", "--print", *selection).stdout
    assert ("KV" in mib(plan, "device")) == (arguments != "--no-kv-offload")


@pytest.mark.parametrize(
    ("variables", "arguments", "is_off"),
    [
        ({"LLAMA_ARG_KV_OFFLOAD": "0"}, "", True),
        ({"LLAMA_ARG_NO_KV_OFFLOAD": "1"}, "", True),
        ({}, "--no_kv_offload", True),
        ({"CUDA_VISIBLE_DEVICES": "0,1"}, "", False),
        ({"CUDA_VISIBLE_DEVICES": "0,1"}, "--tensor-split 3,1", True),
        ({"CUDA_VISIBLE_DEVICES": "0,1"}, "--tensor-split 0,1", False),
        ({}, "--device CUDA0,CUDA1 --split-mode none", False),
        ({}, "--device none --no-kv-offload", False),
        ({}, "-ngl 64", True),
        ({}, "-ngl 65", False),
    ],
)
def test_a_placement_is_understood_in_any_spelling(
    rig: Rig, variables: dict[str, str], arguments: str, is_off: bool
) -> None:
    rig.env |= variables
    plan = json.loads(rig.run("plan", "--json", *rig.files, "--", *arguments.split()).stdout)
    assert ("state" in off(plan)) == is_off


def test_the_plan_says_which_fast_paths_will_be_off_and_their_cost(rig: Rig) -> None:
    def said(*settings: str) -> str:
        return rig.ok("plan", *rig.files, *(f"--set={setting}" for setting in settings)).stdout

    adapter = write_gguf(rig.root / "lora.gguf", {"general.type": "adapter"}, name="blk.0.ffn_up.weight.lora_a")
    for settings in ([], [f"lora={adapter}"], ["cache_type=q8_0"], ["cache_type_k=q8_0", "cache_type_v=q4_0"]):
        assert "fast path" not in said(*settings)
    assert re.search("attention and bundles are off .*decoding is slower", said("cache_type=bf16"))
    assert re.search("draft-chain.* are off .*above 0.*a tenth slower", said("draft_min_probability=0.5"))

    adapter = write_gguf(rig.root / "table.gguf", {"general.type": "adapter"}, name="token_embd.weight.lora_a")
    assert re.search("embedding and draft-hand-over are off .*adapter.*the card waits", said(f"lora={adapter}"))
    assert "fast paths embedding" in rig.ok("plan", *rig.files, "--", "--lora-scaled", f"{adapter}:0.5").stdout


def test_compute_holds_the_scratch_of_the_products_and_a_staged_layer_of_a_cache_on_the_host(rig: Rig) -> None:
    def compute(*arguments: str) -> list[float]:
        device = mib(json.loads(rig.ok("plan", "--json", *rig.files, "--", *arguments).stdout), "device")
        return [device["compute"], device["draft compute"]]

    least = compute()
    assert compute("-c", "65536", "--cache-type-k", "q8_0", "--cache-type-v", "q8_0") == least
    rig.env["AMBIENT_DISABLE"] = "attention,draft-chain"
    assert compute("-c", "65536") > compute() > least

    ours, on_host, partly = compute(), compute("--no-kv-offload"), compute("-ngl", "40")
    rig.env["AMBIENT_DISABLE"] = "all"
    off = compute()
    activations, matrix, layer_of_kv = 512 * 17_408 * 2 / MIB, 5120 * 17_408 * 2 / MIB, 128
    assert [off[0] - ours[0], off[1] - ours[1]] == [activations + matrix - 64, 0]
    assert [on_host[0] - off[0], on_host[1] - off[1]] == [layer_of_kv] * 2
    assert partly == [on_host[0], off[1]]


@pytest.mark.parametrize(
    ("profile", "vram"),
    [
        ("default", 24_000),
        ("two-slots", 24_000),
        ("12gb", 11_700),
        ("12gb-shared", 9_056),
        ("long", 11_756),
        ("8gb", 7_660),
    ],
)
def test_built_in_profiles_fit_their_cards_before_any_download(rig: Rig, profile: str, vram: int) -> None:
    shutil.rmtree(rig.home)
    assert rig.json("plan", "--profile", profile, "--vram", vram)["fits"]


@pytest.mark.parametrize("architecture", [86, 89])
@pytest.mark.parametrize(("profile", "gib", "tokens"), [("8gb", 8, 32_768), ("long", 12, 262_144)])
def test_the_profiles_that_fill_a_card_draft_on_every_fast_path_and_leave_the_driver_its_share(
    rig: Rig, profile: str, gib: int, tokens: int, architecture: int
) -> None:
    rig.install_build(architectures=[architecture])
    set_cards(rig, f"{architecture} {gib} Fake RTX")
    plan = rig.json("plan", *rig.files, "--profile", profile)
    assert (plan["tokens_per_slot"], off(plan), "draft KV" in mib(plan, "device")) == (tokens, set(), True)
    assert plan["available"]["device_bytes"] - plan["device_total"]["peak_bytes"] >= 512 * MIB


def test_any_pair_of_the_three_cache_types_keeps_every_fast_path_and_needs_no_wider_copy(rig: Rig) -> None:
    row_bytes, compute = {"f16": 2048, "q8_0": 1088, "q4_0": 576}, set()
    for keys, values in itertools.product(row_bytes, repeat=2):
        plan = rig.json("plan", *rig.files, f"--set=cache_type_k={keys}", f"--set=cache_type_v={values}")
        assert (off(plan), plan["findings"]) == (set(), [])
        assert plan["kv_bytes_per_token"] == 16 * (row_bytes[keys] + row_bytes[values])
        compute.add(mib(plan, "device")["compute"])
    assert len(compute) == 1


@pytest.mark.parametrize(
    ("block", "halved", "lost"),
    [
        (512, None, set()),
        (512, "blk.0.ffn_down.weight", {"matvec", "gemm"}),
        (512, "blk.3.attn_output.weight", {"matvec", "gemm", "attention"}),
        (256, None, {"matvec", "gemm", "attention"}),
    ],
)
def test_the_products_take_blocks_of_512_in_widths_of_whole_chunks(
    rig: Rig, tiny_model: Callable[[str], Path], block: int, halved: str | None, lost: set[str]
) -> None:
    model = with_hadamard_block(Gguf.read(tiny_model("ptq1_0") / "target.gguf"), block)
    if halved:
        whole = model.tensors[halved]
        model.tensors[halved] = Tensor((whole.shape[0] // 2, whole.shape[1] * 2), whole.kind, whole.data)
        model.keys["prism.hadamard.sign_mode"] = (STRING, "identity")
    plan = rig.json("plan", "--model", model.write(rig.root / "model.gguf"), "--set", "speculation=none")
    assert off(plan) & {"matvec", "gemm", "attention"} == lost


def test_each_alternative_fits_and_is_the_largest_that_does(rig: Rig) -> None:
    def plan(*changes: str) -> Any:
        settings = [f"--set={change}" for change in changes]
        return json.loads(rig.run("plan", "--json", "--profile", "two-slots", "--vram", 13_400, *settings).stdout)

    numeric = [re.match(r"(\w+) = (\d+)", alternative) for alternative in plan()["alternatives"]]
    changes = {found[1]: int(found[2]) for found in numeric if found}
    assert set(changes) == {"device_checkpoints", "slots", "context"}
    for key, value in changes.items():
        assert plan(f"{key}={value}")["fits"]
        assert not plan(f"{key}={value + 1}")["fits"]


def test_launch_refuses_what_cannot_fit_unless_forced(rig: Rig) -> None:
    said = rig.refusal(*rig.files, "--set", "slots=8")
    assert re.search(r"needs \d+ MiB on the card at peak, and 24064 MiB are available\nhint: (.*\n)*.*slots = \d", said)
    with rig.serving("--set", "slots=8", "--force") as server:
        assert "warning: it needs" in server.log


def test_the_host_cache_follows_host_memory_and_shows_in_the_plan(rig: Rig) -> None:
    plan = rig.json("plan", *rig.files)
    states_in_transit = 6 * mib(plan, "device")["recurrent state"]
    cache = mib(plan, "host")["host cache"] - states_in_transit
    assert cache == int(value_of(rig.printed(), "--cache-ram"))
    assert not mib(plan, "host").get("checkpoints")
    assert mib(rig.json("plan", *rig.files, "--set", "cache_ram_mib=-1"), "host")["checkpoints"] > 0
    assert cache <= max(256, plan["available"]["host_bytes"] / MIB / 3)


@pytest.mark.parametrize("command", ["inspect", "plan", "launch"])
def test_the_27b_is_read_quickly_and_in_little_memory(rig: Rig, command: str) -> None:
    arguments = {"inspect": [rig.target], "plan": rig.files, "launch": ["--print", *rig.files]}[command]
    rig.printed()
    # A child of this large process would inherit its peak, so a small one does the measuring.
    measure = (
        "import os, sys; r = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0); print(r[1], *r[2][:3])"
    )
    output = subprocess.check_output([sys.executable, "-c", measure, *rig.command(command, *arguments)], env=rig.env)
    status, user, system, kibibytes = map(float, output.splitlines()[-1].split())
    assert (status, user + system < 0.3, kibibytes < 100_000) == (0, True, True), output
