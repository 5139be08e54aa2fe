"""The launcher and the synthetic model on a real llama-server."""

import json
import os
import re
import signal
import subprocess
import time
import urllib.error
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from support.sandbox import wait_until, write
from support.server import Server

CHAT = "/v1/chat/completions"
TEXT = {"type": "string"}
ROW = {"type": "object", "properties": {"text": TEXT, "speaker": TEXT}, "required": ["text", "speaker"]}
PARAMETERS = {"rows": {"type": "array", "items": ROW | {"additionalProperties": False}}, "action": TEXT, "say": TEXT}
DECISION = {
    "type": "function",
    "function": {
        "name": "decision",
        "parameters": {"type": "object", "properties": PARAMETERS, "required": ["rows", "action"]},
    },
}


def chat(text: str = "Good morning", **fields: object) -> dict[str, object]:
    return {"messages": [{"role": "user", "content": text}], "temperature": 0} | fields


@pytest.fixture(scope="module")
def files(tiny_model: Callable[[str], Path]) -> list[object]:
    return ["--model", tiny_model("ptq1_0") / "target.gguf", "--drafter", tiny_model("ptq1_0") / "drafter.gguf"]


@pytest.fixture(scope="module")
def server(serve: Callable[..., Any], files: list[object]) -> Iterator[Server]:
    settings = [f"--set={setting}" for setting in ("verbosity=4", "reasoning_budget=8", "max_tokens=200")]
    with serve(*files, *settings, "--", "--threads", 1) as started:
        yield started


def test_drafts_are_both_accepted_and_rejected_and_a_reply_ends_by_itself(server: Server) -> None:
    reply = server.post(CHAT, chat())
    assert reply["choices"][0]["finish_reason"] == "stop"
    assert re.fullmatch(r"( ?[a-z]+){48}", reply["choices"][0]["message"]["content"])
    assert 0.25 < reply["timings"]["draft_n_accepted"] / reply["timings"]["draft_n"] < 0.9


def test_the_reply_depends_on_more_than_the_last_token(server: Server) -> None:
    prompts = ["open the kitchen window", "what song is this"]
    replies = [server.post(CHAT, chat(text))["choices"][0]["message"]["content"] for text in prompts]
    assert replies[0] != replies[1]


def test_any_text_survives_the_tokeniser_and_common_text_is_compact(server: Server) -> None:
    for text, most in [(" what is the weather like today", 6), ("今天天气怎么样？", 8), ("Ünï\0\t🙂\u00ad\x7f", 14)]:  # noqa: RUF001
        tokens = server.post("/tokenize", {"content": text})["tokens"]
        assert len(tokens) <= most
        assert server.post("/detokenize", {"tokens": tokens})["content"] == text


@pytest.mark.parametrize("thinks", [False, True])
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_a_tool_with_an_array_of_objects_is_called(server: Server, thinks: bool, choice: str) -> None:
    sampling = {"temperature": 0.7, "top_p": 0.8, "top_k": 20, "presence_penalty": 1.5, "seed": 1}
    thinking = {"chat_template_kwargs": {"enable_thinking": thinks}, "thinking_budget_tokens": 220}
    [reply] = server.post(CHAT, chat(tools=[DECISION], tool_choice=choice, **sampling, **thinking))["choices"]
    assert reply["finish_reason"] == "tool_calls", reply
    [call] = reply["message"]["tool_calls"]
    assert [set(row) for row in json.loads(call["function"]["arguments"])["rows"]] == [{"text", "speaker"}]
    assert bool(reply["message"].get("reasoning_content")) == thinks


def test_thinking_and_output_are_bounded_though_the_request_sets_no_limit(server: Server) -> None:
    reply = server.post(CHAT, chat(chat_template_kwargs={"enable_thinking": True}, ignore_eos=True))
    assert 1 <= len(reply["choices"][0]["message"]["reasoning_content"].split()) <= 9
    assert reply["usage"]["completion_tokens"] == 200


def test_a_client_that_gives_up_frees_its_slot(server: Server) -> None:
    with server.open(CHAT, chat(stream=True, ignore_eos=True, max_tokens=30_000)) as response:
        response.readline()
    wait_until(lambda: not server.get("/slots")[0]["is_processing"], seconds=20)
    assert server.get("/slots")[0]["next_token"][0]["n_decoded"] < 30_000


