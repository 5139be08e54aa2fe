"""What users of ollama and vLLM type first."""

import json
import os
import re
import signal

import pytest
from rig import Rig, is_alive, value_of

from support.sandbox import free_port, wait_until, write
from support.server import serving


def test_serve_logs_and_stop(rig: Rig) -> None:
    assert "there is no such log" in rig.fails("logs")
    with serving(rig.cli, "serve", [*rig.files, "--host", "127.0.0.1", "--supervise"], rig.env, rig.root / "log") as it:
        assert f"Ready at {it.url}/v1" in rig.ok("logs").stdout
        with rig.start("logs", "--follow", "-n", 0) as follower:
            wait_until(lambda: any("logs" in os.readlink(fd) for fd in os.scandir(f"/proc/{follower.pid}/fd")))
            os.kill(rig.starts[0]["pid"], signal.SIGKILL)
            assert any("Ready at" in line for line in follower.stdout)
            follower.terminate()
        assert f"Stopped the server on port {it.port}" in rig.ok("stop").stderr
        assert it.process.wait(timeout=5) == 0
    assert not any(is_alive(start["pid"]) for start in rig.starts)
    assert "No server is running" in rig.ok("stop").stderr
    assert rig.ok("logs").stdout.count("Ready at") == 2 and rig.ok("logs", "-n", 1).stdout.count("\n") == 1


def test_stop_asks_which_of_several_servers(rig: Rig) -> None:
    with rig.serving() as first, rig.serving() as second, rig.dropping_in("-m", rig.target) as third:
        assert "choose one with --port" in rig.fails("stop") and "choose one with --port" in rig.fails("logs")
        rig.ok("stop", "--port", first.port)
        assert (first.process.wait(timeout=5), second.process.poll(), is_alive(third["pid"])) == (0, None, True)
        rig.ok("stop", "--all")
        assert (second.process.wait(timeout=5), is_alive(third["pid"])) == (0, False)


@pytest.mark.parametrize(
    ("given", "host", "port"),
    [
        ("0.0.0.0", "0.0.0.0", "8080"),
        ("0.0.0.0:11434", "0.0.0.0", "11434"),
        ("http://localhost:9000/v1", "localhost", "9000"),
        ("::1", "::1", "8080"),
        ("[::1]:9000", "::1", "9000"),
    ],
)
def test_a_host_is_taken_as_people_type_one(rig: Rig, given: str, host: str, port: str) -> None:
    command = rig.printed("--host", given)
    assert (value_of(command, "--host"), value_of(command, "--port")) == (host, port)


def test_sizes_take_suffixes_and_one_key_sets_both_caches(rig: Rig) -> None:
    command = rig.printed("--set", "context=128k", "--set", "cache_type=q8_0", "--set", "cache_ram_mib=2G")
    flags = ["--ctx-size", "--cache-type-k", "--cache-type-v", "--cache-ram"]
    assert [value_of(command, flag) for flag in flags] == ["131072", "q8_0", "q8_0", "2048"]
    plans = [rig.json("plan", *rig.files, "--vram", size)["available"] for size in ("24G", "24GiB", "24 gb", "24576M")]
    assert {plan["device_bytes"] for plan in plans} == {rig.json("plan", *rig.files)["available"]["device_bytes"]}


def test_stored_profiles_are_listed_and_an_unknown_key_leads_to_the_list_of_keys(rig: Rig) -> None:
    write(rig.home / "profiles/tuned.toml", "format = 1\ndraft_max = 4\n")
    assert re.search(r"^tuned +Stored in", rig.ok("profile").stdout, re.M)
    said = rig.fails("launch", "--print", "--set", "zzzzzz=1")
    assert "`ambient-engine profile --keys`" in said and ".toml" not in said
    assert {"context", "draft_max"} < {key["key"] for key in rig.json("profile", "--keys")}


def test_tables_line_up_with_chinese_in_them(rig: Rig) -> None:
    write(rig.home / "profiles/客厅.toml", "format = 1\n")
    starts = {line.split()[0]: re.match(r"\S+ +", line).end() for line in rig.ok("profile").stdout.splitlines()}
    assert starts["客厅"] + 2 == starts["default"], "each of the two characters is two columns wide"


def test_doctor_asks_for_no_driver_where_the_cpu_serves(rig: Rig) -> None:
    rig.install_build(backend="cpu", architectures=[], cuda=None)
    del rig.env["LD_LIBRARY_PATH"]
    checks = json.loads(rig.ok("doctor", "--profile", "demo", "--port", free_port(), "--json").stdout)
    assert "driver" not in {check["subject"] for check in checks}


def test_a_system_unit_that_selinux_would_stop_is_warned_of(rig: Rig) -> None:
    if rig.cli.is_relative_to("/usr") or rig.cli.is_relative_to("/opt"):
        pytest.skip("SELinux lets systemd run a program from where this one lies")
    script = 'mount -t tmpfs none /sys/fs; mkdir /sys/fs/selinux; echo {} > /sys/fs/selinux/enforce; "$@"'
    said = [rig.with_own_mounts(script.format(state), "service", "--user", "ambient").stderr for state in (0, 1)]
    assert ["203/EXEC" in text for text in said] == [False, True]
