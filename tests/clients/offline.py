"""A network that has only loopback. No client runs anywhere else."""

import shutil
import subprocess
from contextlib import contextmanager

import pytest


@contextmanager
def offline_network():
    """Yields the words that run a command in a new network namespace."""
    unshare = ["unshare", "--map-root-user", "--net"]
    if missing := [program for program in ("unshare", "nsenter", "ip") if not shutil.which(program)]:
        pytest.skip(f"{missing[0]} is not installed")
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("this user may not create a network namespace")
    # It lasts until its input is closed, so it cannot outlive the tests.
    holder = [*unshare, "sh", "-c", "ip link set lo up && echo up && exec cat"]
    with subprocess.Popen(holder, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "up\n"
        yield ["nsenter", f"--target={process.pid}", "--user", "--net", "--preserve-credentials"]
