"""`plan` against the report of the real engine, which is the truth."""

import json
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

import check_plan
import pytest

from support.adapters import write_adapter
from support.gguf_file import Gguf
from support.other_models import as_mixture, projector, with_hadamard_block

EIGHT_BIT = "--set cache_type_k=q8_0 --set cache_type_v=q8_0"
# The arguments, AMBIENT_DISABLE, and a feature with the state that the case is there for.
CASES = [
    ("", "", "draft-hand-over on"),
    ("--set speculation=none", "", "draft-graph unused"),
    (EIGHT_BIT, "", "attention on"),
    ("--set cache_type_v=q8_0", "", "attention on"),
    ("--set cache_type_k=q4_0 --set cache_type_v=q8_0 --set checkpoints=9", "gemm", "bundles off"),
    ("--set cache_type_k=q5_0 --set cache_type_v=q8_0", "", "bundles off"),
    ("--model {blocks_of_512} --set speculation=none", "", "matvec on"),
    ("--model {blocks_of_256} --set speculation=none", "", "matvec off"),
    ("--set flash_attention=off", "", "mask off"),
    ("--set lora={feed_forward_lora}", "", "matvec on"),
    ("-- --lora {attention_lora}", "", "bundles on"),
    ("--set draft_min_probability=0.5", "", "draft-chain off"),
    ("--set slots=3 --set ubatch=32 --set draft_vocabulary=512", "", "draft-vocabulary on"),
    ("--set slots=2 --set context=384 -- --kv-unified", "", "mask off"),
    ("--set draft_copy=0 --set gpu_layers=2 -- --no-kv-offload", "", "draft-copy unused"),
    ("--set cache_ram_mib=0", "", "parking off"),
    ("--set draft_max=32", "", "draft-hand-over off"),
    ("--set mmproj={projector}", "", "tokenise on"),
    ("--model {plain}/target.gguf --drafter {plain}/drafter.gguf", "", "gemm off"),
    ("--model {mixture} --set speculation=none", "", "state unused"),
    ("--model {inside} --set draft_vocabulary=3072", "sampling", "draft-vocabulary on"),
    ("--model {inside}", "draft-graph", "draft-chain unused"),
    ("--set lora={embedding_lora}", "api", "draft-hand-over off"),
    ("-- --rope-scaling yarn --rope-scale 2", "", "bundles off"),
    ("--model {inside} --set draft_vocabulary=3072", "draft-head", "draft-vocabulary off"),
    ("", "all", "sampling off"),
    ("--set draft_vocabulary=512", "state,rooms", "draft-head off"),
    ("--set draft_vocabulary=512", "matvec,embedding,draft-layer", "draft-fetch off"),
    ("--set speculation=none", "matvec,gemm,checkpoints", "gemm off"),
    ("", "fuse-gate,draft-chain", "attention off"),
    ("--set draft_vocabulary=512", "draft-graph,share", "draft-vocabulary off"),
]


@pytest.fixture(scope="module")
def files(
    tiny_model: Callable[[str], Path], output_of: Callable[..., str], tmp_path_factory: pytest.TempPathFactory
) -> dict[str, Path]:
    root, target = tmp_path_factory.mktemp("forecast"), tiny_model("ptq1_0") / "target.gguf"
    output_of("synth", "--size", "tiny", "--type", "pq2_0", "--mtp-inside", "--out", root)
    return {
        "inside": root / "target.gguf",
        "plain": tiny_model("q2_0"),
        "mixture": as_mixture(tiny_model("q2_0") / "target.gguf", root / "mixture.gguf"),
        "blocks_of_512": with_hadamard_block(Gguf.read(target), 512).write(root / "512.gguf"),
        "blocks_of_256": with_hadamard_block(Gguf.read(target), 256).write(root / "256.gguf"),
        "projector": projector(root / "mmproj.gguf", Gguf.read(target).keys["qwen35.embedding_length"][1]),
        "feed_forward_lora": write_adapter(Gguf.read(target), root / "feed-forward.gguf", {"blk.0.ffn_up": 4}),
        "embedding_lora": write_adapter(Gguf.read(target), root / "embedding.gguf", {"token_embd": 4}),
        "attention_lora": write_adapter(Gguf.read(target), root / "attention.gguf", {"blk.3.attn_output": 4}),
    }


@pytest.mark.parametrize(("arguments", "disabled", "expected"), CASES)
def test_the_plan_predicts_the_report(
    cli: Path,
    cpu_build: dict[str, Any],
    lasting_env: dict[str, str],
    serve: Callable[..., Any],
    files: dict[str, Path],
    arguments: str,
    disabled: str,
    expected: str,
) -> None:
    words = [word.format(**files) for word in arguments.split()]
    selection = ["--profile", "demo", "--set", "context=1024", *words, *["--"] * ("--" not in words), "--threads", "1"]
    env = {"AMBIENT_DISABLE": disabled}
    command = [cli, "plan", "--json", "--server", cpu_build["server"], *selection]
    plan = json.loads(subprocess.check_output(command, env=lasting_env | env))
    with serve(*selection, env=env) as server:
        report, log = server.get("/ambient"), server.log
    states = {feature["name"]: feature["state"] for feature in report["features"]}
    name, state = expected.split()
    assert (states[name], check_plan.differences(plan, report)) == (state, [])
    assert ("warning: the fast path" in log) == ("off" in states.values())


def test_the_comparison_finds_a_wrong_state_and_a_wrong_size() -> None:
    def differences(state: str = "on", device_bytes: int = 7, host_bytes: int = 0, name: str = "KV") -> list[str]:
        items = [{"name": "KV", "loaded_bytes": 7, "peak_bytes": 7}]
        plan = {"features": [{"name": "mask", "state": "on"}], "device": items, "host": []}
        memory = [{"name": name, "device_bytes": device_bytes, "host_bytes": host_bytes}]
        return check_plan.differences(plan, {"features": [{"name": "mask", "state": state}], "memory": memory})

    assert differences() == []
    assert len(differences(state="off")) == len(differences(device_bytes=8)) == 1
    assert len(differences(device_bytes=0, host_bytes=7)) == 1
    assert len(differences(name="checkpoint pool")) == 2
