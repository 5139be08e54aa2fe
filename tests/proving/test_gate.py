"""Choosing, blaming, promoting and rolling back, on builds that only pretend."""

import random
import time
from contextlib import suppress
from pathlib import Path

import pytest
from yard import details, failures, outcomes

from support.sandbox import wait_until


def has_processes(home):
    for variables in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if str(home).encode() in variables.read_bytes():
                return True
    return False


def test_the_fastest_that_passes_is_promoted_and_rollback_returns(yard):
    yard.fake("old", "slow")
    assert "build old is ungated" in yard.launched()
    assert "no build has been promoted" in yard.fails("rollback")
    assert yard.gate()["promoted"] == "old"
    assert "ungated" not in yard.launched()

    yard.fake("superseded")
    yard.fake("fast")
    yard.fake("broken", "wrong:gemm", upstream="prism")
    assert yard.gate("--dry-run", "fa")["winner"] == "fast" and yard.active == ("old", "promoted")
    report = yard.gate()
    assert {build["name"]: build["passed"] for build in report["candidates"]} == {
        "broken": False,
        "fast": True,
        "old": True,
    }
    assert outcomes(report["candidates"][2])["speed"] == "pass"
    assert yard.active == ("fast", "promoted")

    yard.ok("prune", "--keep", 0)
    assert yard.json("rollback")["id"] == "old" and yard.active == ("old", "promoted")
    assert "no build that was promoted before old" in yard.fails("rollback")


def test_a_failed_build_gives_way_to_an_ungated_one_and_is_never_promoted(yard):
    yard.fake("bad", "wrong:gemm")
    assert yard.gate(status=1)["promoted"] is None
    assert yard.active == ("bad", "failed") and "build bad failed the gate: divergence" in yard.launched()
    yard.fake("other")
    (yard.home / "builds/bad/manifest.json").touch()
    assert yard.active == ("other", "newest")


@pytest.mark.parametrize(
    ("fault", "check", "feature"),
    [
        ("wrong-decoding:matvec", "divergence, decoding", "matvec"),
        ("wrong-decoding:matvec older", "divergence, decoding", "matvec"),
        ("nan:gemm", "divergence, prompt", "gemm"),
        ("bad-drafts:draft-chain", "speculation on against off", "draft-chain"),
        ("stale-restore:state", "restored against cold", "state"),
        ("crash:checkpoints", "runs", "checkpoints"),
    ],
)
def test_the_feature_at_fault_is_named(yard, fault, check, feature):
    yard.fake("build", fault)
    [build] = yard.gate(status=1)["candidates"]
    assert next(iter(failures(build))) == check and build["blame"] == {"cause": "feature", "feature": feature}
    assert check != "runs" or "illegal memory access" in failures(build)[check]


def test_the_logits_of_an_earlier_run_never_pass_for_a_run_that_wrote_none(yard):
    yard.fake("build", "no-logits:share")
    [build] = yard.gate(status=1)["candidates"]
    assert "failed to decode" in failures(build)["runs"] and build["blame"] == {"cause": "feature", "feature": "share"}


def test_the_stock_fork_is_the_reference_and_the_engine_off_must_match_it(yard):
    yard.fake("stock", upstream="prism", engine=None)
    yard.fake("same", upstream="prism")
    yard.fake("off-by-a-digit", "last-digit", upstream="prism")
    same, off = yard.gate("same", "off")["candidates"]
    assert same["checks"][0] == {"name": "reference", "outcome": "pass", "detail": "stock"}
    assert outcomes(same)["engine off"] == "pass" and list(failures(off)) == ["engine off"]


def test_divergence_is_excused_only_where_the_reference_is_as_noisy(yard):
    yard.fake("noisy-model", "noisy")
    yard.fake("noisy-engine", "noisy:gemm")
    assert [build["passed"] for build in yard.gate("noisy-model", "noisy-engine")["candidates"]] == [True, False]


@pytest.mark.parametrize(("shape", "feature"), [("decoding", "attention"), ("prompt", "gemm")])
def test_a_fault_within_the_limits_is_refused_even_in_the_first_shapes(yard, shape, feature):
    [build] = yard.gate(yard.fake("faint", f"faint-{shape}:{feature}"), status=1)["candidates"]
    assert list(failures(build)) == [f"shapes alike, {shape}"]
    assert build["blame"] == {"cause": "feature", "feature": feature}


