"""Whatever the bare server runs, the drop-in and `launch --` run, with the same meaning."""

import http.client
import itertools
import json
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
from command_lines import KEYS, Generator, Line
from list_options import options, table

from support.sandbox import free_port

LINES = 45
LAUNCH_EVERY = 5
CHAT = {"messages": [{"role": "user", "content": "hello"}]}
# An effort that nobody names follows from the thinking budget, so only this shows thinking apart from its effort.
WITH_EFFORT = CHAT | {"chat_template_kwargs": {"reasoning_effort": "medium"}}
# These follow from several options, so a default that fills a gap may move them. Each is compared if the user set it.
OWNERS = {"n_ctx": "--ctx-size", "total_slots": "--parallel", "prompt": "--reasoning", "effort": "--reasoning-effort"}


def ask(port, path, body=None, key=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        response = connection.getresponse()
        text = response.read()
        return response.status, json.loads(text) if text[:1] in (b"{", b"[") else {}
    finally:
        connection.close()


def behaviour(port, prefix):
    """What a client can tell about a server."""
    seen = {f"admits {key}": ask(port, f"{prefix}/props", key=key)[0] for key in (None, *KEYS)}
    key = next(key for key in (None, *KEYS) if seen[f"admits {key}"] == 200)

    def answer(path, body=None):
        seen[path], reply = ask(port, prefix + path, body, key)
        return reply

    props = answer("/props")
    generation = props.pop("default_generation_settings")
    seen |= {name: value for name, value in props.items() if name != "media_marker"} | generation["params"]
    seen |= {"n_ctx": generation["n_ctx"], "prompt": answer("/apply-template", WITH_EFFORT).get("prompt")}
    seen["effort"] = answer("/apply-template", CHAT | {"chat_template_kwargs": {"enable_thinking": True}}).get("prompt")
    [model] = answer("/v1/models")["data"]
    seen["names"] = [model["id"], model["aliases"], model["tags"]]
    for path in ("/metrics", "/slots"):
        answer(path)
    seen["ranks"] = answer("/v1/rerank", {"query": "hello", "documents": ["there"]}).get("results")
    # Asked for an embedding, a reranker of llama.cpp's reads past its one score.
    if not seen["ranks"]:
        seen["embedding"] = answer("/v1/embeddings", {"input": "hello"}).get("data")
    answer("/v1/chat/completions", CHAT | {"max_tokens": 2})
    return seen


class Trial:
    def __init__(self, sandbox, model):
        self.sandbox, self.model = sandbox, model

    def run(self, program, line, is_ready=lambda log: True):
        """The behaviour and the process's arguments, or None if the server does not come up."""
        port, log = free_port(), self.sandbox.root / "log"
        theirs = ["-m", str(self.model), "--port", str(port), "--threads", "1", *line.arguments]
        prefix = "/llm" * any("--api-prefix" in option.flags for option in line.options)
        with log.open("w") as output:
            process = subprocess.Popen([*program, *theirs], env=self.sandbox.env | line.variables, stderr=output)
        try:
            while process.poll() is None:
                with suppress(OSError, http.client.HTTPException):
                    if ask(port, f"{prefix}/health")[0] != 503 and is_ready(log):
                        arguments = Path(f"/proc/{process.pid}/cmdline").read_text().split("\0")[1:-1]
                        return behaviour(port, prefix), arguments, theirs
                time.sleep(0.01)
            return None
        finally:
            process.kill()
            process.wait()

    def failure(self, line):
        return f"{line.variables} {line.arguments}\n{(self.sandbox.root / 'log').read_text()[-2000:]}"


def differences(line, plain, bare, ours):
    """What the line changed in the bare server and ours does otherwise."""
    given = {flag for option in line.options for flag in option.flags}
    meant = [name for name in bare if bare[name] != plain.get(name) or OWNERS.get(name) in given]
    meant = [name for name in meant if name not in ("n_ctx", "total_slots", "effort") or OWNERS[name] in given]
    return {name: (bare[name], ours.get(name)) for name in meant if bare[name] != ours.get(name)}


def test_generated_command_lines_mean_the_same(built, cpu_build, slim_model):
    trial, generator = Trial(built, slim_model), Generator(options(cpu_build["server"]), built.root)
    bare_server, drop_in = [cpu_build["server"]], [built.cli.with_name("ambient-llama-server")]
    plain = trial.run(bare_server, Line())[0]
    outcomes = ((line, trial.run(bare_server, line)) for line in map(generator.line, range(2 * LINES)))
    served = itertools.islice(((line, bare[0]) for line, bare in outcomes if bare), LINES)
    count, tried = 0, set()
    for count, (line, bare) in enumerate(served, 1):
        ours, arguments, theirs = trial.run(drop_in, line) or pytest.fail(trial.failure(line))
        assert not differences(line, plain, bare, ours), trial.failure(line)
        given = {flag for option in line.options for flag in option.flags}
        added = arguments[: arguments.index("-m")]
        # A variable becomes an argument, and keys move to the environment.
        by_variable = {flag for option in line.options if option.variable in line.variables for flag in option.flags}
        assert not set(added) & (given - by_variable), trial.failure(line)
        assert "--api-key" in given or "--api-key-file" in given or arguments[len(added) :] == theirs

        if count % LAUNCH_EVERY == 0 and "--api-prefix" not in given:
            launched = trial.run(built.command("launch", "--"), line, lambda log: "Ready at" in log.read_text())
            assert launched and not differences(line, plain, bare, launched[0]), trial.failure(line)
        tried |= {option.flags[0] for option in line.options}
    assert count == LINES and len(tried) > 0.8 * len(generator.options)


def test_a_default_that_overruled_the_user_would_be_seen(built, cpu_build, slim_model):
    trial, line = (
        Trial(built, slim_model),
        Line(variables={"LLAMA_ARG_CHAT_TEMPLATE_KWARGS": '{"enable_thinking":false}'}),
    )
    plain, bare = (trial.run([cpu_build["server"]], it)[0] for it in (Line(), line))
    overruled = trial.run([cpu_build["server"], "--reasoning", "on"], line)[0]
    assert differences(line, plain, bare, overruled).keys() == {"prompt"}


def test_a_model_with_an_mtp_block_serves_the_same_embeddings(built, cpu_build):
    built.ok("synth", "--size", "tiny", "--type", "ptq1_0", "--mtp-inside", "--out", "inside")
    trial, line = (
        Trial(built, built.root / "inside/target.gguf"),
        Line(["--embeddings", "--pooling", "last", "-c", "512"]),
    )
    programs = [[cpu_build["server"]], [built.cli.with_name("ambient-llama-server")]]
    bare, ours = (trial.run(program, line)[0]["embedding"] for program in programs)
    launched = trial.run(built.command("launch", "--"), line, lambda log: "Ready at" in log.read_text())
    assert bare and ours == bare and launched[0]["/v1/embeddings"] == 200


def test_the_table_of_options_is_the_servers_own(cpu_build):
    listed = (Path(__file__).parents[2] / "src/setup/profile/options.txt").read_text()
    assert listed == table(cpu_build["server"]), "run scripts/list_options.py"
