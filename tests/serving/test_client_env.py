"""`client-env` for each client, from a profile and from the server that is running."""

import json
import subprocess
import tomllib
import urllib.request

import pytest

from support.other_models import projector
from support.sandbox import write
from support.server import DIRECT

DEFAULT_ID = "Ternary-Bonsai-2-27B-PTQ1_0"
AWKWARD = """it's "$(here)" {env:HOME} \\n"""


def exported(rig, *args):
    """The variables that a child of a shell has after `eval`."""
    script = ["sh", "-c", 'eval "$1" && /usr/bin/env', "sh", rig.ok("client-env", *args).stdout]
    lines = subprocess.check_output(script, env={}, text=True).splitlines()
    return dict(line.split("=", 1) for line in lines if line.startswith(("OPENAI", "ANTHROPIC", "OLLAMA", "CLAUDE")))


def ambient(rig, *args):
    return [rig.json("client-env", *args).get(f"AMBIENT_UNDERSTAND_{name}") for name in ("URL", "MODEL", "API_KEY")]


def capacity(rig, *args):
    """The context, the output limit and whether the model sees pictures, as opencode is told them."""
    settings = json.loads(rig.ok("client-env", "--client=opencode", *args).stdout)
    [model] = settings["provider"]["ambient-engine"]["models"].values()
    return model["limit"]["context"], model["limit"]["output"], "image" in model["modalities"]["input"]


def test_the_sdks_get_their_variables_and_always_a_key(rig):
    assert exported(rig, "--client", "openai") == {
        "OPENAI_BASE_URL": "http://127.0.0.1:8080/v1",
        "OPENAI_MODEL": DEFAULT_ID,
        "OPENAI_API_KEY": "none",
    }
    assert exported(rig, "--client", "anthropic", "--set", "alias=it's $(here)", "--set", "api_key=a;b") == {
        "ANTHROPIC_BASE_URL": "http://127.0.0.1:8080",
        "ANTHROPIC_MODEL": "it's $(here)",
        "ANTHROPIC_API_KEY": "a;b",
    }
    assert exported(rig, "--client", "ollama") == {
        "OLLAMA_HOST": "http://127.0.0.1:8080",
        "OLLAMA_MODEL": DEFAULT_ID,
        "OLLAMA_API_KEY": "none",
    }


def test_claude_code_gets_the_context_and_one_model_for_every_family(rig):
    arguments = ["--client=claude-code", "--profile=agent", f"--set=alias={AWKWARD}", "--set=api_key=a;b"]
    families = {f"ANTHROPIC_DEFAULT_{family}_MODEL": AWKWARD for family in ("HAIKU", "SONNET", "OPUS", "FABLE")}
    expected = families | {
        "ANTHROPIC_BASE_URL": "http://127.0.0.1:8080",
        "ANTHROPIC_AUTH_TOKEN": "a;b",
        "ANTHROPIC_MODEL": AWKWARD,
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": "131072",
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": "32768",
    }
    assert exported(rig, *arguments) == rig.json("client-env", *arguments) == expected


def test_codex_gets_toml_that_compacts_while_a_whole_reply_still_fits(rig):
    arguments = ["client-env", "--client=codex", "--profile=agent", f"--set=alias={AWKWARD}"]
    provider = {"name": "ambient-engine", "base_url": "http://127.0.0.1:8080/v1", "wire_api": "responses"}
    expected = {
        "model": AWKWARD,
        "model_provider": "ambient-engine",
        "model_context_window": 131072,
        "model_auto_compact_token_limit": 131072 - 32768,
        "web_search": "disabled",
        "model_providers": {"ambient-engine": provider},
    }
    assert tomllib.loads(rig.ok(*arguments).stdout) == rig.json(*arguments) == expected
    provider["http_headers"] = {"Authorization": 'Bearer a"b'}
    assert tomllib.loads(rig.ok(*arguments, '--set=api_key=a"b').stdout) == expected


def test_opencode_gets_json_in_which_it_finds_nothing_to_expand(rig):
    arguments = ["client-env", "--client=opencode", f"--set=alias={AWKWARD}", "--set=api_key={file:key}"]
    text = rig.ok(*arguments).stdout
    assert "{env:" not in text and "{file:" not in text and text == rig.ok(*arguments, "--json").stdout
    settings = json.loads(text)
    provider = settings["provider"]["ambient-engine"]
    assert settings["model"] == settings["small_model"] == f"ambient-engine/{AWKWARD}"
    assert provider["options"] == {"baseURL": "http://127.0.0.1:8080/v1", "apiKey": "{file:key}"}
    assert list(provider["models"]) == [AWKWARD]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--profile=default", (32768, 4096, False)),
        ("--profile=two-slots", (32768, 4096, False)),
        ("--profile=agent-vision", (131072, 32768, True)),
        ("--profile=agent --set=context=65536", (65536, 16384, False)),
        ("--set=max_tokens=-1 --set=mmproj=eyes.gguf", (32768, 8192, True)),
        ("-- -c 80000 -np 2 -n 100", (40000, 100, False)),
        ("-- -c 80000 -np 2 --kv-unified", (80000, 4096, False)),
    ],
)
def test_an_agent_is_told_what_one_request_may_hold(rig, arguments, expected):
    assert capacity(rig, *arguments.split()) == expected


