"""`bench` and `tune`, on builds whose speeds are known."""

import json
import os
import re
import tomllib
from pathlib import Path

import pytest

from support.nvidia import install_driver, set_clocks
from support.sandbox import write


def test_a_pair_is_interleaved_and_each_gets_its_own_model_and_libraries(yard, tiny_model):
    yard.fake("ours")
    yard.fake("stock", "slow", engine=None)
    server = yard.home / "builds/stock/bin/llama-server"
    write(server, server.read_text().replace("\n", '\necho "$LD_LIBRARY_PATH" > libraries\n', 1))
    assert "stock mainline lacks" in yard.fails("bench", *yard.files, "--against", "stock")

    plain = tiny_model("q2_0")
    baseline = [
        "--against",
        server,
        "--against-model",
        plain / "target.gguf",
        "--against-drafter",
        plain / "drafter.gguf",
    ]
    result = yard.ok("bench", *yard.files, *baseline, "--depths", "300,900", "--runs", 2, "--out", "out")
    assert re.findall(r"Run . of 2: (\w+)", result.stderr) == ["stock", "ours", "ours", "stock"]
    assert (yard.root / "libraries").read_text() == f"{server.parent}\n"
    ours, stock = json.loads((yard.root / "out/bench.json").read_text())["results"]
    assert "PTQ1_0" in ours["model"] and "Q2_0" in stock["model"] and ours["synthetic"]
    assert [depth["prompt_tokens"] for depth in ours["depths"]] == pytest.approx([300, 900], abs=60)
    assert re.search(rf"{ours['depths'][1]['prompt_tokens']} tokens +2\.00 +2\.00 +1\.00", result.stdout)
    assert ours["depths"][0]["decode_tokens_per_second"]["median"] == pytest.approx(1000 / 12)
    assert ours["calls"]["round_ms"] == pytest.approx(12 * 15 / 7)
    assert (yard.root / "out/bench.html").read_text().count("<svg") == 7


def test_the_page_leads_with_the_result_and_has_one_set_of_depths(yard):
    yard.fake("build")
    yard.ok("bench", *yard.files, "--size", 1024, "--runs", 1, "--turns", 1, "--out", "out")
    [build] = json.loads((yard.root / "out/bench.json").read_text())["results"]
    lengths, page = [depth["prompt_tokens"] for depth in build["depths"]], (yard.root / "out/bench.html").read_text()
    assert re.search(r"<p>(.*?)</p>", page)[1].startswith(f"Decodes 83.3 tokens/s after {lengths[len(lengths) // 2]} ")
    for part in (r"<table.*?</table>", r"<svg.*?</svg>"):
        assert list(map(int, re.findall(r">(\d+) tokens", re.search(part, page, re.S)[0]))) == lengths


@pytest.mark.parametrize("way", ["default", "key", "argument", "variable", "profile"])
def test_a_measuring_server_never_gets_the_users_cache_folder(yard, way):
    yard.fake("build")
    server, theirs = yard.home / "builds/build/bin/llama-server", yard.root / "theirs"
    write(server, server.read_text().replace("\n", '\necho "$* $LLAMA_ARG_PREFIX_CACHE_DIR" >> started\n', 1))
    write(yard.root / "own.toml", f'args = ["--prefix-cache-dir", "{theirs}"]\n')
    if way == "variable":
        yard.env["LLAMA_ARG_PREFIX_CACHE_DIR"] = str(theirs)
    arguments = {
        "key": ["--set", f"cache_dir={theirs}"],
        "argument": ["--", "--prefix-cache-dir", theirs],
        "profile": ["--profile", "own.toml"],
    }
    yard.report("bench", "--size", 1024, "--runs", 0, "--turns", 5, *arguments.get(way, []))
    starts = [line for line in (yard.root / "started").read_text().splitlines() if "--port" in line]
    [folder] = {folder for line in starts for folder in re.findall(r"--prefix-cache-dir (\S+)", line)}
    assert not any(str(theirs) in line for line in starts)
    assert not Path(folder).is_relative_to(yard.home) and not Path(folder).exists()


def test_a_soak_reads_the_card_and_the_host(yard):
    install_driver(yard)
    yard.fake("build", backend="cuda")
    report = yard.report("bench", "--set", "slots=2", "--runs", 0, "--soak", 16, "--peak")
    [build] = report["results"]
    assert (report["size"], report["rooms"], build["device"]) == (32768, 2, "Fake RTX")
    stages = ["loading", "the replay", *(f"{turn} soak turns" for turn in range(2, 17, 2)), "filling every slot"]
    assert [reading["after"] for reading in build["memory"]] == stages
    assert all(reading["device_mib"] == 0 < reading["host_mib"] for reading in build["memory"])
    assert "leaves no room" in yard.fails("bench", *yard.files, "--depths", 40_000)


def test_bench_reports_the_cards_clock_and_link_and_judges_them_only_under_load(yard):
    def bench(**card):
        set_clocks(yard, **card)
        printed = yard.ok("bench", *yard.files, "--size", 1024, "--runs", 1, "--turns", 0, "--out", "out").stdout
        return printed, json.loads((yard.root / "out/bench.json").read_text())

    install_driver(yard)
    yard.fake("build", backend="cuda")
    printed, report = bench(busy=95, mhz=10_251, lanes=4)
    assert report["clocks"]["memory_mhz"] == {"current": 10_251, "max": 10_501} and len(report["findings"]) == 2
    for text in (printed, (yard.root / "out/bench.html").read_text()):
        assert "card: memory at 10251 of 10501 MHz, PCIe generation 4 of 4, 4 of 16 lanes (under load)" in text
        assert "0x166c5e" in text and "x16 slot" in text

    printed, report = bench(busy=0, mhz=405, generation=1)
    assert "not judged" in printed and "warning" not in printed and report["findings"] == []
    printed, report = bench(busy=None, mhz=None, generation=None, lanes=None)
    assert "card:" not in printed and report["clocks"] is None


