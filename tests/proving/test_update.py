"""`update` on a toy tree behind a loopback git host. The toy's programs become the fake ones."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from yard import FAKE

from support.git_host import commit, git, hosting, pin
from support.sandbox import write
from support.toy import Toy


def set_faults(toy, faults):
    python, _, script = map(json.dumps, FAKE)
    program = f"""#include <stdlib.h>
#include <unistd.h>
int main(int count, char **given) {{
    char *words[256] = {{{python}, "-S", {script}}};
    for (int i = 1; i < count; i++) words[i + 2] = given[i];
    setenv("FAKE_FAULTS", "{faults}", 1);
    return execv(words[0], words);
}}
"""
    write(toy.tree / "main.c", program)


@pytest.fixture
def toy(yard):
    toy = Toy(yard.root)
    set_faults(toy, "")
    git(toy.tree, "init")
    yard.env["AMBIENT_ENGINE_PATCHES"] = str(toy.patches)
    with hosting(toy.tree, yard.root / "packets") as address:
        pin(yard, address, commit(toy.tree, "pinned"))
        yield toy


def update(yard, *args, status=0):
    return yard.report("update", "--turns", 2, "--runs", 1, *args, status=status)


def test_a_harmless_commit_is_promoted_and_a_rollback_lasts(yard, toy):
    first = yard.json("build", "--backend", "cpu")["id"]
    assert update(yard)["outcome"] == "current"

    harmless = commit(toy.tree, "harmless")
    git(toy.tree, "tag", "--annotate", "--message", "release", "v2")
    checked = update(yard, "--check", "--to", "v2")
    assert (checked["outcome"], checked["commit"], checked["build"]) == ("hooks-apply", harmless, None)
    report = update(yard)
    assert (report["outcome"], report["commit"]) == ("promoted", harmless)
    assert yard.active == (report["build"], "promoted") and report["build"] != first
    assert update(yard)["outcome"] == "current"

    assert yard.json("rollback")["id"] == first
    assert update(yard)["outcome"] == "already-gated" and yard.active == (first, "promoted")
    assert "no branch or tag" in yard.fails("update", "--check", "--to", "v3")


def test_beside_a_server_an_update_builds_gently_and_gates_later(yard, toy):
    first = yard.json("build", "--backend", "cpu")["id"]
    toy.extend_cmake(f'execute_process(COMMAND nice OUTPUT_FILE "{yard.root}/niceness")')
    commit(toy.tree, "harmless")
    with yard.serving() as server:
        report = update(yard)
        assert report["gate"] is None and f"would slow the server on port {server.port}" in report["problem"]
        assert (yard.root / "niceness").read_text() == "19\n"
        assert yard.active == (first, "newest") and server.process.poll() is None
    assert update(yard)["outcome"] == "promoted"


def test_moving_the_pin_changes_the_forks_table_alone(yard, toy):
    pins = Path(yard.env["AMBIENT_ENGINE_PINS"])
    other = f'[other]\nrepository = "elsewhere"\ncommit = "{40 * "0"}"\nbuild_number = 7\n'
    write(pins, f"{pins.read_text()}build_number = 1\n\n{other}")
    newer = commit(toy.tree, "newer")
    subprocess.run([Path(__file__).parents[2] / "scripts/move-pin", newer[:9], pins], check=True)
    assert pins.read_text().endswith(f'commit = "{newer}"\nbuild_number = 2\n\n{other}')
    assert update(yard, "--check")["outcome"] == "current"


def test_a_broken_anchor_compile_or_gate_leaves_the_serving_build(yard, toy):
    first = yard.json("build", "--backend", "cpu")["id"]
    greeting = (toy.tree / "src/greeting.c").read_text()
    write(toy.tree / "src/greeting.c", greeting.replace("greeting(void)", "welcome(void)"))
    commit(toy.tree, "renamed")
    result = yard.run("update", *yard.files)
    assert result.returncode == 1 and "hooks/01-greeting.hook" in result.stdout and f"runs {first}" in result.stdout

    write(toy.tree / "src/greeting.c", greeting + "int broken = undeclared;\n")
    commit(toy.tree, "broken")
    report = update(yard, status=1)
    assert report["outcome"] == "build-fails" and "undeclared" in report["problem"]
    assert yard.active == (first, "newest")

    write(toy.tree / "src/greeting.c", greeting)
    set_faults(toy, "wrong:gemm")
    commit(toy.tree, "wrong")
    report = update(yard, status=1)
    assert (report["outcome"], report["active"]) == ("gate-fails", first)

    # As if the update had been killed between building and gating.
    for leftover in ("promoted", f"builds/{report['build']}/gate.json"):
        (yard.home / leftover).unlink()
    assert yard.active == (first, "newest")


def test_the_gate_builds_its_reference_when_told_to(yard, toy):
    yard.ok("build", "--backend", "cpu")
    [build] = yard.gate("--yes")["candidates"]
    checks = {check["name"]: check for check in build["checks"]}
    assert checks["reference"]["detail"].startswith("prism-stock-cpu") and checks["engine off"]["outcome"] == "pass"


def test_the_timer_runs_the_same_command_and_holds_no_key(yard):
    yard.fake("build")
    options = [*yard.files, "--to", "50% $off"]
    assert "cannot hold a key" in yard.fails("update", "--timer", "weekly", *options, "--set", "api_key=sesame")
    service, timer = map(Path, yard.ok("update", "--timer", "weekly", "--install", *options).stdout.splitlines())
    [command] = [line for line in service.read_text().splitlines() if line.startswith("ExecStart=")]
    assert command.startswith(f"ExecStart={yard.cli} update --model ") and command.endswith(' --to "50%% $$off"')
    assert "OnCalendar=weekly" in timer.read_text()
    if shutil.which("systemd-analyze"):
        subprocess.run(["systemd-analyze", "verify", service, timer], check=True)
