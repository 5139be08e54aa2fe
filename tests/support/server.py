"""A server started through the command line."""

import json
import re
import subprocess
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support.sandbox import free_port, wait_until

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Server:
    url: str
    process: subprocess.Popen[bytes]
    log_path: Path

    @property
    def port(self) -> int:
        return int(self.url.rpartition(":")[2])

    @property
    def log(self) -> str:
        """Everything that the command and the server have printed so far."""
        return self.log_path.read_text(errors="replace")

    def get(self, path: str) -> Any:
        with DIRECT.open(self.url + path, timeout=60) as response:
            return json.load(response)

    def metrics(self, prefix: str = "ambient") -> dict[str, int]:
        """The whole numbers in /metrics."""
        with DIRECT.open(self.url + "/metrics", timeout=60) as response:
            found = re.findall(rf"^{prefix}:(\w+) (\d+)$", response.read().decode(), re.M)
        return {name: int(value) for name, value in found}

    def open(self, path: str, body: object) -> Any:
        headers = {"Content-Type": "application/json"}
        return DIRECT.open(urllib.request.Request(self.url + path, json.dumps(body).encode(), headers), timeout=600)

    def post(self, path: str, body: object) -> Any:
        with self.open(path, body) as response:
            return json.load(response)

    @contextmanager
    def stream(self, path: str, body: dict[str, object]) -> Iterator[Iterator[Any]]:
        """The events of a streamed reply. Leaving the block hangs up."""
        with self.open(path, body | {"stream": True}) as response:
            yield (json.loads(line[len("data: ") :]) for line in response if line.startswith(b"data: {"))


@contextmanager
def serving(cli: Path, subcommand: str, args: list[str], env: dict[str, str], log_path: Path) -> Iterator[Server]:
    """Run `launch` or `up` on a free port, from when it announces its address until the block ends."""
    port = free_port()
    command = [str(cli), subcommand, "--port", str(port), *args]
    with log_path.open("wb") as log, subprocess.Popen(command, env=env, stdout=log, stderr=log) as process:
        server = Server(f"http://127.0.0.1:{port}", process, log_path)
        try:
            wait_until(lambda: f"{server.url}/v1" in server.log or process.poll() is not None, seconds=300)
            assert process.poll() is None, server.log
            yield server
        finally:
            process.terminate()
