"""Readiness, signals and supervision, against a server that misbehaves on request."""

import json
import os
import signal
import socket
import threading
import time
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from rig import Rig, is_alive

from support.nvidia import VERSION_MISMATCH
from support.sandbox import free_port, wait_until, write


def test_ready_comes_after_a_wide_warm_up_on_the_chosen_card(rig: Rig) -> None:
    dead_proxy = f"http://127.0.0.1:{free_port()}"
    rig.env |= {"http_proxy": dead_proxy, "HTTP_PROXY": dead_proxy}
    with rig.serving() as server:
        assert "on Fake RTX, drafting (45 of 90" in server.log
        assert len(json.loads((rig.root / "request").read_text())["messages"][0]["content"].split()) > 300
    assert rig.starts[0]["env"]["CUDA_VISIBLE_DEVICES"] == "GPU-0000-fake"


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("exits", "ended before it was ready (exit status: 3)"),
        ("out-of-memory", "failed its first request: the server answered 500: failed to allocate"),
        ("no-drafts", "drafts nothing"),
        ("no-cuda", "would fall back to the CPU: ggml_cuda_init: failed"),
    ],
)
def test_a_server_that_is_not_ready_is_a_failure(rig: Rig, fault: str, reason: str) -> None:
    rig.misbehave(fault)
    said = rig.fails("launch", *rig.files, "--port", free_port())
    assert reason in said
    assert "Ready" not in said
    assert not any(is_alive(start["pid"]) for start in rig.starts)


def test_a_drafter_that_is_hardly_ever_right_is_warned_of(rig: Rig) -> None:
    rig.misbehave("rejects")
    with rig.serving() as server:
        assert "warning: 1 of 90 drafted tokens were accepted" in server.log


def test_an_upgraded_driver_asks_for_a_reboot(rig: Rig) -> None:
    rig.env["FAKE_STATUS"] = str(VERSION_MISMATCH)
    assert "reboot" in rig.refusal(*rig.files)


def test_a_taken_port_names_its_holder(rig: Rig) -> None:
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as holder:
        assert f"(pid {os.getpid()})" in rig.refusal(*rig.files, "--port", holder.getsockname()[1])


def test_another_server_that_answers_first_is_not_taken_for_ours(rig: Rig) -> None:
    class Healthy(SimpleHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.end_headers()

    rig.misbehave("never-binds")
    port = free_port()
    with rig.start("launch", *rig.files, "--port", port) as launch:
        wait_until(lambda: rig.starts)
        with HTTPServer(("127.0.0.1", port), Healthy) as other:
            other.handle_request()
            assert "not the server that was just started" in launch.communicate(timeout=60)[1]


def test_keys_travel_in_the_environment_only(rig: Rig) -> None:
    key_file = write(rig.root / "keys", "\ufeff# ours\r\n first \r\n\r\nse,cond\r\n")
    with rig.serving("--api-key-file", key_file, "--", "--api-key", "third") as server:
        [start] = rig.starts
        assert start["env"]["LLAMA_API_KEY"] == 'third,first,"se,cond"'
        visible = " ".join([*start["arguments"], server.log, rig.ok("status", "--json").stdout])
    assert not [key for key in ("first", "se,cond", "third") if key in visible]


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_signal_leaves_an_orphan(rig: Rig, sent: signal.Signals) -> None:
    with rig.serving("--supervise") as server:
        server.process.send_signal(sent)
        assert server.process.wait(timeout=30) == (-sent if sent == signal.SIGKILL else 0)
        wait_until(lambda: not is_alive(rig.starts[0]["pid"]), seconds=10)
    assert len(rig.starts) == 1


def test_a_signal_during_loading_stops_the_server(rig: Rig) -> None:
    rig.misbehave("never-binds")
    with rig.start("launch", *rig.files, "--port", free_port()) as launch:
        wait_until(lambda: rig.starts)
        launch.terminate()
        assert launch.wait(timeout=30) == 0
    assert not is_alive(rig.starts[0]["pid"])


def test_without_supervision_a_death_is_an_error(rig: Rig) -> None:
    with rig.serving() as server:
        os.kill(rig.starts[0]["pid"], signal.SIGKILL)
        assert server.process.wait(timeout=30) == 1
        assert "ended while serving" in server.log


@pytest.mark.parametrize("fault", ["frozen", "slots-hang"])
def test_a_healthy_looking_server_without_progress_is_killed_and_replaced(rig: Rig, fault: str) -> None:
    rig.misbehave(fault, "ignores-term")
    with rig.serving("--supervise", "--set", "stall_seconds=1") as server:
        wait_until(lambda: "made no progress" in server.log)
        rig.misbehave()
        wait_until(lambda: server.log.count("Ready at") == 2)
        assert [is_alive(start["pid"]) for start in rig.starts] == [False, True]


def test_a_busy_server_that_makes_progress_is_left_alone(rig: Rig) -> None:
    with rig.serving("--supervise", "--set", "stall_seconds=1") as server:
        time.sleep(6)
        assert "stuck" not in server.log


def test_supervision_waits_for_the_gpu_but_not_for_ever(rig: Rig) -> None:
    rig.misbehave("no-cuda")
    said = rig.refusal(*rig.files, "--supervise", "--set", "gpu_wait_seconds=1")
    assert "Waiting up to 1 s for the GPU" in said
    threading.Timer(3, rig.misbehave).start()
    with rig.serving("--supervise") as server:
        assert "Waiting up to 120 s for the GPU" in server.log


def test_supervision_gives_up_on_a_server_that_never_starts(rig: Rig) -> None:
    rig.misbehave("exits")
    said = rig.fails("launch", *rig.files, "--port", free_port(), "--supervise")
    assert [line for line in said.splitlines() if "Restarting" in line] == ["Restarting in 1 s", "Restarting in 2 s"]


def test_systemd_is_told_when_the_server_is_ready(rig: Rig) -> None:
    name = f"ambient-engine-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0{name}")
        manager.settimeout(30)
        rig.env["NOTIFY_SOCKET"] = f"@{name}"
        with rig.serving("--supervise"):
            assert manager.recv(64) == b"READY=1\n"
