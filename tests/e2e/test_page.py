"""Getting the chat page for a build, on a toy tree with a stand-in for npm."""

import os
import shutil
import socket
import time
from pathlib import Path

import pytest

from support.sandbox import free_port, wait_until, write

NPM = """\
#!/bin/sh
echo "$*" >> "$HOME/calls"
if [ -f "$HOME/on-$1" ]; then . "$HOME/on-$1"; fi
if [ "$1" = run ]; then mkdir dist; cat words > dist/index.html; fi
"""
# The toy publishes the page as a library, which is all that a build keeps besides its programs.
EMBED = """\
add_custom_command(OUTPUT tools/ui/embedded COMMAND sh ${CMAKE_SOURCE_DIR}/embed.sh ${CMAKE_SOURCE_DIR}/tools/ui/dist)
add_custom_target(page DEPENDS tools/ui/embedded)
add_dependencies(llama-server page)"""
SKIPPED = "going on without the chat page"


@pytest.fixture
def machine(sandbox, toy):
    toy.extend_cmake(EMBED)
    script = 'mkdir -p bin; cat "$1/index.html" > bin/page.so; ! grep -qf "$HOME/refused" bin/page.so'
    write(toy.tree / "embed.sh", script)
    write(toy.tree / "tools/ui/package.json", '{"scripts": {"build": "mkdir dist && cp words dist/index.html"}}')
    write(toy.tree / "tools/ui/words", "the real page")
    sandbox.user = write(Path(sandbox.env["HOME"], "calls"), "").parent
    write(sandbox.user / "refused", "")
    sandbox.npm = write(sandbox.root / "node/npm", NPM, executable=True)
    sandbox.env["PATH"] = f"{sandbox.npm.parent}:{sandbox.env['PATH']}"
    return sandbox


def build(machine, toy, *options):
    """The build's directory, what it shows at `/`, and the lines about a missing page."""
    result = machine.ok(*toy.build, *options)
    directory = Path(result.stdout.strip()).parents[1]
    notes = [line for line in result.stderr.splitlines() if SKIPPED in line]
    return directory, (directory / "bin/page.so").read_text(), notes


def calls(machine):
    return (machine.user / "calls").read_text().splitlines()


def test_the_page_is_made_once_without_install_scripts_and_its_bytes_are_in_the_id(machine, toy):
    first, shown, notes = build(machine, toy)
    assert (shown, notes) == ("the real page", [])
    assert build(machine, toy)[0] == first and build(machine, toy, "--stock")[1] == "the real page"
    assert [call.split()[0] for call in calls(machine)] == ["ping", "ci", "run"]
    assert all("--ignore-scripts" in call for call in calls(machine))
    assert not list(machine.home.glob("pages/*.partial")) and not (toy.tree / "tools/ui/dist").exists()

    shutil.rmtree(machine.home / "builds")
    next(machine.home.glob("pages/*/index.html")).write_text("other bytes")
    other, shown, _ = build(machine, toy)
    assert shown == "other bytes" and other != first


def test_each_failure_is_one_line_and_a_notice_and_a_later_build_only_adds_the_page(machine, toy):
    for step, fault, cause in [
        ("ping", "exit 127", "npm is not on PATH"),
        ("ping", "echo npm error code ENOTFOUND; exit 1", "registry does not answer"),
        ("ci", "echo npm error code EBADENGINE; exit 1", "Node.js is too old"),
        ("ci", "exit 124", "time limit"),
        ("run", "exit 0", "making it failed"),
        ("run", "mkdir dist; echo half > dist/index.html; exit 1", "making it failed"),
    ]:
        shutil.rmtree(machine.home / "builds", ignore_errors=True)
        script = write(machine.user / f"on-{step}", fault)
        without, shown, (note,) = build(machine, toy)
        assert cause in note and cause in shown and "ambient-engine build" in shown and str(machine.root) not in shown
        script.unlink()

    objects = {path: path.stat().st_mtime_ns for path in machine.home.glob("work/*/build/CMakeFiles/llama*/**/*.o")}
    write(machine.user / "on-ping", "exit 1")
    assert build(machine, toy)[0] == without
    write(machine.user / "on-ping", "echo npm error code E404; exit 1")
    later, shown, notes = build(machine, toy)
    assert (shown, notes) == ("the real page", []) and later != without
    assert objects and objects == {path: path.stat().st_mtime_ns for path in objects}


def test_the_switch_keeps_npm_from_running(machine, toy):
    machine.env["AMBIENT_ENGINE_PAGE"] = "never"
    assert "set it to on or off" in machine.fails(*toy.build)
    machine.env["AMBIENT_ENGINE_PAGE"] = "off"
    assert "AMBIENT_ENGINE_PAGE is off" in build(machine, toy)[1] and not calls(machine)


def test_a_page_or_notice_that_the_tree_refuses_does_not_fail_the_build(machine, toy):
    write(machine.user / "refused", "the real page\n")
    assert "would not embed it" in build(machine, toy)[1]
    write(machine.user / "refused", "page\n")
    assert build(machine, toy, "--stock")[1] == ""


def test_a_page_that_lies_in_the_tree_is_left_as_it_is(machine, toy):
    write(toy.tree / "tools/ui/dist/index.html", "my own")
    assert build(machine, toy)[1:] == ("my own", []) and not calls(machine)


def test_npm_and_its_children_end_with_a_killed_build(machine, toy):
    write(machine.user / "on-ci", 'sleep 300 & echo $! > "$HOME/new"; mv "$HOME/new" "$HOME/pid"; wait')
    with machine.start(*toy.build) as process:
        wait_until((machine.user / "pid").exists)
        process.kill()
    child = Path("/proc", (machine.user / "pid").read_text().strip(), "cwd")
    wait_until(lambda: not child.exists(), seconds=10)
    (machine.user / "on-ci").unlink()
    assert build(machine, toy)[1] == "the real page"


@pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")
@pytest.mark.parametrize("is_listening", [False, True], ids=["refused", "silent"])
def test_the_real_npm_gives_up_in_seconds_without_a_network(machine, toy, is_listening):
    machine.env["PATH"] = os.environ["PATH"]
    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1] if is_listening else free_port()
        machine.env["npm_config_registry"] = f"http://127.0.0.1:{port}"
        with machine.start(*toy.build) as process:
            wait_until(lambda: list(machine.home.glob("pages/*.log")))
            started = time.monotonic()
            note = next(line for line in process.stderr if SKIPPED in line)
            waited = time.monotonic() - started
            process.communicate()
    assert "registry does not answer" in note and waited < 20 and process.returncode == 0
