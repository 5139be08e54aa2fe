"""The gate and the benchmark on the real engine, with two layers of the tiny model."""

import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from yard import Yard, adapter, details, failures, outcomes

from support.gguf_file import Gguf
from support.slim_model import slim

SMALL = ["--size", 1024, "--set", "context=2048"]
PAST_1024 = ["--size", 1280, "--set", "context=2048"]


@pytest.fixture(scope="module")
def slim_model(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("slim")
    slim(tiny_model("ptq1_0") / "target.gguf", folder / "target.gguf")
    shutil.copy(tiny_model("ptq1_0") / "drafter.gguf", folder)
    return folder


@pytest.fixture
def yard(cli, tmp_path, slim_model):
    return Yard(cli, tmp_path, slim_model)


@pytest.fixture
def real(yard, cpu_build):
    """Adds a build that runs the real programs, after some lines of shell."""
    yard.env["LLAMA_ARG_THREADS"] = "1"
    binaries = shlex.quote(str(Path(cpu_build["server"]).parent))
    return lambda name, lines="": yard.install(name, f'{lines}\nexec {binaries}/"${{0##*/}}" "$@"')


@pytest.fixture
def faulty(yard, real, cpu_build):
    """Adds a build in which a function of planted_faults.cpp stands in for the engine's."""

    def install(fault):
        source, library = Path(__file__).with_name("planted_faults.cpp"), yard.root / "fault.so"
        options = ["-std=c++17", "-shared", "-fPIC", f"-D{fault}", f"-I{cpu_build['source']}"]
        subprocess.run(["g++", *options, source, "-ldl", "-o", library], check=True)
        return real("faulty", f"export LD_PRELOAD={shlex.quote(str(library))}")

    return install


def test_a_good_build_is_promoted_and_says_what_a_synthetic_model_cannot_show(yard, real):
    report = yard.gate(real("good"), *PAST_1024)
    seen = outcomes(report["candidates"][0])
    skipped = {name.split(",")[0] for name, outcome in seen.items() if outcome == "skip"}
    assert skipped == {"engine off", "known answers", "at once against alone", "Chinese text"}
    assert seen["actions, plain"] == seen["actions, streaming"] == "pass"
    assert seen["reference"] == "warn" and "weaker" in report["candidates"][0]["checks"][0]["detail"]
    assert {seen[name] for name in ("divergence, long context", "speculation, every token", "fast paths")} == {"pass"}
    assert yard.active == ("good", "promoted")


@pytest.mark.parametrize("from_width", [1, 17])
def test_a_fault_that_shows_only_past_1024_keys_is_refused(yard, faulty, from_width):
    [build] = yard.gate(faulty(f"PAST_1024_KEYS={from_width}"), *PAST_1024, status=1)["candidates"]
    assert list(failures(build)) == ["shapes alike, prompt"]
    assert build["blame"] == {"cause": "feature", "feature": "attention"}


def test_a_fault_that_shows_only_at_16_columns_is_refused(yard, faulty):
    [build] = yard.gate(faulty("AT_16_COLUMNS"), *SMALL, status=1)["candidates"]
    assert list(failures(build)) == ["shapes alike, 16 columns"]
    assert build["blame"] == {"cause": "feature", "feature": "matvec"}


def test_a_fault_of_all_narrow_steps_is_refused_though_it_stays_within_the_limits(yard, faulty):
    [build] = yard.gate(faulty("SWAPPED_QUERY"), *SMALL, status=1)["candidates"]
    assert list(failures(build)) == ["shapes alike, decoding"]
    assert build["blame"] == {"cause": "feature", "feature": "attention"}


def test_a_sound_build_passes_with_slots_a_quantised_cache_and_an_adapter(yard, real):
    lora = adapter(yard.model / "target.gguf", yard.root / "lora.gguf")
    settings = [f"--set={it}" for it in ("slots=2", "cache_type_k=q8_0", "cache_type_v=q8_0", f"lora={lora}")]
    [build] = yard.gate(real("good"), *SMALL, *settings)["candidates"]
    assert outcomes(build)["divergence, slots"] == "pass" and outcomes(build)["fast paths"] == "pass"
    assert (outcomes(build)["at once against alone"], outcomes(build)["at once, every token"]) == ("pass", "pass")
    assert outcomes(build)["cache type"] == "pass" and "from f16 by a mean KL of 0.000" in details(build)["cache type"]


def test_a_running_engine_passes_with_a_synthetic_model(yard, serve):
    with serve(*yard.files, "--set", "context=2048", "--", "--threads", 1) as server:
        [endpoint] = yard.gate("--url", server.url, "--size", 1024)["candidates"]
    assert endpoint["synthetic"] and outcomes(endpoint)["fast paths"] == "pass"


def test_a_wrong_rotation_is_refused_and_traced_to_its_feature(yard, real):
    model = Gguf.read(yard.model / "target.gguf")
    signs = model.keys["prism.hadamard.sign_values"][1][1]
    signs[::8] = [-sign for sign in signs[::8]]
    twisted = shlex.quote(str(model.write(yard.root / "twisted.gguf")))
    real("twisted", f'case ",$AMBIENT_DISABLE," in *,all,* | *,share,*) ;; *) set -- "$@" -m {twisted} ;; esac')
    [build] = yard.gate(*SMALL, status=1)["candidates"]
    assert "mean KL divergence" in failures(build)["divergence, prompt"]
    assert build["blame"] == {"cause": "feature", "feature": "share"} and yard.active == ("twisted", "failed")


def test_a_drafter_that_is_never_accepted_is_refused(yard, real):
    yard.ok("synth", "--size", "tiny", "--type", "ptq1_0", "--seed", 99, "--out", "other")
    yard.files[3] = yard.root / "other/drafter.gguf"
    [build] = yard.gate(real("good"), *SMALL, status=1)["candidates"]
    assert list(failures(build)) == ["acceptance"] and build["blame"] == {"cause": "not-the-engine"}


def test_bench_reads_a_real_servers_timings(yard, real):
    # At a processor's own costs, the engine drafts only what is sure to be accepted.
    yard.env["AMBIENT_DRAFT_COSTS"] = "1=4,32=8,step=0.25"
    options = ["--runs", 1, "--turns", 0, "--depths", 150, "--set", "slots=2"]
    [build] = yard.report("bench", real("good"), *SMALL, *options)["results"]
    (one, two), beside = build["company"]["at_once"], build["company"]["beside"]
    assert (one["requests"], two["requests"]) == (1, 2) and two["total_tokens_per_second"]["median"] > 0
    assert beside["prompt_tokens"] > 500 and beside["turn_beside_ms"]["median"] > beside["turn_alone_ms"]["median"]
    [depth] = build["depths"]
    assert depth["round_ms"]["median"] > 1000 / depth["decode_tokens_per_second"]["median"]
    assert 0.2 < depth["acceptance"] < 1 and depth["prefill_tokens_per_second"]["median"] > 0


def test_bench_times_turns_beside_long_work(yard, real):
    [build] = yard.report("bench", real("good"), *SMALL, "--runs", 0, "--turns", 5)["results"]
    alone, reply, prompt = build["interruptions"]
    assert reply["beside"] == "a reply of 128 tokens" and prompt["beside"].startswith("a cold prompt of ")
    # Work of this size is too short to be parked, so the turn waits.
    assert alone["turns"] == 10 and prompt["turn_ms"]["max"] > alone["turn_ms"]["median"]
