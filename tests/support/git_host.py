"""A git repository served on loopback."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from support.sandbox import free_port, is_listening, wait_until, write


def git(tree, *args):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", "-C", tree, *identity, *args], text=True).strip()


def commit(tree, note):
    write(tree / "note", note)
    git(tree, "add", "--all")
    git(tree, "commit", "--message", note)
    return git(tree, "rev-parse", "HEAD")


def pin(sandbox, repository, commit_id, more=""):
    pins = f'[prism]\nrepository = "{repository}"\ncommit = "{commit_id}"\n{more}'
    sandbox.env["AMBIENT_ENGINE_PINS"] = str(write(sandbox.root / "pins", pins))


@contextmanager
def hosting(tree, packet_log):
    port = free_port()
    daemon = [Path(git(tree, "--exec-path"), "git-daemon"), "--export-all", "--listen=127.0.0.1", f"--port={port}"]
    env = os.environ | {"GIT_TRACE_PACKET": str(packet_log)}
    with subprocess.Popen([*daemon, f"--base-path={tree}"], env=env, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: is_listening(port))
            yield f"git://127.0.0.1:{port}/.git"
        finally:
            server.terminate()
