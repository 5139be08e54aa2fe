"""Schemas from JSONSchemaBench (Geng and others, 2025), each with instances that a model wrote.

`scripts/test tests/api/test_real_schemas.py -rP` prints the figures.
"""

import json
from collections import Counter

import pytest
from apis import HELLO
from dictation import CHAT, Dictation, call_text, formatted, offering, token_of
from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for

from support.raw_http import send

# They make the noise model close what it has opened.
CLOSERS = {'"': 30, "}": 12, "]": 12, ",": 6, "\n</parameter>\n": 30, "</function>\n": 30}


@pytest.fixture(scope="module")
def cases(vectors):
    return [json.loads(line) for line in (vectors / "schemas.jsonl").read_bytes().splitlines()]


@pytest.fixture(scope="module")
def server(serve_tiny):
    with serve_tiny() as running:
        yield running


def accepted_by(server, cases, demand):
    """Prints why the others are refused."""
    answers = [send(server, CHAT, {"messages": HELLO, "max_tokens": 0} | demand(case["schema"])) for case in cases]
    refusals = [answer.message for answer in answers if answer.status != 200]
    assert all("cannot be enforced at #" in refusal for refusal in refusals), refusals
    print(len(cases) - len(refusals), "of", len(cases), "schemas are accepted")
    print(Counter(refusal.split(": ")[0].rpartition("/")[2] for refusal in refusals))
    return [case for case, answer in zip(cases, answers, strict=True) if answer.status == 200]


@pytest.fixture(scope="module")
def formats(server, cases):
    return accepted_by(server, cases, formatted)


def as_strict_tool(schema):
    return offering(True, f=schema) | {"tool_choice": "required", "parallel_tool_calls": False}


@pytest.fixture(scope="module")
def tools(server, cases):
    return accepted_by(
        server, [case for case in cases if case["schema"].get("type", "object") == "object"], as_strict_tool
    )


def is_valid(schema, value):
    return validator_for(schema, default=Draft202012Validator)(schema).is_valid(value)


def arguments_in(message):
    return json.loads(message["tool_calls"][0]["function"]["arguments"])


def test_nearly_all_are_accepted_and_none_allows_an_invalid_instance(server, cases, formats):
    assert len(formats) >= 0.95 * len(cases)
    dictation, allowed, refused = Dictation(server), Counter(), []
    for case in formats:
        for instance in case["tests"]:
            text = json.dumps(instance["data"], ensure_ascii=False)
            is_allowed = dictation.message(text, formatted(case["schema"])) is not None
            assert instance["valid"] or not is_allowed, (case["name"], text)
            allowed[instance["valid"], is_allowed] += 1
            refused += [case["name"]] * (instance["valid"] and not is_allowed)
    print("instances by (valid, allowed):", dict(allowed), "valid and refused:", refused)
    assert len(refused) < 0.02 * allowed[True, True]


def test_whatever_call_is_allowed_has_valid_arguments(server, tools):
    dictation, outcomes = Dictation(server), Counter()
    for case in tools:
        for instance in (it for it in case["tests"] if isinstance(it["data"], dict)):
            message = dictation.message(call_text("f", instance["data"]), as_strict_tool(case["schema"]))
            assert not message or is_valid(case["schema"], arguments_in(message)), (case["name"], message)
            is_same = message and arguments_in(message) == instance["data"]
            outcomes[instance["valid"], "the same" if is_same else "retyped" if message else "refused"] += 1
    print("calls by (valid, outcome):", dict(outcomes))
    assert outcomes[False, "the same"] == 0 and outcomes[True, "refused"] < 0.1 * outcomes[True, "the same"]


@pytest.mark.parametrize("use", ["formats", "tools"])
def test_a_sampled_reply_that_ends_by_itself_is_valid(server, request, use):
    sampling = {"max_tokens": 200, "temperature": 1, "top_k": 20}
    # The tokeniser would cut some of these in pieces, though each is a token.
    pieces = [server.post("/detokenize", {"tokens": [token]})["content"] for token in range(400)]
    sampling["logit_bias"] = [[pieces.index(text), bias] for text, bias in CLOSERS.items()]
    sampling["logit_bias"].append([token_of(server, "<|im_end|>"), 40])
    accepted, ended = request.getfixturevalue(use), 0
    # Prose may come before a call, and the biases would keep it going.
    messages = HELLO if use == "formats" else [*HELLO, {"role": "assistant", "content": "<tool_call>"}]
    for seed, case in enumerate(accepted):
        demand = (formatted if use == "formats" else as_strict_tool)(case["schema"])
        [choice] = server.post(CHAT, {"messages": messages, "seed": seed} | sampling | demand)["choices"]
        if choice["finish_reason"] != "length":
            message, ended = choice["message"], ended + 1
            value = json.loads(message["content"]) if use == "formats" else arguments_in(message)
            assert is_valid(case["schema"], value), (case["name"], value)
    print(ended, "of", len(accepted), "replies ended by themselves")
    assert ended > 0.7 * len(accepted)
