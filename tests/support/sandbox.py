"""The command line, run in a home and an environment of its own."""

import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

INHERITED = ("PATH", "SSL_CERT_FILE", "SSL_CERT_DIR")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"the condition did not hold within {seconds} s"
        time.sleep(0.02)


def write(path: Path, text: str, executable: bool = False) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    if executable:
        path.chmod(0o755)
    return path


def snapshot(tree: Path) -> dict[str, bytes]:
    return {str(path.relative_to(tree)): path.read_bytes() for path in tree.rglob("*") if path.is_file()}


class Sandbox:
    def __init__(self, cli: Path, root: Path) -> None:
        self.cli = cli
        self.root = root
        self.env = {name: os.environ[name] for name in INHERITED if name in os.environ}
        self.env["HOME"] = str(root / "user")
        # No test may find this machine's own GPU through Vulkan.
        self.env["VK_DRIVER_FILES"] = self.env["VK_ICD_FILENAMES"] = str(root / "no driver")
        # Rust would look for itself under the new HOME.
        for name, folder in {"RUSTUP_HOME": ".rustup", "CARGO_HOME": ".cargo"}.items():
            self.env[name] = os.environ.get(name, str(Path.home() / folder))
        self.move_home("engine home")

    def move_home(self, name: str) -> None:
        self.home = self.root / name
        self.env["AMBIENT_ENGINE_HOME"] = str(self.home)

    def command(self, *args: object) -> list[str]:
        return [str(self.cli), *map(str, args)]

    def start(self, *args: object) -> subprocess.Popen[str]:
        return self._spawn(self.command(*args))

    def run(self, *args: object) -> subprocess.CompletedProcess[str]:
        return self._finish(self.start(*args))

    def ok(self, *args: object) -> subprocess.CompletedProcess[str]:
        result = self.run(*args)
        assert result.returncode == 0, result.stderr
        return result

    def json(self, *args: object) -> Any:
        return json.loads(self.ok(*args, "--json").stdout)

    def fails(self, *args: object) -> str:
        """What a command said as it failed cleanly."""
        result = self.run(*args)
        assert (result.returncode, result.stdout) == (1, ""), result.stderr
        return result.stderr

    def with_own_mounts(self, script: str, *args: object) -> subprocess.CompletedProcess[str]:
        """Run a shell script, with the command as "$@", where it may mount file systems that only it sees."""
        unshare = ["unshare", "--map-root-user", "--mount"]
        if not shutil.which("unshare") or subprocess.run([*unshare, "true"], capture_output=True).returncode:
            pytest.skip("this user may not create a mount namespace")
        return self._finish(self._spawn([*unshare, "sh", "-ec", script, "sh", *self.command(*args)]))

    def limit_path(self, *programs: str) -> Path:
        """Leave only these programs on PATH, and return the directory that holds them."""
        directory = self.root / "bin"
        directory.mkdir()
        for name in programs:
            (directory / name).symlink_to(shutil.which(name))
        self.env["PATH"] = str(directory)
        return directory

    def _spawn(self, command: list[str]) -> subprocess.Popen[str]:
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, env=self.env, cwd=self.root, text=True, **pipes)

    @staticmethod
    def _finish(process: subprocess.Popen[str]) -> subprocess.CompletedProcess[str]:
        try:
            stdout, stderr = process.communicate(timeout=900)
        finally:
            process.kill()
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)
