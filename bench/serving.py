"""A server under measurement."""

import argparse
import json
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
DEEP_PROMPT = [300 + index * 7919 % 3000 for index in range(10_000)]


def parser_for(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cli", help="the ambient-engine binary")
    parser.add_argument("server", help="a llama-server with the engine")
    parser.add_argument("models", type=Path, help="a directory written by `synth --size 27b`")
    return parser


def files_of(args: argparse.Namespace) -> list[str]:
    return [f"--server={args.server}", f"--model={args.models}/target.gguf", f"--drafter={args.models}/drafter.gguf"]


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def used_device_mib() -> int:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, subprocess.check_output(query, text=True).split()))


@contextmanager
def serving(launch: list[str], env: dict[str, str] | None = None, seconds: float = 600) -> Iterator[str]:
    """Runs a `launch` command on a free port, and yields its URL once it is ready. An error gets the log's end."""
    port, deadline = free_port(), time.monotonic() + seconds
    with tempfile.TemporaryDirectory() as cache, tempfile.NamedTemporaryFile() as log:
        # A server deletes the stored conversations that it is not to keep, so it must never see the user's folder.
        # Its own arguments win over --set, and the last of them over the others.
        end = launch.index("--") if "--" in launch else len(launch)
        command = [*launch[:end], f"--port={port}", "--set=cache_disk=off", f"--set=cache_dir={cache}", *launch[end:]]
        if any(word.replace("_", "-").startswith("--prefix-cache-dir") for word in launch[end:]):
            command += ["--prefix-cache-dir", cache]
        server = subprocess.Popen(command, env=env, stdout=log, stderr=log)
        try:
            while b"Ready at" not in Path(log.name).read_bytes():
                if server.poll() is not None or time.monotonic() > deadline:
                    raise OSError("the server did not get ready")
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}"
        except OSError as error:
            raise OSError(f"{error}\n{Path(log.name).read_text(errors='replace')[-3000:]}") from None
        finally:
            server.terminate()
            server.wait()


def get(url: str) -> Any:
    with DIRECT.open(url, timeout=30) as reply:
        return json.load(reply)


def post(url: str, body: object, seconds: float = 300) -> Any:
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with DIRECT.open(request, timeout=seconds) as reply:
        return json.load(reply)
