"""The planner of drafts on real text, with the real vocabulary and a stand-in for the MTP head."""

import difflib
import json
import subprocess
from pathlib import Path

import pytest
from count_passes import COSTS, Workload, tokeniser
from workload import LAST_COMMIT, ROOT


@pytest.fixture(scope="module")
def vocabulary(output_of, real_ranks, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocabulary")
    output_of("synth", "--size", "tiny", "--headers-only", "--vocabulary", real_ranks, "--out", folder)
    return folder / "target.gguf"


@pytest.fixture(scope="module")
def replay(program, vocabulary):
    if subprocess.run(["git", "-C", ROOT, "cat-file", "-e", f"{LAST_COMMIT}~100"], capture_output=True).returncode:
        pytest.skip("the agent's edits come from this repository's history, which this checkout lacks")
    workload, binary = Workload("tuning"), program(ROOT / "bench/drafting/replay.cpp", "-O2")
    return lambda card, longest=31: workload.replay(binary, vocabulary, COSTS[card], longest, seeds=4)


def share_of_passes(means):
    return means["passes"] / means["plain passes"]


@pytest.mark.parametrize("card", COSTS)
def test_real_text_needs_fewer_passes_than_by_the_plain_rule(replay, card):
    means = replay(card)
    assert share_of_passes(means["decisions"]) <= 0.6 and share_of_passes(means["edits"]) <= 0.7
    assert share_of_passes(means["prose"]) <= 1 and means["prose"]["ms"] <= 1.01 * means["prose"]["plain ms"]


def test_short_drafts_would_fail_that(replay):
    assert share_of_passes(replay("h200", longest=7)["decisions"]) > 0.65


def test_a_4090_gets_wider_rounds_than_an_h200(replay):
    of_4090, of_h200 = replay("4090"), replay("h200")
    for kind in ("decisions", "edits", "prose"):
        assert (
            of_4090[kind]["columns"] / of_4090[kind]["passes"]
            > 1.1 * of_h200[kind]["columns"] / of_h200[kind]["passes"]
        )


@pytest.mark.parametrize("form", ["{:6}\t", "{}\t", "{:6}→", "{}: ", "{:05}| "])
def test_a_numbered_file_is_rewritten_into_nearly_the_tokens_that_quote_it(program, vocabulary, form):
    encoding = tokeniser()
    files = [Path(__file__), ROOT / "src/base/files.rs", ROOT / "patches/engine/ambient/draft/planner.cpp"]
    texts = ["Here:\n" + path.read_text() for path in files]
    numbered = [
        "Here:\n" + "".join(form.format(number) + line for number, line in enumerate(text.splitlines(True)[1:], 1))
        for text in texts
    ]
    given = "".join(f"{text}\0" for text in [*numbered, "No number,\nand 12: none.\n"]).encode()
    output = subprocess.run([program("programs/rewrite.cpp"), vocabulary], input=given, capture_output=True, check=True)
    rewritten = [list(map(int, line.split())) for line in output.stdout.splitlines()]
    assert rewritten[-2:] == [[], []]
    quotes = [quote for text in texts for quote in (text, json.dumps(text, ensure_ascii=False)[1:-1])]
    for quote, tokens in zip(quotes, rewritten, strict=False):
        assert encoding.decode(tokens) == quote
        assert difflib.SequenceMatcher(None, encoding.encode_ordinary(quote), tokens, autojunk=False).ratio() > 0.98


def test_the_index_the_planner_and_the_costs_keep_their_properties(program, target):
    result = subprocess.run([program("programs/drafts_property.cpp", "-O1"), target], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
