"""What the gate covers, and what `launch` says of the rest, on builds that only pretend."""

import json

import pytest
from yard import adapter, details, failures, outcomes

from support.sandbox import write

FULL = ["--size", 4096]
QUANTISED = ["--set", "cache_type_k=q8_0", "--set", "cache_type_v=q8_0"]


def ungated(yard, *args, **variables):
    """What `launch` says was not gated."""
    return yard.launched(*args, **variables).partition("was not gated with ")[2].partition(";")[0]


@pytest.mark.parametrize(
    ("fault", "needs", "check"),
    [
        ("wrong-8", [], "8 columns"),
        ("wrong-24", [], "24 columns"),
        ("wrong-32", [], "32 columns"),
        ("wrong-split", [], "short batches"),
        ("wrong-deep", FULL, "long context"),
        ("wrong-slots", ["--set", "slots=2"], "slots"),
        ("wrong-q8", QUANTISED, "prompt"),
    ],
)
def test_a_fault_in_one_shape_is_found_where_the_profile_has_that_shape(yard, fault, needs, check):
    yard.fake("build", f"{fault}:state")
    assert not needs or yard.gate()["passed"]
    assert list(failures(yard.gate(*needs, status=1)["candidates"][0])) == [f"divergence, {check}"]


def test_every_run_for_logits_gets_the_profiles_flags_and_those_that_the_fork_needs(yard):
    lora = adapter(yard.model / "target.gguf", yard.root / "my, lora.gguf")
    yard.env["FAKE_COMMANDS"] = str(yard.root / "commands")
    settings = [f"--set=lora={lora}", "--set=lora_scale=0.5", *QUANTISED, "--", "--kv-unified", "--threads", 1]
    yard.gate(yard.fake("build"), *settings)
    commands = ["|".join(json.loads(line)) for line in (yard.root / "commands").read_text().splitlines()]
    flags = [f'--lora-scaled|"{lora}:0.5"', "--cache-type-v|q8_0", "--flash-attn|on", "--kv-unified"]
    # The build and the reference each run once with f16, to show what the cache's type costs.
    assert (len(commands), sum("-ctv|f16" in command for command in commands)) == (15, 2)
    assert all(flag in command for command in commands for flag in [*flags, "--fit|off", "--no-repack"])


def test_a_size_that_cuts_the_coverage_is_said_and_a_small_context_is_no_cut(yard):
    [build] = yard.gate(yard.fake("build"), "--size", 2048)["candidates"]
    assert details(build)["coverage"] == "contexts of over 2048 tokens are not compared; --size 3328 covers them"
    assert ungated(yard) == "contexts of over 2048 tokens" and ungated(yard, "--set", "context=2048") == ""
    assert outcomes(yard.gate("--set", "context=2048")["candidates"][0])["coverage"] == "pass"


def test_launch_says_what_no_gate_has_covered(yard):
    yard.fake("build")
    yard.env["AMBIENT_DISABLE"] = "attention"
    yard.gate(*FULL)
    assert ungated(yard) == ""
    del yard.env["AMBIENT_DISABLE"]
    assert ungated(yard) == "the feature attention on"

    yard.gate(*FULL)
    assert ungated(yard) == ungated(yard, AMBIENT_DISABLE="attention") == ""
    assert ungated(yard, "--set", "speculation=none", "--set", "ubatch=256") == ""
    lora = adapter(yard.model / "target.gguf", yard.root / "lora.gguf")
    said = ungated(yard, *QUANTISED, f"--set=lora={lora}", "--set=slots=2", "--set=ubatch=1024")
    assert said == f"cache_type_k = q8_0, cache_type_v = q8_0, lora = {lora}:1, slots = 2, steps of over 512 tokens"


def test_other_weights_are_not_covered_and_a_failure_withdraws_earlier_passes(yard, tiny_model):
    yard.gate(yard.fake("build", "wrong-slots:state"), *FULL)
    first, yard.files[1] = yard.files[1], tiny_model("pq2_0") / "target.gguf"
    assert ungated(yard).startswith("model = target.gguf (")
    yard.gate("--set", "slots=2", status=1)
    yard.gate(*FULL)
    assert ungated(yard) == ""
    yard.files[1] = first
    assert ungated(yard).startswith("model = target.gguf (")


def test_a_verdict_that_records_no_coverage_still_opens(yard):
    yard.gate(yard.fake("build"))
    conditions = json.loads((yard.home / "builds/build/gate.json").read_text())["conditions"]
    verdict = {"format": 1, "passed": True, "summary": "", "conditions": conditions, "turn_ms": 1.0}
    write(yard.home / "builds/build/gate.json", json.dumps(verdict))
    assert "was not gated with any profile on record" in yard.launched()
    assert "took 1.00 at the last gate" in details(yard.gate()["candidates"][0])["speed"]
