"""A home to prove builds in, and builds that only pretend."""

import json
import shlex
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from support.adapters import write_adapter
from support.gguf_file import Gguf
from support.sandbox import Sandbox, free_port, is_listening, wait_until, write
from support.server import serving

FAKE = [sys.executable, "-S", str(Path(__file__).with_name("fake_llama.py"))]


def outcomes(candidate):
    return {check["name"]: check["outcome"] for check in candidate["checks"]}


def details(candidate):
    return {check["name"]: check["detail"] for check in candidate["checks"]}


def failures(candidate):
    return {check["name"]: check["detail"] for check in candidate["checks"] if check["outcome"] == "fail"}


def adapter(model, path):
    """Writes a LoRA for one matrix."""
    return write_adapter(Gguf.read(model), path, {"blk.0.ffn_up": 4})


class Yard(Sandbox):
    def __init__(self, cli, root, model):
        super().__init__(cli, root)
        self.model = model
        self.files = ["--model", model / "target.gguf", "--drafter", model / "drafter.gguf"]

    def install(self, name, script, **differences):
        """Adds a build whose programs are this shell script."""
        directory = self.home / "builds" / name
        manifest = {"format": 1, "id": name, "created": 0, "upstream": "mainline", "commit": "0", "engine": "0"}
        manifest |= {"backend": "cpu", "architectures": [], "cpu_features": [], "compiler": "", "cuda": None}
        write(directory / "manifest.json", json.dumps(manifest | {"defines": {}} | differences))
        for program in ("llama-server", "llama-perplexity"):
            write(directory / "bin" / program, f"#!/bin/sh\n{script}\n", executable=True)
        return name

    def fake(self, name, *faults, **differences):
        return self.install(name, f'FAKE_FAULTS="{" ".join(faults)}" exec {shlex.join(FAKE)} "$@"', **differences)

    def report(self, *args, status=0):
        """The JSON of a measuring command on the tiny model."""
        result = self.run(args[0], "--json", *self.files, *args[1:])
        assert result.returncode == status and result.stdout, result.stderr + result.stdout
        return json.loads(result.stdout)

    def gate(self, *args, status=0):
        return self.report("gate", "--turns", 2, "--runs", 1, *args, status=status)

    def serving(self, *args, **variables):
        arguments = list(map(str, [*self.files, *args]))
        return serving(self.cli, "launch", arguments, self.env | variables, self.root / "log")

    def launched(self, *args, **variables):
        """What `launch` has said by the time that it serves."""
        with self.serving(*args, **variables) as server:
            return server.log

    @property
    def active(self):
        active = self.json("status", "--port", free_port())["active"]
        return active["build"]["id"], active["reason"]

    @contextmanager
    def endpoint(self, *faults, **variables):
        port = free_port()
        command = [*FAKE, "--port", str(port), "--alias", "<b>fake</b>"]
        with subprocess.Popen(command, env={"FAKE_FAULTS": " ".join(faults)} | variables) as process:
            try:
                wait_until(lambda: is_listening(port))
                yield f"http://127.0.0.1:{port}"
            finally:
                process.kill()
