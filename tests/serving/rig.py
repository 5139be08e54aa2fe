"""A home with a fake build, a fake card and weightless model files."""

import json
import shlex
import struct
import subprocess
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from support.nvidia import install_driver
from support.sandbox import Sandbox, free_port, wait_until, write
from support.server import Server, serving


def is_alive(pid: int) -> bool:
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def value_of(command: list[str], flag: str) -> str:
    assert command.count(flag) == 1, command
    return command[command.index(flag) + 1]


def write_gguf(path: Path, keys: dict[str, str], tensor_type: int = 30, name: str = "weight") -> Path:
    """A file of string keys and one tensor of 16 two-byte weights."""

    def text(words: str) -> bytes:
        return struct.pack("<Q", len(words)) + words.encode()

    header = b"GGUF" + struct.pack("<IQQ", 3, 1, len(keys))
    header += b"".join(text(key) + struct.pack("<I", 8) + text(value) for key, value in keys.items())
    header += text(name) + struct.pack("<IQIQ", 1, 16, tensor_type, 0)
    path.write_bytes(header + bytes(-len(header) % 32 + 32))
    return path


class Rig(Sandbox):
    def __init__(self, cli: Path, root: Path, models: Path) -> None:
        super().__init__(cli, root)
        self.models = models
        self.target, self.drafter = models / "27b/target.gguf", models / "27b/drafter.gguf"
        self.files = ["--model", str(self.target), "--drafter", str(self.drafter)]
        self.env["FAKE_DIR"] = str(root)
        self.misbehave()
        install_driver(self)
        self.server = self.install_build()

    def install_build(self, **differences: object) -> Path:
        directory = self.home / "builds/fake"
        manifest = {"format": 1, "id": "fake", "created": 0, "upstream": "mainline", "commit": "0", "engine": "0"}
        manifest |= {"backend": "cuda", "architectures": [89], "cpu_features": [], "compiler": "", "cuda": "12.4"}
        write(directory / "manifest.json", json.dumps(manifest | {"defines": {}} | differences))
        return self.write_server(directory / "bin/llama-server")

    def write_server(self, path: Path) -> Path:
        program = shlex.join([sys.executable, "-S", str(Path(__file__).with_name("fake_server.py"))])
        return write(path, f'#!/bin/sh\nexec {program} "$@"\n', executable=True)

    def misbehave(self, *faults: str) -> None:
        write(self.root / "faults", " ".join(faults))

    def use_engine_without(self, *flags: str) -> None:
        self.misbehave(*(f"lacks{flag}" for flag in flags))
        (self.home / "builds/fake/server-flags.json").unlink(missing_ok=True)

    @property
    def starts(self) -> list[Any]:
        """The pid, arguments and environment of each server so far."""
        path = self.root / "starts"
        return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

    def printed(self, *args: object) -> list[str]:
        return json.loads(self.ok("launch", "--print", "--json", *self.files, *args).stdout)

    def warnings(self, *args: object) -> str:
        return self.ok("launch", "--print", *self.files, *args).stderr

    def refusal(self, *args: object) -> str:
        """What `launch` said as it refused, before starting anything."""
        port = [] if "--port" in args else ["--port", free_port()]
        with self.start("launch", *port, *args) as process:
            try:
                wait_until(lambda: self.starts or process.poll() is not None)
            finally:
                process.terminate()
            printed, said = process.communicate()
        assert (process.returncode, printed, self.starts) == (1, "", []), said
        return said

    def serving(self, *args: object) -> AbstractContextManager[Server]:
        log = self.root / f"log-{len(self.starts)}"
        return serving(self.cli, "launch", [*self.files, *map(str, args)], self.env, log)

    @contextmanager
    def dropping_in(self, *args: object) -> Iterator[Any]:
        """The start that `ambient-llama-server` makes, while its server runs."""
        command = [self.cli.with_name("ambient-llama-server"), "--port", str(free_port()), *map(str, args)]
        earlier = len(self.starts)
        with subprocess.Popen(command, env=self.env, cwd=self.root) as process:
            try:
                wait_until(lambda: len(self.starts) > earlier or process.poll() is not None)
                yield self.starts[earlier]
            finally:
                process.terminate()

    def dropped_in(self, *args: object) -> Any:
        with self.dropping_in(*args) as start:
            return start
