"""The weights' token, API keys and users' text are in no log, unit or archive."""

import hashlib
import json
import urllib.error
import urllib.request
from contextlib import suppress

import pytest

from support.archive import Archive
from support.hub import running_hub, status
from support.raw_http import send
from support.room import DECISION
from support.sandbox import snapshot, wait_until, write
from support.server import DIRECT, serving

TOKEN, KEY, WRONG_KEY, TEXT = "hf_quince", "key-medlar", "key-damson", "greengage"
MESSAGES = [{"role": "user", "content": TEXT}]
CHAT = {"messages": MESSAGES, "max_tokens": 4}
CALL = {"id": "1", "type": "function", "function": {"name": "decision", "arguments": f"{{{TEXT}"}}
# Sound requests on each API, and faulty ones whose errors quote them.
REQUESTS = [
    ("/v1/chat/completions", CHAT),
    ("/v1/chat/completions", CHAT | {"stream": True, "tools": [DECISION]}),
    ("/v1/completions", {"prompt": TEXT, "max_tokens": 4}),
    ("/v1/responses", {"input": TEXT, "max_output_tokens": 4}),
    ("/v1/messages", CHAT | {"system": f"x-anthropic-billing-header: cch={TEXT}"}),
    ("/v1/chat/completions", f'{{"messages": "{TEXT}'),
    ("/v1/chat/completions", {"messages": [{"content": TEXT}]}),
    ("/v1/chat/completions", {"messages": [{"role": "user", "content": [{"type": TEXT}]}]}),
    ("/v1/chat/completions", {"messages": [*MESSAGES, {"role": "assistant", "tool_calls": [CALL]}, *MESSAGES]}),
    ("/v1/chat/completions", CHAT | {"tools": [{"type": TEXT}]}),
    ("/v1/chat/completions", CHAT | {"grammar": f'root ::= "{TEXT}" ('}),
    ("/v1/chat/completions", CHAT | {"json_schema": {"enum": [TEXT], "pattern": f"^{TEXT}($"}}),
    ("/v1/chat/completions", CHAT | {"samplers": [TEXT]}),
    ("/v1/chat/completions/control", {"id": TEXT, "action": "reasoning_end"}),
    ("/v1/responses", {"input": "hello", "max_output_tokens": 1, "tools": [{"type": TEXT}]}),
    ("/v1/chat/completions", CHAT | {"messages": [{"role": "user", "content": f"{TEXT} " * 3000}]}),
]


def send_all(server):
    for key in (KEY, WRONG_KEY):
        for path, body in REQUESTS:
            data = (body if isinstance(body, str) else json.dumps(body)).encode()
            request = urllib.request.Request(server.url + path, data, {"Authorization": f"Bearer {key}"})
            with suppress(urllib.error.HTTPError), DIRECT.open(request) as response:
                response.read()


def serve(built, model, *args):
    key_file = write(built.root / "key", KEY)
    arguments = ["--model", model, "--api-key-file", key_file, "--set", "context=2k", *args]
    return serving(built.cli, "launch", list(map(str, arguments)), built.env, built.root / "log")


def test_nothing_secret_is_written_down(built, slim_model):
    content = slim_model.read_bytes()
    source = f'file = "m.gguf"\nsize = {len(content)}\nsha256 = "{hashlib.sha256(content).hexdigest()}"'
    profile = f'format = 1\n[weights.target]\nrepo = "a/b"\nrevision = "{"1" * 40}"\n{source}\n'
    profile = write(built.root / "profile.toml", profile)
    with running_hub() as hub:
        hub.files[f"/a/b/resolve/{'1' * 40}/m.gguf"], hub.script = content, [status(503, {"Retry-After": "0"})]
        built.env |= {"HF_ENDPOINT": hub.url, "HF_TOKEN": TOKEN, "LLAMA_API_KEY": KEY}
        said = [built.ok("fetch-weights", "--profile", profile)]
        assert hub.requests[-1].authorization == f"Bearer {TOKEN}"
    with serve(built, slim_model, "--supervise") as server:
        send_all(server)
        said += [built.run(*command) for command in (["status", "--json"], ["doctor"], ["logs"], ["router"])]
    for command in (["launch", "--print"], ["service", "--install"], ["update", "--timer", "daily", "--install"]):
        said.append(built.ok(*command, "--profile", profile))
    archive = Archive(built.json("export")["archive"])

    places = snapshot(built.home) | snapshot(built.root / "user") | {"the launcher's output": server.log.encode()}
    places |= {str(result.args): (result.stdout + result.stderr).encode() for result in said}
    places |= {f"exported {info.name}": data for info, data in archive.members}
    assert f"logs/{server.port}.log" in places and "got exception: ... (--verbosity 5" in server.log
    secrets = [secret.encode() for secret in (TOKEN, KEY, WRONG_KEY, TEXT)]
    assert [(place, secret) for place, data in places.items() for secret in secrets if secret in data] == []


def test_the_most_verbose_log_has_the_text(built, slim_model):
    with serve(built, slim_model, "--set", "verbosity=5") as server:
        send_all(server)
    assert any("got exception" in line and TEXT in line for line in server.log.splitlines())


@pytest.mark.parametrize("secret", [["--set", f"api_key={KEY}"], ["--", "--api-key", KEY], ["--", "-hft", TOKEN]])
@pytest.mark.parametrize("command", [["service"], ["update", "--check", "--timer", "daily"]])
def test_a_unit_is_refused_rather_than_hold_a_secret(built, command, secret):
    said = built.fails(*command, *secret)
    assert "cannot hold a" in said and KEY not in said and TOKEN not in said


def test_the_slots_show_no_text(server):
    server.post("/v1/chat/completions", CHAT | {"messages": [*MESSAGES, {"role": "assistant", "content": TEXT}]})
    [slot] = server.get("/slots")
    assert TEXT not in json.dumps(slot) and slot["params"]["max_tokens"] == 4


def test_a_conversations_id_only_routes(serve_tiny):
    endless = {"prompt": "hello", "stream": True, "ignore_eos": True, "n_predict": 4000}
    header = {"X-Conversation-Id": "kitchen"}

    def start(server, request):
        return DIRECT.open(urllib.request.Request(server.url + "/completion", json.dumps(request).encode(), header))

    with serve_tiny("--parallel", 2) as server:
        with start(server, endless | {"n_predict": 300}) as first:
            first.readline()
            with start(server, endless) as second:
                second.readline()
                assert send(server, "/v1/stream?conv_id=kitchen").status == 404
                assert send(server, "/v1/streams/lookup", {"conversation_ids": ["kitchen"]}).json == []
            assert json.loads(first.read().split(b"data: ")[-1])["tokens_predicted"] == 300
        wait_until(lambda: not any(slot["is_processing"] for slot in server.get("/slots")))
        assert server.metrics("llamacpp")["tokens_predicted_total"] < 2000
