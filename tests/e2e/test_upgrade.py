"""A server goes on serving while a new release's engine compiles, and the change of build is one restart."""

import socket
from pathlib import Path

import pytest
from machine import COMMITS

from support.sandbox import wait_until, write
from support.server import serving


def launch(machine, **variables):
    return serving(machine.cli, "launch", machine.files, machine.env | variables, machine.root / "launched")


def served(machine):
    return [Path(start["TOY_PATH"]).parents[1].name for start in machine.starts]


def source_file(machine, name):
    return machine.home / "sources" / COMMITS["mainline"] / name


def test_up_compiles_at_low_priority_beside_the_old_server_and_then_takes_its_place(machine):
    old, niceness, go = machine.build_older(), machine.root / "niceness", machine.root / "go"
    pause = write(machine.root / "pause", f"nice > {niceness}; while [ ! -e {go} ]; do sleep 0.05; done")
    lists = source_file(machine, "CMakeLists.txt")
    write(lists, f"{lists.read_text()}execute_process(COMMAND timeout 60 sh {pause})\n")
    with launch(machine) as server, machine.start("up", "--port", server.port, *machine.files) as up:
        try:
            wait_until(lambda: niceness.exists() and niceness.read_text())
            assert niceness.read_text() == "19\n" and server.get("/health") == {"status": "ok"}
            go.touch()
            assert any("has replaced" in line for line in up.stderr)
            assert server.process.wait(timeout=10) == 0 and server.get("/health") == {"status": "ok"}
            assert served(machine) == [old, machine.launched] and machine.launched != old
            assert "is in use" in machine.fails("up", "--port", server.port, *machine.files)
        finally:
            up.terminate()


def test_up_leaves_the_server_alone_if_the_compile_fails_or_the_profile_is_another(machine):
    old = machine.build_older()
    write(source_file(machine, "main.c"), "not C")
    with launch(machine) as server:
        up = ["up", "--port", server.port, *machine.files]
        assert "is in use" in machine.fails(*up, "--profile", "two-slots")
        assert "the server that was running goes on" in machine.fails(*up)
        assert server.process.poll() is None and served(machine) == [old]


@pytest.mark.parametrize("starts", [True, False])
def test_a_service_changes_its_build_at_a_restart_if_the_new_one_answers(machine, starts):
    old = machine.build_older("--arch", "86,89")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        address = f"@ambient-test-{id(machine)}"
        systemd.bind(address.replace("@", "\0"))
        with launch(machine, NOTIFY_SOCKET=address) as server:
            assert "build --upgrade" in machine.fails("up", "--port", server.port, *machine.files)
            new = Path(machine.ok("build", "--upgrade").stdout.strip()).parents[1].name
            assert server.process.poll() is None and machine.launched == old != new
            assert f"the next launch tries {new}" in machine.json("status")["outdated"]
    assert machine.manifest(new)["architectures"] == [86, 89]
    if not starts:
        program = machine.root / "server"
        write(program, program.read_text().replace("exec", f'case "$TOY_PATH" in *{new}*) exit 3 ;; esac\nexec', 1))
    with launch(machine) as server:
        wait_until(lambda: "next launch" not in (machine.json("status")["outdated"] or ""))
        assert ("goes on with the older" in server.log) != starts
    assert served(machine) == [old, new if starts else old] and machine.launched == served(machine)[-1]
    if starts:
        assert "needs no upgrade" in machine.ok("build", "--upgrade").stderr
        assert machine.json("rollback")["id"] == old
        with launch(machine):
            assert served(machine)[-1] == old
