"""A server's drafts follow its costs and its traffic, and change no reply."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.turns import CHAT

GREEDY = {"temperature": 0, "ignore_eos": True, "n_probs": 2}


def complete(server, word, count=80, **fields):
    """The tokens with their probabilities, and the passes that they took."""
    reply = server.post("/completion", GREEDY | {"prompt": [300 + word], "n_predict": count} | fields)
    return reply["completion_probabilities"], count - reply["timings"].get("draft_n_accepted", 0)


def drafts(server):
    """Once the server has noticed that the last reply has ended."""
    server.get("/slots"), server.get("/slots")
    return server.get("/ambient")["drafts"]


@pytest.fixture(scope="module")
def plain(engine_server):
    with engine_server(speculation="none", drafter=False) as server:
        assert server.get("/ambient")["drafts"] is None
        return [complete(server, word)[0] for word in range(2)]


def test_an_earlier_reply_is_drafted_from_until_it_is_erased(engine_server, plain, tmp_path):
    with engine_server("", "--slot-save-path", tmp_path) as server:
        first, again = complete(server, 0), complete(server, 0)
        unshared = complete(server, 0, cache_prompt=False)
        report = drafts(server)
        server.post("/slots/0?action=erase", {})
        assert report["remembered_tokens"] > 160 and drafts(server)["remembered_tokens"] == 0
        erased = complete(server, 0)
    assert first[0] == again[0] == unshared[0] == erased[0] == plain[0]
    assert again[1] < min(first[1], unshared[1], erased[1]) / 3
    assert report["accepted_by_source"]["earlier_replies"] > 40 and len(report["by_position"]) > 16
    assert 0 <= report["tokens"] - sum(report["accepted_by_source"].values()) <= report["passes"]


def test_replies_to_other_instructions_are_kept_apart(engine_server):
    def talk(instructions):
        messages = [{"role": "system", "content": instructions}, {"role": "user", "content": "the"}]
        before = drafts(server)["accepted_by_source"]["earlier_replies"]
        server.post(CHAT, {"messages": messages, "temperature": 0, "max_tokens": 40, "ignore_eos": True})
        return drafts(server)["accepted_by_source"]["earlier_replies"] - before

    with engine_server() as server:
        assert [talk("one"), talk("two")] == [0, 0] and talk("one") > 20


def test_a_change_of_width_builds_no_graph_and_keeps_the_hand_over(engine_server, plain):
    def counted(disable):
        with engine_server(disable) as server:
            complete(server, 0, cache_prompt=False)
            before, widths = server.metrics(), drafts(server)["by_position"]
            assert complete(server, 0, cache_prompt=False)[0] == plain[0]
            assert len({position["drafted"] for position in widths}) > 2, "the rounds have several widths"
            return {name: value - before[name] for name, value in server.metrics().items()}

    kept = counted("")
    assert kept["round_graphs_built_total"] <= 2 and kept["draft_hand_overs_total"] > 15
    assert counted("captures")["draft_hand_overs_total"] == kept["draft_hand_overs_total"]


def test_wide_rounds_of_two_slots_change_no_probability(engine_server, plain):
    with engine_server(slots=2) as server, ThreadPoolExecutor(2) as threads:
        for _ in range(2):
            assert [tokens for tokens, _ in threads.map(lambda word: complete(server, word), (0, 1))] == plain
        assert server.metrics()["draft_hand_overs_amended_total"] > 0 and len(drafts(server)["by_position"]) > 8


def test_costs_are_measured_and_status_shows_them(engine_server, output_of, plain):
    with engine_server(env={"AMBIENT_DRAFT_COSTS": ""}) as server:
        assert [complete(server, word)[0] for word in (0, 1, 0)] == [*plain, plain[0]]
        report, shown = drafts(server), output_of("status", "--url", server.url)
        assert json.loads(output_of("status", "--json", "--url", server.url))["servers"][0]["engine"]["drafts"]["costs"]
    (costs,) = report["costs"]
    assert not report["costs_given"] and [point["columns"] for point in costs["passes"]][:2] == [1, 2]
    assert costs["chains"][0]["steps"] == 1 and all(point["ms"] > 0 for point in costs["passes"] + costs["chains"])
    assert all(words in shown for words in ("a pass", "earlier replies", "by position", "ms by columns", "ms by steps"))


def test_given_costs_decide_the_steps(engine_server):
    def steps_of_a_pass(costs):
        with engine_server("", "--spec-draft-costs", costs) as server:
            complete(server, 0)
            return drafts(server)["steps"]["made"] / drafts(server)["passes"]

    assert steps_of_a_pass("1=4,32=4.1,step=0.02") > 4 and steps_of_a_pass("1=4,2=8,step=4") < 0.1


@pytest.mark.parametrize(
    "costs", ["fast", "1=4,step=1", "2=4,3=5,step=1", "1=4,2=5", "1=4,2=-5,step=1", "1=4,2=5x,step=1"]
)
def test_a_bad_table_of_costs_is_refused_with_an_example(cpu_build, costs):
    result = subprocess.run([cpu_build["server"], "--spec-draft-costs", costs], capture_output=True, text=True)
    assert result.returncode != 0 and "as in 1=4.0,16=5.8,step=0.3" in result.stderr


@pytest.mark.parametrize(("start", "grows"), [(64, True), (1024, False)])
def test_a_shortlist_grows_only_if_it_lacks_the_language(engine_server, output_of, tmp_path, start, grows):
    output_of("synth", "--size", "tiny", "--type", "ptq1_0", "--words", "384", "--out", tmp_path)
    with engine_server(model=tmp_path / "target.gguf", draft_vocabulary=start) as server:
        for word in range(8):
            complete(server, word, 100, cache_prompt=False, temperature=1, seed=word)
        shortlist = drafts(server)["shortlist"]
    assert (shortlist["tokens"] > start) == grows and (shortlist["outside"] > shortlist["tested"] / 10) == grows
