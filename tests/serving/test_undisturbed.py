"""Nothing that another command or a closed pipe does stops a server. tests/proving has the commands that measure."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from rig import Rig, is_alive

from support.sandbox import free_port, wait_until, write


def add_newer_build(rig: Rig) -> None:
    newer = shutil.copytree(rig.home / "builds/fake", rig.home / "builds/newer")
    manifest = json.loads((newer / "manifest.json").read_text())
    write(newer / "manifest.json", json.dumps(manifest | {"id": "newer", "created": 1}))


def test_prune_leaves_the_build_that_a_supervisor_will_start_again(rig: Rig) -> None:
    with rig.serving("--supervise") as server:
        add_newer_build(rig)
        assert "which another run is using" in rig.ok("prune", "--keep", 1).stderr
        assert "stop --all" in rig.fails("prune", "--all")
        os.kill(rig.starts[0]["pid"], signal.SIGKILL)
        wait_until(lambda: server.log.count("Ready at") == 2)
    assert rig.ok("prune", "--keep", 1).stdout == f"{rig.home}/builds/fake\n"


def test_prune_takes_what_killed_runs_left_but_not_a_later_releases_build(rig: Rig) -> None:
    workspace = "base-cpu-0123456789"
    empty, later = f"{workspace}-{'0' * 10}", f"{workspace}-{'1' * 10}"
    for name in ("measuring.lock", "gate-scratch/latest", f"work/{workspace}.lock", f"builds/{empty}/manifest.json"):
        write(rig.home / name, "")
    write(rig.home / "builds" / later / "manifest.json", '{"format": 2}')
    removed = {entry["path"] for entry in rig.json("prune")}
    assert removed == {f"{rig.home}/gate-scratch", f"{rig.home}/builds/{empty}"}
    assert {path.name for path in (rig.home / "builds").iterdir()} == {"fake", later}


def test_a_full_log_moves_aside_and_the_users_copies_stay(rig: Rig) -> None:
    port = free_port()
    log = write(rig.home / f"logs/{port}.log", "earlier\n" * (1 << 20) + "!")
    copies = [write(log.with_name(f"{log.name}.{suffix}"), "theirs") for suffix in ("2", "20261231", "3.gz")]
    with rig.start("launch", *rig.files, "--port", port) as launch:
        try:
            assert any("Ready" in line for line in launch.stderr)
        finally:
            launch.terminate()
    assert all(copy.exists() for copy in copies)
    assert "Ready" in log.read_text() and "earlier" not in log.read_text() and log.stat().st_mode & 0o077 == 0
    assert log.with_name(f"{log.name}.1").read_text().startswith("earlier")


@pytest.mark.parametrize("reader", ["gone", "stalled"])
def test_supervision_outlives_the_reader_of_its_output(rig: Rig, reader: str) -> None:
    rig.misbehave("chatters")
    command = rig.command("launch", *rig.files, "--port", free_port(), "--supervise")
    with subprocess.Popen(command, env=rig.env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as launch:
        try:
            if reader == "gone":
                assert any(b"Ready" in line for line in launch.stdout)
                launch.stdout.close()
            for count in (1, 2):
                wait_until(lambda count=count: rig.run("logs", "-n", 10**5).stdout.count("Ready at") == count)
                pid = rig.starts[-1]["pid"]
                assert is_alive(pid)
                os.kill(pid, signal.SIGKILL)
        finally:
            launch.terminate()
        assert launch.wait(timeout=30) == 0


@pytest.mark.parametrize(
    "command",
    ["--help", "profile", "plan", "doctor", "status", "completions zsh", "launch --print", "synth --size tiny --out x"],
)
def test_no_command_panics_on_a_closed_or_a_full_output(rig: Rig, command: str) -> None:
    words = rig.command(*command.split(), *["--headers-only"] * command.startswith("synth"))

    def status(output: int) -> int:
        return subprocess.run(words, env=rig.env, cwd=rig.root, stdout=output, stderr=output).returncode

    reading, closed = os.pipe()
    os.close(reading)
    assert status(closed) == status(subprocess.DEVNULL)
    os.close(closed)
    with open("/dev/full", "w") as full:
        assert status(full.fileno()) in (0, 1)