def test_a_cache_type_may_cost_no_more_than_it_costs_the_reference(yard):
    builds = yard.fake("lossy-model", "lossy-q8"), yard.fake("lossy-engine", "lossy-q8:attention")
    model, engine = yard.gate(*builds, "--set", "cache_type=q8_0")["candidates"]
    assert outcomes(model)["cache type"] == "pass" and list(failures(engine)) == ["cache type"]
    assert engine["blame"] == {"cause": "feature", "feature": "attention"}


def test_drafts_may_tip_a_near_tie_only_without_the_invariant_kernels_and_never_at_once(yard):
    builds = yard.fake("late", "late-tie"), yard.fake("early", "early-tie"), yard.fake("older", "late-tie older")
    late, early, older = yard.gate(*builds)["candidates"]
    assert list(failures(late)) == ["speculation, every token"] and late["blame"] is None
    assert "only 0 of 96" in failures(early)["speculation on against off"]
    assert older["passed"] and outcomes(older)["speculation, every token"] == "skip"

    late, early = yard.gate("late", "early", "--set", "flash_attention=off")["candidates"]
    assert late["passed"] and "without the feature attention" in details(late)["speculation, every token"]
    assert "only 0 of 96" in failures(early)["speculation on against off"]


def test_a_fast_path_that_is_off_fails_unless_the_profile_explains_it(yard):
    sound, lame = yard.gate(yard.fake("sound"), yard.fake("lame", "no-attention"))["candidates"]
    assert outcomes(sound)["fast paths"] == "pass"
    loss = "the fast path attention is off (no flash), so it is slower"
    assert failures(lame) == {"fast paths": f"{loss}. Nothing in the profile explains that"}
    [explained] = yard.gate("sound", "--set", "flash_attention=off")["candidates"]
    assert outcomes(explained)["fast paths"] == "warn" and details(explained)["fast paths"] == loss


def test_blame_does_not_draft_with_a_folded_files_own_block_while_the_engine_is_off(yard):
    yard.ok("synth", "--size", "tiny", "--type", "ptq1_0", "--mtp-inside", "--out", "inside")
    yard.files = ["--model", yard.root / "inside/target.gguf"]
    builds = yard.fake("stale", "stale-restore:state"), yard.fake("astray", "bad-drafts:draft-chain")
    blamed = [build["blame"].get("feature") for build in yard.gate(*builds, status=1)["candidates"]]
    assert blamed == ["state", "draft-chain"]


def test_published_weights_must_know_the_answers(yard):
    model = yard.root / "Ternary-Bonsai-2-27B-PTQ1_0.gguf"
    model.write_bytes(yard.files[1].read_bytes().replace(b"synthetic", b"published", 1))
    yard.files[1] = model
    builds = yard.fake("knowing"), yard.fake("ignorant", "ignorant"), yard.fake("off", "off-key:state")
    knowing, ignorant, off_key = yard.gate(*builds)["candidates"]
    assert (
        "the published one has -0.41" in failures(off_key)["known answers"] and off_key["blame"]["feature"] == "state"
    )
    assert outcomes(knowing)["known answers"] == outcomes(knowing)["actions, plain"] == "pass"
    assert "capital of France" in failures(ignorant)["known answers"]


def test_a_fault_of_the_profile_is_no_verdict_on_a_build(yard):
    assert "there is no build yet" in yard.fails("gate", *yard.files)
    yard.fake("build-1")
    yard.fake("build-2")
    assert "does not exist" in yard.fails("gate", "--model", "absent.gguf")
    assert "raise `context`" in yard.fails("gate", *yard.files, "--set", "context=512")
    assert "build-2, build-1" in yard.fails("gate", "build-")
    assert "gate --url" in yard.fails("gate", "--server", "/bin/true")
    assert yard.active == ("build-2", "newest")


def test_killed_at_any_point_it_leaves_a_proven_build_and_no_server(yard):
    yard.gate(yard.fake("old", "slow"))
    started = time.monotonic()
    yard.gate("--dry-run", yard.fake("bad", "bad-drafts"), yard.fake("new"))
    whole, moments = time.monotonic() - started, random.Random(7)
    for fifth in range(5):
        gate = yard.start("gate", "bad", "new", "--turns", 2, "--runs", 1, *yard.files)
        time.sleep(whole * (fifth + moments.random()) / 5)
        gate.kill()
        gate.communicate()
        wait_until(lambda: not has_processes(yard.home), seconds=10)
        assert yard.active in [("old", "promoted"), ("new", "promoted")]
    assert "Ready at" in yard.launched()
    assert yard.gate("new")["promoted"] == "new" and yard.json("rollback")["id"] == "old"