@pytest.mark.parametrize("setting", ["context=max", "total_context=0"])
def test_a_context_that_only_the_server_knows_is_not_guessed(rig, setting):
    assert "not known until its server runs" in rig.fails("client-env", "--client=codex", "--set", setting)
    assert ambient(rig, "--set", setting)[1] == DEFAULT_ID


def test_only_an_agent_is_warned_of_a_small_context(rig):
    assert "32768 tokens leaves an agent little room" in rig.ok("client-env", "--client=codex").stderr
    assert rig.ok("client-env", "--client=codex", "--profile=agent").stderr == rig.ok("client-env").stderr == ""


def test_an_agent_is_told_the_running_servers_sizes_and_that_it_sees(rig, serve, slim_model):
    sizes = ["--set=slots=2", "--set=context=2048", "--set=max_tokens=300", "--set=speculation=none"]
    eyes = f"--set=mmproj={projector(rig.root / 'mmproj.gguf', 1024)}"
    with serve("--model", slim_model, *sizes, eyes, "--", "--threads", 1, env={"AMBIENT_ENGINE_HOME": str(rig.home)}):
        assert capacity(rig) == (2048, 300, True)
        assert capacity(rig, "--set=context=1024") == (1024, 256, True)
        assert capacity(rig, "--set=max_tokens=50") == (2048, 50, True)
        assert capacity(rig, "--profile=agent") == (131072, 32768, False)


@pytest.mark.parametrize(
    ("host", "origin"),
    [
        ("gpu-box", "gpu-box:8080"),
        ("gpu-box:81", "gpu-box:81"),
        ("http://127.0.0.1:18200", "127.0.0.1:18200"),
        (" HTTP://gpu-box:80/v1/ ", "gpu-box:80"),
        ("http://gpu-box/", "gpu-box:8080"),
        ("[fd00::1]", "[fd00::1]:8080"),
        ("http://[fd00::1]:81", "[fd00::1]:81"),
        *((host, None) for host in ["https://gpu-box", "a:b", "a:0", "a:65536", "a b", "a@b", "a\nb", "a:b:c", ""]),
    ],
)
def test_a_host_is_understood_as_people_write_it_or_refused(rig, host, origin):
    if origin:
        assert ambient(rig, "--host", host)[0] == f"http://{origin}/v1/chat/completions"
    else:
        result = rig.run("client-env", "--host", host)
        assert (result.returncode, result.stdout) == (2, "")


def test_with_no_profile_named_the_running_server_is_described(rig, serve, tiny_model):
    def launch(alias, *args):
        model = ["--model", tiny_model("q2_0") / "target.gguf", "--set=context=1024", f"--set=alias={alias}"]
        return serve(*model, *args, "--", "--threads", 1, env={"AMBIENT_ENGINE_HOME": str(rig.home)})

    key, route = 'a,"b"$c', "/v1/chat/completions"
    unstarted = [f"http://127.0.0.1:8080{route}", DEFAULT_ID, None]
    with launch("first", "--api-key-file", write(rig.root / "keys", f"{key}\r\nother\r\n")) as first:
        (rig.root / "keys").unlink()
        assert ambient(rig) == [first.url + route, "first", key]
        assert ambient(rig, "--host", first.url) == ambient(rig)
        assert ambient(rig, "--set=alias=mine", "--set=api_key=other") == [first.url + route, "mine", "other"]
        assert ambient(rig, "--profile", "default") == ambient(rig, "--port", 8080) == unstarted

        sdk = exported(rig, "--client", "openai")
        body = {"model": sdk["OPENAI_MODEL"], "messages": [{"role": "user", "content": "hi"}], "max_tokens": 1}
        headers = {"Authorization": f"Bearer {sdk['OPENAI_API_KEY']}"}
        request = urllib.request.Request(
            sdk["OPENAI_BASE_URL"] + "/chat/completions", json.dumps(body).encode(), headers
        )
        with DIRECT.open(request, timeout=60) as response:
            assert json.load(response)["model"] == "first"

        with launch("second", "--set=api_key=inline,other") as second:
            assert "choose one with --port" in rig.fails("client-env")
            assert ambient(rig, "--port", second.port) == [second.url + route, "second", "inline"]
    assert ambient(rig) == unstarted
