"""A raw grammar means what it does to llama.cpp."""

import random
import re
from pathlib import Path

import pytest
from dictation import token_of

from support.raw_http import send

GREEDY = {"prompt": "hello", "temperature": 0, "n_predict": 24, "return_tokens": True}
GRAMMARS = [
    # A lexer that takes the longest match would be stuck in each of these.
    'root ::= [a-z]{3,} "a" "."',
    'root ::= ("ab" | "a") "bc" | "ab" "d"',
    '# A comment.\r\nroot ::=\r\n  (Item-1 ","\r\n  # Another.\r\n  )+ | \r\n  "x"?\r\n'
    "Item-1 ::= [^\\x00-\\u007F\\]] .{2}\r\n",
    'root ::= "(" root ")" | [0-9-]{2} ""',
    'root ::= <think> !<think>{2} "\\U0001F333"',
]


def test_the_tokens_are_those_of_upstreams_engine(server, serve_tiny, pristine_tree):
    examples = sorted(Path(pristine_tree("base"), "grammars").glob("*.gbnf"))
    grammars = GRAMMARS + [example.read_text() for example in examples]
    # The model gives many tokens the same logit, and either engine may take any of those.
    rng, tokens = random.Random(0), server.get("/v1/models")["data"][0]["meta"]["n_vocab"]
    request = GREEDY | {"logit_bias": [[token, rng.random() / 100] for token in range(tokens)]}
    with serve_tiny(env={"AMBIENT_DISABLE": "api"}) as upstream:
        for grammar in grammars:
            ours, theirs = (it.post("/completion", request | {"grammar": grammar}) for it in (server, upstream))
            assert ours["tokens"] == theirs["tokens"], grammar
    assert examples


def test_a_token_may_be_named_by_its_number(server):
    token = token_of(server, "<think>")
    assert server.post("/completion", GREEDY | {"grammar": f"root ::= <[{token}]>{{2}}"})["tokens"][:2] == [token] * 2


def test_a_lazy_grammar_starts_at_its_trigger(server):
    first, second, third = server.post("/completion", GREEDY)["content"].split()[:3]
    trigger = f" {second} "
    lazy = {"grammar": f'root ::= "{trigger}{third}" [0-9]{{3}}', "grammar_lazy": True}
    text = server.post("/completion", GREEDY | lazy | {"grammar_triggers": [{"type": 1, "value": trigger}]})["content"]
    assert re.fullmatch(rf"\s*{first} {second} {third}\d{{3}}", text)


@pytest.mark.parametrize(
    ("grammar", "cause"),
    [
        ('root ::= "a"\nother ::= [a-', "line 2"),
        ("root ::= other", "no rule other"),
        ('start ::= "a"', "no rule root"),
        ('root ::= "a"{5,1}', "{least,most}"),
        ("root ::= " + "(" * 50_000, "more than 256 levels"),
        ("root ::= <nothing>", "not one of the model's tokens"),
        ("%llguidance {}\nstart: /a/", "line 1"),
        ('%ambient {"format": {}}\n', "line 1"),
        ("root ::= root", "cannot follow its grammar"),
    ],
    ids=lambda text: text[:30],
)
def test_a_faulty_grammar_gets_400_and_the_cause(server, grammar, cause):
    answer = send(server, "/completion", GREEDY | {"grammar": grammar})
    assert answer.status == 400 and cause in answer.message


def test_ruling_out_the_end_of_a_finished_grammar_is_the_clients_fault(server):
    answer = send(server, "/completion", GREEDY | {"grammar": 'root ::= "a"', "ignore_eos": True})
    assert answer.status == 400 and "ignore_eos" in answer.message
