"""What `launch` and `status` make of the engine's report."""

import json

from rig import Rig

from support.sandbox import free_port, write

REPORT = {
    "format": 1,
    "device": "CUDA0",
    "rtx_occupancy": False,
    "features": [
        {"name": "matvec", "state": "on"},
        {"name": "attention", "state": "off", "why": "the cache is q8_0", "asked": False, "cost": "it is slower"},
        {"name": "draft-chain", "state": "unused", "why": "there is no MTP drafter"},
    ],
    "memory": [
        {"name": "weights", "device_bytes": 5000 << 20, "host_bytes": 300 << 20},
        {"name": "KV", "device_bytes": 2048 << 20, "host_bytes": 0},
    ],
}
DRAFTS = {
    "passes": 100,
    "tokens": 450,
    "accepted_by_source": {"drafter": 150, "earlier_reply": 200, "prompt": 0},
    "by_position": [{"drafted": 100, "accepted": accepted} for accepted in (90, 80, 70, 60, 50)],
    "steps": {"made": 300, "tested": 200, "right": 150},
    "shortlist": {"tokens": 32768, "tested": 400, "outside": 8},
    "costs": [
        {
            "sequences": 1,
            "context": 4096,
            "passes": [{"columns": 1, "ms": 4}, {"columns": 16, "ms": 5.8}],
            "chains": [{"steps": 3, "ms": 0.9}],
        }
    ],
}
LOSS = "the fast path attention is off (the cache is q8_0), so it is slower"


def test_a_fast_path_that_is_off_is_said_with_its_cost_and_status_has_the_real_memory(rig: Rig) -> None:
    write(rig.root / "report", json.dumps(REPORT))
    with rig.serving() as server:
        status, [live] = rig.ok("status").stdout, rig.json("status")["servers"]
        for said in (server.log, status):
            assert LOSS in said
            assert "draft-chain" not in said
    assert "on the card 7,048 MiB (weights 5,000; KV 2,048)" in status
    assert "on the host 300 MiB (weights 300)" in status
    assert (live["state"], live["engine"]["memory"]) == ("serving", REPORT["memory"])
    assert live["engine"]["features"][1] == REPORT["features"][1]


def test_status_shows_how_drafts_have_fared_once_there_was_a_pass(rig: Rig) -> None:
    def shown(drafts: object) -> str:
        write(rig.root / "report", json.dumps(REPORT | {"drafts": drafts}))
        return " ".join(rig.ok("status").stdout.split())

    with rig.serving():
        assert (
            "a pass 4.50 tokens (model 1.00; earlier reply 2.00; drafter 1.50) "
            "by position 1: 90%, 2: 80%, 3: 70%, 4: 60% "
            "drafter 75% of its tokens were right; its list of 32768 lacked 2% "
            "costs 1 at once, with up to 4096 tokens of context ms by columns 1: 4.00, 16: 5.80 ms by steps 3: 0.90"
        ) in shown(DRAFTS)
        assert rig.json("status")["servers"][0]["engine"]["drafts"]["costs"] == DRAFTS["costs"]
        assert "were right not in use 1 at once" in shown(
            DRAFTS | {"costs_given": True, "shortlist": {"tokens": 0, "tested": 0, "outside": 0}}
        )
        for idle in (None, DRAFTS | {"passes": 0}):
            assert "on the card" in shown(idle) and "a pass" not in shown(idle)


def test_the_measuring_switch_is_not_left_on_unnoticed(rig: Rig) -> None:
    write(rig.root / "report", json.dumps(REPORT | {"rtx_occupancy": True}))
    with rig.serving() as server:
        assert all("AMBIENT_RTX_OCCUPANCY is set" in said for said in (server.log, rig.ok("status").stdout))


def test_a_server_without_the_route_serves_with_no_word_of_it(rig: Rig) -> None:
    with rig.serving() as server:
        assert "fast path" not in server.log + rig.ok("status").stdout
        assert rig.json("status")["servers"][0]["engine"] is None


def test_an_unreadable_report_does_not_stop_the_launch(rig: Rig) -> None:
    write(rig.root / "report", json.dumps({"format": 2}))
    with rig.serving() as server:
        assert "no telling which fast paths are on: the engine's report has format 2" in server.log
        assert rig.json("status")["servers"][0]["state"] == "serving"


def test_status_says_when_the_build_has_an_older_releases_engine(rig: Rig) -> None:
    assert "build fake has the engine of an older release" in rig.ok("status", "--port", free_port()).stdout
    assert "older release" in rig.json("status", "--port", free_port())["outdated"]
    rig.install_build(engine=None)
    assert rig.json("status", "--port", free_port())["outdated"] is None


def test_launch_and_status_say_what_no_gate_covered(rig: Rig) -> None:
    assert rig.json("status", *rig.files, "--port", free_port())["ungated"] is None
    verdict = {"format": 1, "passed": True, "summary": "", "conditions": "", "turn_ms": None}
    write(rig.home / "builds/fake/gate.json", json.dumps(verdict))
    with rig.serving() as server:
        ungated = rig.json("status", *rig.files)["ungated"]
        assert "build fake was not gated with any profile on record" in ungated
        assert f"note: {ungated}" in server.log
        assert ungated in rig.ok("status", *rig.files).stdout


def test_status_speaks_of_the_profile_that_runs_unless_another_is_named(rig: Rig) -> None:
    with rig.serving("--profile", "two-slots"):
        shown, status = rig.ok("status").stdout, rig.json("status")
        assert "  profile     two-slots\n" in shown and "is not here" not in shown
        assert [file["path"] for file in status["weights"]] == [str(rig.target), str(rig.drafter)]
        assert status["servers"][0]["recent"] is None
        assert "is not here" in rig.ok("status", "--profile", "default").stdout
    assert "is not here" in rig.ok("status", "--port", free_port()).stdout
