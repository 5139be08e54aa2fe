"""A build that answers wrongly is never Ready, and `up` ends on one that answers rightly."""

import json
import shutil

import pytest
from machine import KEEPS_OLD

from support import nvidia
from support.gguf_file import Gguf
from support.sandbox import free_port, write
from support.server import serving

CHECKING = "answers rightly\n"


def record_of(sandbox):
    return json.loads((sandbox.home / "reports/self-test.json").read_text())


@pytest.fixture
def machine(machine):
    machine.add_source("prism")
    return machine


def test_a_pass_is_remembered_for_the_build_the_card_the_file_and_the_kernels(machine):
    machine.publish_model({})
    served, said = machine.up()
    assert served.startswith("prism-") and said.index(CHECKING) < said.index("Ready at") and len(machine.starts) == 2
    assert CHECKING not in machine.up("--set", "context=4096")[1] and not (machine.home / "reports").exists()
    assert CHECKING in machine.up("--set", "cache_type=q8_0")[1]
    with open(machine.files[1], "ab") as model:
        model.write(bytes(32))
    assert CHECKING in machine.up()[1]
    machine.env["CUDA_VISIBLE_DEVICES"] = nvidia.set_cards(machine, "89 24 Fake RTX", "89 24 Fake RTX")[1]
    assert CHECKING in machine.up()[1]


def test_a_pass_covers_every_part_of_a_split_model(machine):
    machine.publish_model({})
    first, second = Gguf.read(machine.files[1]).split(machine.files[1].removesuffix(".gguf"), 2)
    machine.files[1] = str(first)
    assert CHECKING in machine.up()[1] and CHECKING not in machine.up()[1]
    second.touch()
    machine.pretend({"prism": "off-key:attention"})
    assert "answers rightly only with AMBIENT_DISABLE=attention" in machine.up()[1]


@pytest.mark.parametrize("fault", ["ignorant", "off-key", "dies"])
def test_the_feature_at_fault_is_found_and_stays_off(machine, fault):
    machine.publish_model({"prism": f"{fault}:attention"})
    for is_first in (True, False):
        served, said = machine.up()
        assert served.startswith("prism-") and machine.starts[-1]["AMBIENT_DISABLE"] == "attention"
        assert "answers rightly only with AMBIENT_DISABLE=attention" in said and (CHECKING in said) == is_first
    first, *_, last = record_of(machine)["attempts"]
    assert (first["disabled"], first["outcome"]) == ("", "fail") and last["build"]["id"] == served


@pytest.mark.parametrize("faults", ["ignorant", "dies", "ignorant:gemm off-key:state"])
def test_otherwise_the_other_tree_serves_from_then_on(machine, faults):
    machine.publish_model({"prism": faults})
    served, said = machine.up()
    assert served.startswith("mainline-") and f"answers wrongly, so {served} serves in its place" in said
    assert machine.starts[-1]["AMBIENT_DISABLE"] == "" and said.count("Ready at") == 1
    again, said = machine.up()
    assert again == served == machine.launched and CHECKING not in said


def test_a_wrong_build_from_build_gives_way_to_a_stored_one_at_launch(machine):
    machine.publish_model({"prism": "ignorant"})
    right = machine.json("build", "--upstream", "mainline")["id"]
    wrong = machine.json("build")
    assert machine.launched == wrong["id"]
    assert "fails its self-test" in machine.fails(
        "launch", "--port", free_port(), *machine.files, "--server", wrong["server"]
    )
    with serving(machine.cli, "launch", machine.files, machine.env, machine.root / "log") as server:
        assert f"so {right} serves in its place" in server.log
    assert machine.launched == right


def test_the_engine_is_given_up_only_when_nothing_else_is_right(machine):
    machine.publish_model({"prism": "ignorant:gemm off-key:state", "mainline": "ignorant"})
    assert machine.up()[0].startswith("prism-") and machine.starts[-1]["AMBIENT_DISABLE"] == "all"


def test_when_nothing_is_right_nothing_is_ready_unless_forced(machine):
    machine.publish_model({"prism": "off-key", "mainline": "ignorant"})
    secret = write(machine.root / "secret-name.keys", "secret-key")
    said = machine.up_fails("--upstream", "prism", "--api-key-file", secret, "--set", "alias=secret-alias")
    assert "log-probabilities -1.41, " in said and "--force" in said and "mainline" not in said
    assert [path.name for path in (machine.home / "reports").iterdir()] == ["self-test.json"]
    record = record_of(machine)
    assert record["card"] == "Fake RTX (sm_89)" and "secret" not in str(record) and str(machine.root) not in str(record)

    said = machine.up_fails()
    assert "Ready" not in said and {it["build"]["upstream"] for it in record_of(machine)["attempts"]} == {
        "prism",
        "mainline",
    }
    assert "serves because of --force" in machine.up("--force")[1]
    assert "fails its self-test" in machine.up_fails()


def test_what_would_change_the_answers_is_no_part_of_the_test(machine):
    machine.publish_model({})
    assert CHECKING in machine.up("--", "--grammar", "root ::= 'a'")[1]


@pytest.mark.parametrize("fault", ["ignorant", "ignorant:gemm"])
def test_an_upgrade_keeps_the_old_build_until_the_new_one_is_right(machine, fault):
    old = machine.build_older()
    machine.publish_model({old: "", "": fault})
    served, said = machine.up()
    assert served == machine.launched == old and KEEPS_OLD in said and "capital of France" in said
    assert machine.up("--force")[0] != old == machine.launched
    machine.pretend({})
    assert machine.up()[0] == machine.launched != old


def test_a_gated_build_gives_the_answers_for_a_model_that_has_none_published(machine):
    old = machine.build_older()
    verdict = {"format": 1, "passed": True, "summary": "", "conditions": "", "turn_ms": None}
    write(machine.home / "builds" / old / "gate.json", json.dumps(verdict))
    (machine.home / "promoted").symlink_to(f"builds/{old}")
    machine.pretend({old: "", "": "off-key"})
    served, said = machine.up()
    assert served == machine.launched == old and f"where that of {old} has -0.41" in said
    machine.pretend({})
    assert machine.up()[0] == machine.launched != old


def test_the_real_engine_is_never_ready_with_noise_under_the_published_name(built, slim_model):
    model = shutil.copy(slim_model, built.root / "Ternary-Bonsai-2-27B-PTQ1_0.gguf")
    said = built.fails("launch", "--port", free_port(), "--model", model, "--", "--threads", 1)
    assert "fails its self-test: to " in said and "Ready" not in said
    assert [attempt["disabled"] for attempt in record_of(built)["attempts"]] == ["", "all"]
