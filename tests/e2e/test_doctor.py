"""`doctor`, and the checks that `up` makes before its long steps."""

import json
import re
import socket
from pathlib import Path

import pytest

from support import nvidia
from support.sandbox import free_port, write


@pytest.fixture
def doctor(sandbox):
    nvcc = nvidia.toolkit(sandbox.root / "cuda", "12.4")
    sandbox.env["CUDA_HOME"] = str(nvcc.parents[1])
    return ("doctor", "--profile", "demo", "--port", free_port())


def errors(sandbox, *command):
    result = sandbox.run(*command, "--json")
    found = [check for check in json.loads(result.stdout) if check["status"] == "error"]
    assert result.returncode == bool(found)
    return {check["subject"]: " ".join([check["detail"], *check["fixes"]]) for check in found}


def test_a_sound_machine_is_described_and_told_what_is_left_to_do(sandbox, doctor):
    nvidia.install_driver(sandbox)
    report = sandbox.ok(*doctor).stdout
    assert "GPU-0000-fake Fake RTX, sm_89, 24.00 GiB free of 24.00 GiB" in report
    assert "(CUDA 12.4.1) with" in report and "passed a trial compile" in report
    assert "fix: run `ambient-engine build`" in report
    subjects = {line[8:18].strip() for line in report.splitlines()}
    assert subjects >= {"driver", "card", "nvcc", "compiler", "cmake", "disk", "memory", "port"}


@pytest.mark.parametrize(
    ("card", "reading", "remedies"),
    [
        ({"busy": 99}, "memory at 10501 of 10501 MHz, PCIe generation 4 of 4, 16 of 16 lanes (under load)", []),
        ({"busy": 99, "mhz": 10_251}, "memory at 10251 of", ["2.4% under.*0x166c5e"]),
        ({"busy": 99, "mhz": 5001}, "memory at 5001 of", ["52.4% under.*--reset-memory-clocks"]),
        ({"busy": 99, "generation": 1, "lanes": 4}, "4 of 16 lanes", ["1 of 4.*firmware", "4 of 16.*x16 slot"]),
        ({"busy": 30, "mhz": 405, "generation": 1, "lanes": 8}, "not judged); `ambient-engine bench` reads", []),
        ({"busy": None, "mhz": 405}, "not judged", []),
        ({"busy": 99, "generation": None, "lanes": 0}, "memory at 10501 of 10501 MHz (under load)", []),
        ({"busy": 99, "mhz": None, "generation": None, "lanes": None}, "the driver does not report them", []),
    ],
)
def test_the_memory_clock_and_the_link_are_judged_only_under_load(sandbox, doctor, card, reading, remedies):
    nvidia.install_driver(sandbox)
    nvidia.set_clocks(sandbox, **card)
    first, *warnings = (check for check in sandbox.json(*doctor) if check["subject"] == "clocks")
    assert first["status"] == "ok" and reading in first["detail"]
    for check, remedy in zip(warnings, remedies, strict=True):
        assert check["status"] == "warning" and re.search(remedy, " ".join([check["detail"], *check["fixes"]]))


def test_a_driver_upgraded_without_a_reboot_is_named(sandbox, doctor):
    nvidia.install_driver(sandbox, status=nvidia.VERSION_MISMATCH)
    assert errors(sandbox, *doctor)["driver"].endswith("the driver was upgraded while in use: reboot")
    assert "driver/library version mismatch" in sandbox.fails("up", "--port", free_port())
    assert not (sandbox.home / "sources").exists()


def test_an_old_card_a_broken_toolkit_and_a_taken_port_are_all_reported(sandbox, doctor):
    nvidia.install_driver(sandbox, architecture=75)
    broken = nvidia.toolkit(sandbox.root / "broken", "12.4", error="cublas_v2.h: fatal error")
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        found = errors(sandbox, *doctor[:-1], port, "--nvcc", broken)
        assert "is in use by" in sandbox.fails("up", "--demo", "--port", port)
    assert "sm_75 is too old" in found["card"]
    assert "build --yes" in found["compiler"]
    assert f"port {port} on 127.0.0.1 is in use" in found["port"]


def test_under_wsl_the_driver_is_found_off_the_search_path(sandbox, doctor):
    library = nvidia.install_driver(sandbox)
    del sandbox.env["LD_LIBRARY_PATH"]
    write(sandbox.root / "release", "5.15.167.4-microsoft-standard-WSL2\n")
    library.rename(write(sandbox.root / "overlay/wsl/lib" / library.name, ""))
    script = """
        mount --bind release /proc/sys/kernel/osrelease
        mount -t overlay -o lowerdir=overlay:/usr/lib overlay /usr/lib || exit 77
        "$@"
    """
    result = sandbox.with_own_mounts(script, *doctor)
    if result.returncode == 77:
        pytest.skip("this user may not mount an overlay")
    assert "ok      driver" in result.stdout and "under WSL, a nearly full card spills" in result.stdout


def test_a_build_for_another_processor_is_refused_before_it_runs(sandbox, toy, doctor):
    manifest = Path(sandbox.json(*toy.build)["dir"], "manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"cpu_features": ["avx2048"]}))
    assert "uses avx2048, which this processor lacks" in errors(sandbox, *doctor, "--backend", "cpu")["build"]
    assert "--portable" in sandbox.fails("launch", *doctor[1:])


def test_completions_know_the_commands(sandbox):
    assert "fetch-weights" in sandbox.ok("completions", "bash").stdout
