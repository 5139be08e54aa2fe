"""`client-env` for each client, from a profile and from the server that is running."""

import json
import subprocess
import urllib.request

import pytest

from support.sandbox import write
from support.server import DIRECT

DEFAULT_ID = "Ternary-Bonsai-2-27B-PTQ1_0"


def exported(rig, *args):
    """The variables that a child of a shell has after `eval`."""
    script = ["sh", "-c", 'eval "$1" && /usr/bin/env', "sh", rig.ok("client-env", *args).stdout]
    lines = subprocess.check_output(script, env={}, text=True).splitlines()
    return dict(line.split("=", 1) for line in lines if line.startswith(("OPENAI", "ANTHROPIC")))


def ambient(rig, *args):
    return [rig.json("client-env", *args).get(f"AMBIENT_UNDERSTAND_{name}") for name in ("URL", "MODEL", "API_KEY")]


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
