"""The shortcuts in sampling choose the tokens that upstream's samplers do."""

import subprocess
from pathlib import Path

from support.room import DECISION

RANKING = Path(__file__).parents[2] / "patches/engine/ambient/cpu/rank.cpp"
HOT = {"temperature": 8, "min_p": 0, "top_p": 1, "top_k": 5}
SETTINGS = {
    "plain": HOT,
    "penalised": HOT | {"presence_penalty": 9, "frequency_penalty": 2, "repeat_penalty": 3},
    "rewarded, so without a shortlist": HOT | {"presence_penalty": -40},
    # `min_p` keeps out lone bytes, which no chat reply may hold.
    "without top-k": HOT | {"top_k": 0, "min_p": 1e-8, "presence_penalty": 9},
    "biased down": HOT | {"logit_bias": [[token, -30] for token in range(300, 1200)]},
    "biased up": HOT | {"logit_bias": [[70, 60]]},
    "letters": HOT | {"grammar": 'root ::= ("a" [b-e] | [x-z房间] "é" | [^a-z ] "!"){20}'},
    "a call": HOT | {"tools": [DECISION], "tool_choice": "required"},
}


def test_the_same_seed_gives_the_same_tokens(engine_server):
    def sample(server, fields):
        request = {"messages": [{"role": "user", "content": "hello"}], "max_tokens": 16, "seed": 1, "logprobs": True}
        reply = server.post("/v1/chat/completions", request | fields)
        return tuple(token["id"] for token in reply["choices"][0]["logprobs"]["content"])

    results = []
    for disable in ("", "sampling"):
        with engine_server(disable, speculation="none", drafter=False, context=2048) as server:
            results.append({name: sample(server, fields) for name, fields in SETTINGS.items()})
    assert results[0] == results[1]
    assert len(set(results[0].values())) >= len(SETTINGS) - 1, "the settings must matter"


def test_sifted_logits_give_the_same_tokens(engine_server):
    """Asking for probabilities would keep the logits whole, so this compares the text."""

    def sample(server, fields):
        request = {"messages": [{"role": "user", "content": "hello"}], "max_tokens": 12, "seed": 1, "verbose": True}
        before = server.metrics()
        text = server.post("/v1/chat/completions", request | fields)["__verbose"]["content"]
        rows = [
            server.metrics()[name] > before[name] for name in ("logit_rows_sifted_total", "logit_rows_fetched_total")
        ]
        return text, *rows

    settings = SETTINGS | {"with probabilities": HOT | {"logprobs": True}}
    results = []
    for disable in ("", "sift"):
        with engine_server(disable, context=2048) as server:
            results.append({name: sample(server, fields) for name, fields in settings.items()})
    sifting, whole = results
    assert whole == {name: (text, False, False) for name, (text, _, _) in sifting.items()}
    assert {name for name, (_, sifted, _) in sifting.items() if sifted} == {"plain", "penalised", "letters", "a call"}
    # This grammar refuses a token among the first twelve, which takes the whole row.
    assert {name for name, (_, _, fetched) in sifting.items() if fetched} == {"letters"}


def test_a_shortlist_holds_the_highest_logits(program):
    assert subprocess.run([program("programs/shortlist_property.cpp", "-O1", RANKING)]).returncode == 0
