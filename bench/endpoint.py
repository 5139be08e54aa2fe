"""A llama-server under measurement."""

import json
import os
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def environment(binaries: Path, disable: str = "") -> dict[str, str]:
    """Stock and engine builds have libraries of the same names, so each gets its own first."""
    libraries = os.pathsep.join(filter(None, [str(binaries), os.environ.get("LD_LIBRARY_PATH")]))
    return os.environ | {"LD_LIBRARY_PATH": libraries, "AMBIENT_DISABLE": disable}


def device_mib() -> int:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, subprocess.check_output(query, text=True).split()))


@dataclass
class Reply:
    first_token_ms: float
    timings: dict[str, Any]

    @property
    def prompt_tokens(self) -> int:
        return int(self.timings["cache_n"] + self.timings["prompt_n"])


@dataclass
class Endpoint:
    url: str
    pid: int

    def stream(self, body: dict[str, Any]) -> Iterator[dict[str, Any]]:
        data, headers = json.dumps(body | {"stream": True}).encode(), {"Content-Type": "application/json"}
        with DIRECT.open(
            urllib.request.Request(f"{self.url}/v1/chat/completions", data, headers), timeout=120
        ) as reply:
            for line in reply:
                if line.startswith(b"data: {"):
                    chunk = json.loads(line[len("data: ") :])
                    if "error" in chunk:
                        raise RuntimeError(chunk["error"])
                    yield chunk

    def ask(self, body: dict[str, Any]) -> Reply:
        """The server sends its first chunk once it has sampled the first token."""
        start, chunks = time.perf_counter(), self.stream(body)
        first = next(chunks)
        elapsed = time.perf_counter() - start
        return Reply(1000 * elapsed, [first, *chunks][-1]["timings"])

    def host_mib(self) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split("RssAnon:")[1].split()[0]) // 1024


@contextmanager
def serve(cli: Path, binaries: Path, model: Path, profile: str, disable: str = "") -> Iterator[Endpoint]:
    """Runs the command that `launch` would, on a free port."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    env, url = environment(binaries, disable), f"http://127.0.0.1:{port}"
    files = ["--model", str(model / "target.gguf"), "--drafter", str(model / "drafter.gguf")]
    options = ["--profile", profile, "--server", str(binaries / "llama-server"), "--port", str(port)]
    command = json.loads(subprocess.check_output([str(cli), "launch", *options, *files, "--print", "--json"], env=env))
    with tempfile.TemporaryFile("w+") as log, subprocess.Popen(command, env=env, stdout=log, stderr=log) as process:
        try:
            while process.poll() is None:
                try:
                    DIRECT.open(f"{url}/health", timeout=5).close()
                    break
                except OSError:
                    time.sleep(0.1)
            yield Endpoint(url, process.pid)
        except Exception as error:
            log.seek(0)
            raise RuntimeError(log.read()[-3000:]) from error
        finally:
            process.kill()
