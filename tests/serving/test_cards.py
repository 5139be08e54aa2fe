"""One verdict on cards and drivers, whichever command asks for it."""

import json
import re

import pytest
from rig import Rig

from support.nvidia import LOST_CARD, install_driver, set_cards
from support.sandbox import free_port, write

P40, RTX_3090, RTX_4090 = "61 24 Tesla P40", "86 20 RTX 3090", "89 22 RTX 4090"


@pytest.fixture(autouse=True)
def build_for_both_cards(rig: Rig) -> None:
    rig.install_build(architectures=[86, 89])


def card_of(start) -> str:
    return start["env"].get("CUDA_VISIBLE_DEVICES")


def doctor_on_launch(rig: Rig) -> str:
    checks = json.loads(rig.run("doctor", "--json", *rig.files, "--port", free_port()).stdout)
    return "\n".join(f"{check['status']} {check['detail']}" for check in checks if check["subject"] == "launch")


@pytest.mark.parametrize(
    ("first", "remark"), [(P40, "has no code for the Tesla P40 (sm_61)"), (LOST_CARD, "card 0 does not answer")]
)
def test_every_command_passes_over_a_card_that_cannot_serve(rig: Rig, first: str, remark: str) -> None:
    _, usable = set_cards(rig, first, RTX_3090)
    with rig.serving() as server:
        assert "on RTX 3090" in server.log and remark in server.log
    assert card_of(rig.starts[0]) == card_of(rig.dropped_in("-m", rig.target)) == usable
    assert f"would take the RTX 3090, {usable}" in doctor_on_launch(rig)


@pytest.mark.parametrize(
    ("card", "driver", "build", "reason"),
    [
        (P40, "580.65.06", {}, "has no code for the Tesla P40"),
        (LOST_CARD, "580.65.06", {}, "card 0 does not answer"),
        (RTX_4090, "550.54.14", {"cuda": "13.0.88"}, "needs driver 580 or newer, and this machine has 550.54.14"),
        (RTX_4090, "535.54.03", {"cuda": "12.8.93"}, "needs driver 550 or newer"),
    ],
)
def test_launch_and_doctor_give_one_reason_when_no_card_can_serve(rig: Rig, card, driver, build, reason) -> None:
    install_driver(rig, version=driver)
    set_cards(rig, card)
    rig.install_build(**build)
    assert reason in rig.refusal(*rig.files)
    assert re.search(f"^error .*{re.escape(reason)}", doctor_on_launch(rig), re.M)


def test_uncompressed_kernels_run_on_the_older_driver(rig: Rig) -> None:
    install_driver(rig, version="535.54.03")
    rig.install_build(cuda="12.8.93", defines={"GGML_CUDA_COMPRESSION_MODE": "none"})
    with rig.serving() as server:
        assert "on Fake RTX" in server.log


def test_a_numbered_card_is_named_and_then_held_by_its_uuid(rig: Rig) -> None:
    slower, _ = set_cards(rig, RTX_3090, RTX_4090)
    rig.env["CUDA_VISIBLE_DEVICES"] = "0"
    with rig.serving() as server:
        assert f"CUDA_VISIBLE_DEVICES=0 is taken as nvidia-smi counts, so it is the RTX 3090, {slower}" in server.log
    assert card_of(rig.starts[0]) == slower
    assert card_of(rig.dropped_in("-m", rig.target)) == "0", "the drop-in leaves the number to CUDA"


def test_a_second_server_takes_the_card_that_does_not_serve(rig: Rig) -> None:
    fuller, emptier = set_cards(rig, RTX_3090, RTX_4090)
    with rig.serving(), rig.serving():
        assert list(map(card_of, rig.starts)) == [emptier, fuller]


def test_service_writes_a_unit_for_each_card_that_can_serve(rig: Rig) -> None:
    first, _, third = set_cards(rig, RTX_3090, P40, RTX_4090)
    result = rig.ok("service", "--each-card", "--install", *rig.files, "--port", 9000)
    assert "no unit for one card" in result.stderr and "Tesla P40" in result.stderr
    units = {path.name: path.read_text() for path in (rig.root / "user/.config/systemd/user").iterdir()}
    assert units.keys() == {"ambient-engine-9000.service", "ambient-engine-9001.service"}
    for port, card in [(9000, first), (9001, third)]:
        unit = units[f"ambient-engine-{port}.service"]
        assert f"Environment=CUDA_VISIBLE_DEVICES={card}\n" in unit
        assert re.findall(r"port=(\d+)", unit)[-1] == str(port)


def test_a_desktops_switch_for_low_clocks_reaches_the_server_only_from_its_profile(rig: Rig) -> None:
    name = "CUDA_DISABLE_PERF_BOOST"
    rig.env[name] = "1"
    with rig.serving():
        rig.dropped_in("-m", rig.target)
    rig.dropped_in("-m", rig.target, "--embeddings")
    with rig.serving("--profile", write(rig.root / "quiet.toml", f'[env]\n{name} = "1"')):
        assert [start["env"].get(name) for start in rig.starts] == [None, None, None, "1"]
