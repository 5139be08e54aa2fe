"""`gate --url`, on an endpoint with one fault at a time."""

import json

import pytest
from yard import details, failures, outcomes

from support.sandbox import free_port, write


def test_a_sound_endpoint_passes_every_check_at_ambients_size(yard):
    with yard.endpoint(FAKE_REQUESTS=str(yard.root / "requests")) as url:
        report = yard.report("gate", "--url", f"{url}/v1/chat/completions")
    [endpoint] = report["candidates"]
    assert report["passed"] and report["promoted"] is None
    assert set(outcomes(endpoint).values()) == {"pass"} and len(endpoint["checks"]) == 18

    assert [replay["wire"] for replay in endpoint["replays"]] == ["plain", "streaming"]
    events = {event["event"]: event for event in endpoint["replays"][1]["events"]}
    assert events["ordinary"]["calls"] == events["ordinary"]["valid_actions"] == 25
    assert events["ordinary"]["processed_tokens"]["max"] < 100
    assert events["cold"]["prompt_tokens"]["max"] == pytest.approx(10_000, rel=0.15)
    assert events["reload"]["prompt_tokens"]["max"] > events["trim"]["prompt_tokens"]["max"] > 14_000
    assert events["silence"]["prompt_tokens"]["max"] == pytest.approx(8_400, rel=0.1)

    requests = [json.loads(line) for line in (yard.root / "requests").read_text().splitlines()]
    plain, streaming = requests[0], next(request for request in requests if request.get("stream"))
    shared = {"model", "messages", "tools", "temperature", "top_p", "top_k", "presence_penalty", "chat_template_kwargs"}
    assert set(plain) == shared | {"max_tokens"}
    assert set(streaming) == shared | {"custom_params", "stream", "stream_options"}
    assert [message["role"] for message in plain["messages"]] == ["system", "user", "assistant", "tool", *["user"] * 3]
    assert list(plain["tools"][0]["function"]["parameters"]["properties"])[:2] == ["rows", "action"]
    before, after = (request["messages"][-2]["content"] for request in requests[1:3])
    assert before != after and after.startswith(before.removesuffix("[/HISTORY]"))


@pytest.mark.parametrize(
    ("fault", "check", "wires", "reason"),
    [
        ("prose", "tool calls", "plain streaming", "answered in prose"),
        ("no-cache", "prompt reuse", "plain streaming", "an ordinary turn reprocesses"),
        ("rows-as-text", "tool calls", "plain streaming", "rows are not an array"),
        ("stray-field", "actions", "plain streaming", 'none does not allow "say"'),
        ("broken-chinese", "Chinese text", "plain streaming", "broken character"),
        ("short-usage", "prompt_tokens", "plain streaming", "when cold"),
        ("no-done", "tool calls", "streaming", "[DONE]"),
        ("whole-arguments", "piecewise arguments", "streaming", "come in 1"),
        ("long-thinking", "thinking", "streaming", "about 500 tokens"),
        ("holds-slot", "disconnect", "plain streaming", "still busy"),
    ],
)
def test_each_fault_is_refused_for_its_own_reason(yard, fault, check, wires, reason):
    with yard.endpoint(fault) as url:
        failed = failures(yard.gate("--url", url, status=1)["candidates"][0])
    assert list(failed) == [f"{check}, {wire}" for wire in wires.split()]
    assert all(reason in detail for detail in failed.values()), failed


def test_a_fast_path_that_is_off_is_said_with_its_cause_and_cost(yard):
    with yard.endpoint("no-attention") as url:
        said = yard.run("gate", "--url", url, "--turns", 2)
    assert said.returncode == 0
    assert "Note that the fast path attention is off (no flash), so it is slower." in said.stdout
    with yard.endpoint("older") as url:
        assert "no engine that reports" in details(yard.gate("--url", url)["candidates"][0])["fast paths"]


def test_what_an_endpoint_says_stays_text_in_the_report(yard):
    with yard.endpoint("prose") as url:
        result = yard.run("gate", "--url", url, "--out", "a folder")
    page = (yard.root / "a folder/gate.html").read_text()
    assert "<b>fake</b>" in result.stdout and "&lt;b&gt;fake" in page and "&lt;script&gt;" in page
    assert "<script" not in page and "<b>fake" not in page and "<svg" in page
    assert json.loads((yard.root / "a folder/gate.json").read_text())["format"] == 1


def test_a_missing_server_key_or_directory_is_named(yard):
    assert "does not answer" in yard.fails("gate", "--url", f"http://127.0.0.1:{free_port()}")
    assert "http://127.0.0.1:8080" in yard.run("gate", "--url", "localhost:8080").stderr
    with yard.endpoint(LLAMA_API_KEY="sesame") as url:
        assert "--api-key-file" in yard.fails("gate", "--url", url)
        assert "cannot be written" in yard.fails("gate", "--url", url, "--out", write(yard.root / "key", "sesame\n"))
        assert "sesame" not in json.dumps(yard.gate("--url", url, "--api-key-file", "key"))
