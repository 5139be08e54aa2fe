"""Measuring never competes with a server."""

import pytest

from support.nvidia import install_driver, set_cards
from support.sandbox import wait_until, write


@pytest.mark.parametrize("command", ["gate", "bench", "tune"])
def test_measuring_does_not_start_beside_a_server(yard, command):
    yard.fake("build")
    with yard.serving() as server:
        said = yard.fails(command, *yard.files)
        assert f"measuring would slow the server on port {server.port}" in said and "--beside-server" in said
    assert not (yard.home / "builds/build/gate.json").exists()


def test_it_does_when_told_to_or_on_another_card(yard):
    install_driver(yard)
    yard.fake("build", backend="cuda", architectures=[89])
    bench = ("bench", "--runs", 1, "--turns", 0)
    with yard.serving():
        assert yard.report(*bench, "--beside-server")["results"][0]["device"] == "Fake RTX"
        set_cards(yard, "89 24 Fake RTX", "89 20 Spare RTX")
        assert yard.report(*bench)["results"][0]["device"] == "Spare RTX"


def test_a_gate_clears_only_its_own_files_from_its_folder(yard):
    yard.fake("build")
    theirs = write(yard.home / "gate-scratch/notes.txt", "theirs")
    assert yard.gate()["promoted"] == "build"
    assert list(theirs.parent.iterdir()) == [theirs]


def test_a_gate_ends_without_a_verdict_when_a_server_starts(yard):
    yard.fake("build")
    yard.env["FAKE_REQUESTS"] = str(yard.root / "requests")
    with yard.start("gate", *yard.files, "--runs", 1000) as gate:
        wait_until((yard.root / "requests").exists)
        with yard.serving() as server:
            assert gate.poll() == 1, "the gate is gone before the server is ready"
            assert f"giving way to the server on port {server.port}" in gate.stderr.read()
    assert not (yard.home / "builds/build/gate.json").exists()
    assert yard.ok("prune").stdout == f"{yard.home}/gate-scratch\n"
