"""GET /ambient: what the running engine says of itself."""

import urllib.error

import pytest

from support.feature_table import FEATURES
from support.other_models import as_mixture
from support.room import Room
from support.sandbox import wait_until

COSTS = {feature.name: feature.cost for feature in FEATURES.values()}
MIB = 1 << 20


def features(server, state):
    return {entry["name"]: entry for entry in server.get("/ambient")["features"] if entry["state"] == state}


def memory(server):
    return {item["name"]: item["host_bytes"] for item in server.get("/ambient")["memory"]}


def test_a_sound_server_has_nothing_off_and_its_memory_follows_the_pool(engine_server):
    with engine_server(draft_copy=12) as server:
        assert server.get("/ambient")["device"] == "CPU"
        assert features(server, "off") == {} and set(features(server, "unused")) == {"draft-vocabulary", "draft-block"}
        assert set(features(server, "on")) == set(COSTS) - {"draft-vocabulary", "draft-block"}
        before = memory(server)
        server.post(
            "/v1/chat/completions", Room(1, instruction_words=40, history_lines=4, line_words=4).request(max_tokens=2)
        )
        after, pooled = memory(server), server.metrics()["checkpoints_device"]
    assert after["checkpoint pool"] >= pooled * after["recurrent state"] > before["checkpoint pool"]
    assert {"weights", "KV", "journal", "compute", "draft weights", "draft KV", "draft compute"} < set(after)


def test_each_cause_is_named_with_its_cost_and_with_what_depends_on_it(engine_server):
    settings = {"cache_type_k": "q5_0", "cache_type_v": "q5_0", "draft_min_probability": 0.1, "draft_copy": 12}
    with engine_server("rooms", **settings) as server:
        off = features(server, "off")
    of_chain = {"draft-chain", "draft-length", "draft-copy", "draft-fetch", "draft-hand-over"}
    assert set(off) == {"rooms", "attention", "bundles", *of_chain}
    assert all(entry["cost"] == COSTS[name] and entry["asked"] == (name == "rooms") for name, entry in off.items())
    assert "q8_0" in off["attention"]["why"] and "p-min" in off["draft-chain"]["why"]
    assert off["draft-hand-over"]["why"] == off["draft-chain"]["why"]


def test_the_api_goes_off_alone_and_a_switch_takes_what_needs_its_feature(engine_server):
    with engine_server("api,sampling") as server:
        off = features(server, "off")
        with pytest.raises(urllib.error.HTTPError, match="404"):
            server.get(f"/v1/models/{server.get('/v1/models')['data'][0]['id']}")
    assert {name: entry["asked"] for name, entry in off.items()} == {"api": True, "sampling": True, "sift": False}
    with engine_server("sampling") as server:
        model = server.get("/v1/models")["data"][0]["id"]
        assert server.get(f"/v1/models/{model}")["id"] == model


def test_an_adapter_that_a_request_turns_on_is_reported_from_then(engine_server, adapter):
    with engine_server("", "--lora-scaled", f"{adapter}:0", drafter=False, speculation="none") as server:
        assert "LoRA terms" not in memory(server)
        server.post("/completion", {"prompt": "the", "n_predict": 3, "lora": [{"id": 0, "scale": 1}]})
        assert memory(server)["LoRA terms"] > 0 and features(server, "off") == {}


def test_another_architecture_has_no_use_for_the_graph(engine_server, tiny_model, tmp_path):
    mixture = as_mixture(tiny_model("q2_0") / "target.gguf", tmp_path / "mixture.gguf")
    with engine_server(model=mixture, drafter=False, speculation="none") as server:
        assert server.get("/ambient")["device"] is None and features(server, "off") == {}
        assert "not qwen35" in features(server, "unused")["matvec"]["why"] and "checkpoints" in features(server, "on")


def test_the_report_lets_a_server_sleep_and_follows_it_back(engine_server):
    with engine_server("", "--sleep-idle-seconds", 1) as server:
        awake = features(server, "on")
        wait_until(lambda: memory(server) == {})
        assert server.get("/props")["is_sleeping"] and features(server, "on") == awake
        assert server.post("/completion", {"prompt": "the", "n_predict": 12})["timings"]["draft_n"] > 0
        assert memory(server)["weights"] > MIB and features(server, "on") == awake


def test_the_report_needs_the_key(engine_server):
    with engine_server(api_key="secret") as server, pytest.raises(urllib.error.HTTPError, match="401"):
        server.get("/ambient")
