"""Speculation changes no text, and the engine's drafter drafts what upstream's does."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from support.gguf_file import Gguf, Tensor
from support.room import Room
from support.sandbox import free_port, wait_until
from support.server import Server

CHAT = "/v1/chat/completions"
# A chain sums in another order than single steps, so the processor's rounding settles a draft this close to even.
TIED_PROBABILITY = 0.502


def speakers():
    return [Room(seed, instruction_words=20, history_lines=2, line_words=4) for seed in (1, 2)]


def talk(server, speaker, **fields):
    reply = server.post(CHAT, speaker.request(temperature=0, max_tokens=40) | fields)
    timings = reply["timings"]
    return reply["choices"][0]["message"]["content"], timings.get("draft_n", 0), timings.get("draft_n_accepted", 0)


def rounds_of(server):
    """For each round of the last request: its outcome, and whether a single step had to choose between equals."""
    request = server.log.rpartition("new prompt,")[2]
    pieces = re.split(r"add accepted tokens: (.*)", request)
    likeliest = [re.findall(r"draft candidate +0,.*?\( *([\d.]+)\)", piece) for piece in pieces[:-1:2]]
    ties = [any(float(probability) < TIED_PROBABILITY for probability in steps) for steps in likeliest]
    return list(zip(pieces[1::2], ties, strict=True))


def assert_same_rounds(chained, stepped):
    for number, ((ours, _), (theirs, is_tied)) in enumerate(zip(chained, stepped, strict=False)):
        if ours != theirs:
            assert is_tied and number >= len(stepped) / 2, f"round {number}: {ours} against {theirs}"
            return
    assert len(chained) == len(stepped) >= 10


@pytest.fixture(scope="module")
def plain_texts(engine_server):
    with engine_server(speculation="none", drafter=False) as server:
        return [talk(server, speaker, cache_prompt=False)[0] for speaker in speakers()]


@pytest.fixture(scope="module")
def handed_over(engine_server):
    with engine_server() as server:
        before = server.metrics()["draft_hand_overs_total"]
        result = talk(server, speakers()[0])
        assert server.metrics()["draft_hand_overs_total"] - before > result[1] / 6, "most rounds"
    return result


@pytest.mark.parametrize("length", [1, 2, 3])
def test_a_chain_drafts_like_single_steps_and_changes_no_text(engine_server, plain_texts, length):
    rounds = []
    for disable in ("draft-head,draft-length,verify", "draft-graph,verify"):  # upstream's loop logs each round
        with engine_server(disable, draft_max=length, verbosity=5) as server:
            text, drafted, accepted = talk(server, speakers()[1])
        assert text == plain_texts[1] and 0 < accepted < drafted
        rounds.append(rounds_of(server))
    assert_same_rounds(*rounds)


@pytest.mark.parametrize("disable", ["", "draft-chain"])
def test_two_slots_at_once(engine_server, plain_texts, disable):
    with engine_server(disable, slots=2) as server, ThreadPoolExecutor(2) as threads:
        results = list(threads.map(lambda speaker: talk(server, speaker, cache_prompt=False), speakers()))
    assert [text for text, _, _ in results] == plain_texts and all(accepted for _, _, accepted in results)


@pytest.mark.parametrize("disable", ["draft-hand-over", "draft-fetch", "mask,uploads,captures", "embedding"])
def test_drafts_are_the_same_on_every_way_to_the_model(engine_server, plain_texts, handed_over, disable):
    with engine_server(disable) as server:
        before = server.metrics()["draft_hand_overs_total"]
        assert talk(server, speakers()[0]) == handed_over
        assert (server.metrics()["draft_hand_overs_total"] > before) == (disable == "mask,uploads,captures")
    assert handed_over[0] == plain_texts[0]


def test_a_slot_keeps_the_ids_of_drafts_that_were_handed_over(engine_server):
    request = {"prompt": [300, 301, 302], "n_predict": 30, "temperature": 0, "return_tokens": True}
    with engine_server() as server:
        whole = server.post("/completion", request)["tokens"]
        for count in range(9, 13):  # the limit cuts the last round's drafts short
            assert server.post("/completion", request | {"n_predict": count})["tokens"] == whole[:count]
            rest = server.post("/completion", request | {"prompt": request["prompt"] + whole[:count], "n_predict": 8})
            assert rest["tokens"] == whole[count : count + 8] and rest["timings"]["prompt_n"] == 1


def test_a_prompt_of_several_batches_is_drafted_from_as_well(engine_server, handed_over):
    with engine_server(batch=96, ubatch=32) as server:
        assert talk(server, speakers()[0])[2] > handed_over[2] / 2


def test_a_server_whose_drafter_could_not_be_set_up_answers_without_drafts(cpu_build, target, plain_texts, tmp_path):
    stranger = Gguf.read(target.with_name("drafter.gguf"))
    stranger.keys["tokenizer.ggml.tokens"][1][1][-1] = "<|not the model's|>"
    port, files = free_port(), ["-m", target, "--spec-draft-model", stranger.write(tmp_path / "stranger.gguf")]
    options = f"--port {port} -c 1024 -t 1 -np 1 -fa on --reasoning off --spec-type draft-simple,draft-mtp".split()
    with (
        (tmp_path / "log").open("wb") as log,
        subprocess.Popen([cpu_build["server"], *files, *options], stderr=log) as process,
    ):
        try:
            server = Server(f"http://127.0.0.1:{port}", process, tmp_path / "log")
            wait_until(lambda: "listening on" in server.log)
            assert "failed to initialize speculative" in server.log
            assert talk(server, speakers()[0]) == (plain_texts[0], 0, 0)
        finally:
            process.terminate()


def test_text_and_acceptance_after_a_restore_are_those_of_a_cold_run(engine_server):
    """Only narrow runs promise the same bits however a prompt is cut."""
    with engine_server("draft-length", ubatch=16, batch=64) as server:
        speaker = speakers()[0]
        talk(server, speaker)
        speaker.speak()
        assert talk(server, speaker) == talk(server, speaker, cache_prompt=False)


@pytest.mark.parametrize("settings", [{"cache_type_k": "q8_0", "cache_type_v": "q8_0"}, {"flash_attention": "off"}])
def test_other_caches_draft_too(engine_server, settings):
    with engine_server(**settings) as server:
        _, drafted, accepted = talk(server, speakers()[0])
    assert accepted > drafted / 4


def test_an_mtp_head_inside_a_rotated_target(engine_server, output_of, plain_texts, tmp_path):
    output_of("synth", "--size", "tiny", "--type", "pq2_0", "--mtp-inside", "--out", tmp_path)
    with engine_server(model=tmp_path / "target.gguf", drafter=False) as server:
        text, drafted, accepted = talk(server, speakers()[0])
    assert text == plain_texts[0] and accepted > drafted / 4

    without_graph = partial(engine_server, "draft-graph", model=tmp_path / "target.gguf", drafter=False)
    with without_graph() as server:
        assert talk(server, speakers()[0]) == (plain_texts[0], 0, 0)
        assert "it serves without drafts" in server.log
    with pytest.raises(AssertionError, match="cannot draft with the MTP block inside"):
        without_graph(speculation="draft-mtp").__enter__()


def test_a_plain_draft_model_still_drafts(engine_server, plain_texts, tiny_model):
    twin = tiny_model("pq2_0") / "target.gguf"
    with engine_server("", "--spec-draft-model", twin, speculation="draft-simple") as server:
        text, _, accepted = talk(server, speakers()[0])
    assert text == plain_texts[0] and accepted > 0


def test_the_targets_head_stands_in_for_the_drafters(engine_server, plain_texts, target, tmp_path):
    blind = Gguf.read(target.with_name("drafter.gguf"))
    blind.tensors["output.weight"] = Tensor.of(np.zeros(blind.tensors["output.weight"].shape[::-1]))
    blind, results = blind.write(tmp_path / "blind.gguf"), []
    for disable in ("draft-length", "draft-chain", "draft-head,draft-length"):
        with engine_server(disable, "--spec-draft-model", blind) as server:
            results.append(talk(server, speakers()[0]))
    chained, stepped, own = results
    assert chained == stepped and chained[0] == own[0] == plain_texts[0]
    assert chained[2] > chained[1] / 4 and own[2] == 0


def test_drafts_are_copied_from_the_context_and_rolled_back_where_it_differs(engine_server, output_of, tmp_path):
    # Without gain the layers are silent, so the model says the same whenever it starts from the same word.
    output_of("synth", "--size", "tiny", "--type", "ptq1_0", "--output-gain", "0", "--out", tmp_path)

    def complete(server, prompt, count, **fields):
        request = {"prompt": prompt, "n_predict": count, "temperature": 0, "return_tokens": True} | fields
        reply = server.post("/completion", request)
        return reply["tokens"], reply["timings"]["draft_n"], reply["timings"]["draft_n_accepted"]

    results = {}
    for disable in ("draft-head", "draft-head,draft-copy"):
        with engine_server(disable, "--spec-draft-copy", 12, model=tmp_path / "target.gguf") as server:
            passage = complete(server, "the", 46, cache_prompt=False)[0]
            misquoted = [*passage[:16], passage[0], *passage[17:]]
            tokens, drafted, accepted = complete(server, misquoted + passage[:6], 40)
        assert tokens == passage[6:]
        results[disable] = {"rounds": len(tokens) - accepted, "rejected": drafted - accepted}
    copying, plain = results.values()
    assert copying["rounds"] < 0.7 * plain["rounds"] and copying["rejected"] > plain["rejected"]

    lookup = ["--spec-ngram-simple-size-n", 4, "--spec-ngram-simple-size-m", 8]
    with engine_server(
        "", *lookup, model=tmp_path / "target.gguf", drafter=False, speculation="ngram-simple"
    ) as server:
        tokens, drafted, accepted = complete(server, misquoted + passage[:6], 40)
    assert tokens == passage[6:] and 0 < accepted < drafted, "upstream's n-gram drafts work too"
