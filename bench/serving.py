"""A server under measurement."""

import json
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextmanager
def serving(launch: list[str], env: dict[str, str] | None, log: Path) -> Iterator[str]:
    """Runs a `launch` command on a free port, and yields its URL once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [*launch, f"--port={port}", "--set=cache_disk=off"]
    with log.open("w") as out, subprocess.Popen(command, env=env, stdout=out, stderr=out) as server:
        try:
            while "Ready at" not in log.read_text(errors="replace"):
                if server.poll() is not None:
                    raise SystemExit(log.read_text(errors="replace")[-3000:])
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


def get(url: str) -> Any:
    with DIRECT.open(url, timeout=30) as reply:
        return json.load(reply)


def post(url: str, body: object) -> Any:
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with DIRECT.open(request, timeout=300) as reply:
        return json.load(reply)