def test_an_endpoint_without_timings_is_timed_by_the_clock(yard):
    with yard.endpoint("foreign") as url:
        [endpoint] = yard.report("bench", "--url", url, "--runs", 1, "--turns", 0, "--depths", 500)["results"]
    [depth] = endpoint["depths"]
    assert 0 < depth["decode_tokens_per_second"]["median"] < 2000 and depth["round_ms"] is None
    assert endpoint["memory"] == endpoint["events"] == []


def test_tune_stores_the_best_and_the_users_flags_still_win(yard):
    def value_of(flag, *args):
        command = yard.json("launch", "--print", "--profile", "tuned", *args)
        return command[command.index(flag) + 1]

    yard.fake("build")
    report = yard.report("tune", "--runs", 1, "--set", "api_key=sesame", "--", "--threads", 3)
    assert report["winner"] == {"draft_max": "4", "ubatch": "1024"}
    swept = {trial["change"].split(" = ")[0] for trial in report["trials"][1:]}
    assert swept == {"cache_type", "draft_max", "draft_vocabulary", "draft_window", "ubatch"}
    assert all(trial["pace"]["decoding"]["acceptance"] == 0.5 for trial in report["trials"])
    assert all([it["language"] for it in trial["prose"]] == ["Chinese", "English"] for trial in report["trials"])
    flags = ["--spec-draft-n-max", "--ubatch-size", "--threads", "--spec-draft-copy", "--model"]
    assert list(map(value_of, flags)) == ["4", "1024", "3", "27", str(yard.files[1])]
    assert value_of("--spec-draft-n-max", "--set", "draft_max=2") == "2"
    assert (yard.home / "profiles/tuned.toml").stat().st_mode & 0o077 == 0

    sweeps = ["--sweep", "draft_max=4", "--sweep", "context=4096,16000000"]
    report = yard.report("tune", "--runs", 1, *sweeps, "--set", "draft_max=2")
    assert [trial["change"] for trial in report["trials"]] == ["as it is", "context = 4096", "context = 16000000"]
    assert "does not fit" in report["trials"][2]["obstacle"] and value_of("--spec-draft-n-max") == "2"
    assert "draft_max = 4" in (yard.home / "profiles/tuned.toml.old").read_text()


def test_tune_leaves_the_length_of_drafts_to_an_engine_that_measures_its_costs(yard):
    yard.fake("build", "plans-drafts")
    settled = ["cache_type_k=f16", "draft_vocabulary=0", "draft_window=0"]
    report = yard.report("tune", "--runs", 1, *(f"--set={it}" for it in settled))
    assert {trial["change"].split(" = ")[0] for trial in report["trials"][1:]} == {"ubatch"}


@pytest.mark.parametrize("is_quicker", [False, True])
def test_tune_weighs_a_fetched_dflash_drafter_against_mtp(yard, output_of, is_quicker):
    output_of("synth", "--size", "tiny", "--drafter", "dflash2", "--headers-only", "--out", yard.root / "dflash")
    drafter = yard.root / "dflash/drafter.gguf"
    # What `fetch-weights` would leave behind.
    pinned = tomllib.loads((Path(__file__).parents[2] / "launch/dflash.toml").read_text())["weights"]["drafter"]
    os.truncate(drafter, pinned["size"])
    os.utime(drafter, (1, 1))
    note = {"format": 1, "path": str(drafter), "size": pinned["size"]}
    note["modified"] = {"secs_since_epoch": 1, "nanos_since_epoch": 0}
    write(yard.home / f"weights/verified/{pinned['sha256']}.json", json.dumps(note))

    yard.fake("build", *["quick-dflash"] * is_quicker)
    write(yard.root / "mine.toml", f'model = "{yard.files[1]}"\ndrafter = "{yard.files[3]}"')
    settled = ["cache_type_k=f16", "draft_vocabulary=0", "ubatch=512"]
    report = yard.json("tune", "--profile", "mine.toml", "--runs", 1, *(f"--set={it}" for it in settled))
    assert report["trials"][-1]["change"] == f"drafter = {drafter}"
    assert [it["language"] for it in report["trials"][-1]["prose"]] == ["Chinese", "English"]
    dflash = {"drafter": str(drafter), "speculation": "auto", "draft_max": "7"}
    assert report["winner"] == (dflash if is_quicker else {"draft_max": "4"})
    assert ("draft-dflash" in yard.json("launch", "--print", "--profile", "tuned")) == is_quicker


@pytest.mark.parametrize(
    ("flag", "value", "said"), [("--name", "../x", "only letters"), ("--sweep", "ubatch=big", "whole number")]
)
def test_tune_refuses_a_bad_name_or_value(yard, flag, value, said):
    result = yard.run("tune", flag, value)
    assert result.returncode == 2 and said in result.stderr


def test_figures_are_labelled_when_launches_are_padded_to_an_rtx_cards_occupancy(yard):
    yard.fake("padded", "padded")
    yard.fake("plain")
    results = yard.report("bench", "padded", "--against", "plain", "--runs", 1, "--turns", 0)["results"]
    assert [result["device"] for result in results] == ["the CPU at an RTX card's occupancy", "the CPU"]
