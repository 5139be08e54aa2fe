"""A client cannot tell from a reply, or from the cache afterwards, whether its tokens were drafted."""

import pytest

GREEDY = {"prompt": [300, 301, 302], "n_predict": 12, "temperature": 0, "return_tokens": True, "ignore_eos": True}
AFTER_SAMPLING = {"n_probs": 3, "post_sampling_probs": True, "temperature": 1, "seed": 1}
SEEN = ["content", "tokens", "completion_probabilities", "tokens_predicted", "tokens_cached", "stop_type", "truncated"]


def observe(server):
    def ask(**fields):
        reply = server.post("/completion", GREEDY | fields)
        return {key: reply.get(key) for key in SEEN} | {"processed": reply["timings"]["prompt_n"]}

    seen = {
        "probabilities": ask(n_probs=3),
        "after sampling": ask(**AFTER_SAMPLING),
    }
    with server.stream("/completion", GREEDY | {"n_probs": 3}) as events:
        seen["streamed"] = [event.get("completion_probabilities") for event in events]
    said = seen["probabilities"]["completion_probabilities"]
    for place in range(4, 8):  # some lie inside a round's accepted drafts
        stopped = seen[f"stop {place}"] = ask(stop=[said[place]["token"]])
        seen[f"after stop {place}"] = ask(prompt=GREEDY["prompt"] + stopped["tokens"], n_predict=2)
    for room in (10, 11, 12):
        seen[f"room for {room}"] = ask(prompt=([300, 301, 302] * 90)[: 256 - room], n_predict=-1, cache_prompt=False)
    return seen


@pytest.fixture(scope="module")
def without_drafts(engine_server):
    with engine_server(speculation="none", drafter=False, context=256) as server:
        return observe(server)


def test_replies_and_the_cache_are_as_without_drafts(engine_server, without_drafts):
    with engine_server(context=256) as server:
        assert observe(server) == without_drafts
        assert server.metrics()["draft_hand_overs_total"] > 10
    assert without_drafts["room for 12"]["tokens_predicted"] == 12 and without_drafts["after stop 5"]["processed"] == 1


def test_upstreams_verification_would_show(engine_server, without_drafts):
    with engine_server("verify", context=256) as server:
        reply = server.post("/completion", GREEDY | AFTER_SAMPLING)
    assert reply["tokens"] == without_drafts["after sampling"]["tokens"]
    assert reply["completion_probabilities"] != without_drafts["after sampling"]["completion_probabilities"]