def test_a_restored_prompt_is_mostly_reused_and_gives_the_cold_answer(server: Server) -> None:
    def ask(last: str, **fields: object) -> Any:
        messages = [{"role": "system", "content": "keep the room quiet " * 60}, {"role": "user", "content": last}]
        return server.post(CHAT, chat(messages=messages, max_tokens=12, **fields))

    cold = ask("what time is it", cache_prompt=False)
    ask("close the window")
    restored = ask("what time is it")
    assert restored["timings"]["prompt_n"] < cold["timings"]["prompt_n"] / 4
    assert restored["choices"][0]["message"] == cold["choices"][0]["message"]


def test_status_finds_the_server_and_reports_its_counters(server: Server, output_of: Callable[..., str]) -> None:
    for _ in range(2):
        server.post(CHAT, chat("the lamp is on " * 8, max_tokens=16))
    [live] = [live for live in json.loads(output_of("status", "--json"))["servers"] if live["url"] == server.url]
    assert (live["state"], live["model"]) == ("serving", "Ternary-Bonsai-2-27B-PTQ1_0")
    assert live["counters"]["generated_tokens_per_second"] > 0
    assert 0 < live["counters"]["cache_hit_rate"] < 1
    assert 0 < live["counters"]["draft_acceptance"] < 1


def test_the_plan_has_the_servers_own_cache_sizes(
    server: Server, output_of: Callable[..., str], files: list[object], cpu_build: dict[str, Any]
) -> None:
    plan = json.loads(output_of("plan", "--json", "--server", cpu_build["server"], *files))
    planned = {item["name"]: item["loaded_bytes"] / (1 << 20) for item in plan["host"] + plan["device"]}

    def logged(kind: str) -> list[float]:
        return [float(size) for size in re.findall(rf"{kind} buffer size = +([\d.]+)", server.log)]

    assert logged("KV") == [planned["KV"], planned["draft KV"]]
    assert sum(logged("RS")) == pytest.approx(planned["recurrent state"] + planned["journal"], abs=0.01)


def test_every_flag_that_the_manual_names_is_the_servers(cpu_build: dict[str, Any]) -> None:
    known = subprocess.check_output([cpu_build["server"], "--help"], text=True)
    manual = (Path(__file__).parents[2] / "docs/profiles.md").read_text()
    rows = [line.split("|")[-2] for line in manual.splitlines() if re.match(r"\| `\w+` \|.*\|.*\| `-", line)]
    flags = {flag for row in rows for flag in re.findall(r"`(--[\w-]+)", row)} - {"--ctx-checkpoints-device"}
    assert len(flags) > 25
    assert [flag for flag in flags if not re.search(rf"{flag}\b", known)] == []


def test_a_key_file_saved_on_windows_guards_the_server(
    serve: Callable[..., Any], output_of: Callable[..., str], tmp_path: Path
) -> None:
    with serve("--profile", "demo", "--api-key-file", write(tmp_path / "key", "\ufeffopen-sesame\r\n")) as guarded:
        with pytest.raises(urllib.error.HTTPError, match="401"):
            guarded.post(CHAT, chat())
        assert json.loads(output_of("status", "--json", "--url", guarded.url + CHAT))["servers"][0]["counters"]
        assert "open-sesame" not in guarded.log


def test_a_killed_and_then_a_stopped_server_each_serve_again(
    serve: Callable[..., Any], files: list[object], output_of: Callable[..., str]
) -> None:
    with serve(*files, "--supervise") as supervised:
        for restarts, sent in enumerate([signal.SIGKILL, signal.SIGSTOP]):
            [live] = json.loads(output_of("status", "--json", "--url", supervised.url))["servers"]
            assert live["launched"]["restarts"] == restarts
            os.kill(live["launched"]["pid"], sent)
            wait_until(lambda due=restarts + 2: supervised.log.count("Ready at") == due, seconds=120)
            assert supervised.post(CHAT, chat(max_tokens=4))["usage"]["completion_tokens"] == 4


def test_a_supervised_server_sleeps_and_wakes_without_a_restart(serve: Callable[..., Any], slim_model: Path) -> None:
    options = ["--model", slim_model, "--supervise", "--set", "stall_seconds=2"]
    with serve(*options, "--", "--sleep-idle-seconds", 3) as supervised:
        wait_until(lambda: supervised.get("/props")["is_sleeping"], seconds=20)
        time.sleep(5)  # Longer than a stalled server would be given.
        assert supervised.get("/props")["is_sleeping"]
        assert supervised.post(CHAT, chat(max_tokens=4))["usage"]["completion_tokens"] == 4
        assert supervised.log.count("Ready at") == 1
