"""The profiles for agents, for images and for Bonsai 2.5."""

import json
import tomllib

import pytest
from rig import value_of

from support.sandbox import write


def printed(rig, profile, *flags):
    command = json.loads(rig.ok("launch", "--print", "--json", "--profile", profile).stdout)
    return [value_of(command, flag).rpartition("/")[2] if flag in command else None for flag in flags]


@pytest.mark.parametrize("profile", ["agent", "agent-vision", "vision", "bonsai-2.5"])
def test_it_is_listed_and_fits_a_24_gb_card_beside_a_desktop_before_any_download(rig, profile):
    assert profile in rig.json("profile")
    assert "It fits" in rig.ok("plan", "--profile", profile, "--vram", 21_000).stdout


def test_an_agent_gets_a_long_context_and_no_cap_on_thinking(rig):
    flags = ["--ctx-size", "--reasoning", "--reasoning-budget", "--n-predict", "--spec-type"]
    assert printed(rig, "agent", *flags) == ["131072", "off", "-1", "32768", "draft-mtp"]


def test_vision_adds_the_projector_to_the_default_files(rig):
    flags = ["--model", "--spec-draft-model", "--alias"]
    assert printed(rig, "vision", *flags) == printed(rig, "default", *flags)
    assert printed(rig, "vision", "--mmproj") == ["Ternary-Bonsai-2-27B-mmproj-Q8_0.gguf"]


def test_agent_vision_is_the_agent_with_that_projector(rig):
    flags = ["--model", "--ctx-size", "--reasoning", "--reasoning-budget", "--n-predict", "--spec-type"]
    assert printed(rig, "agent-vision", *flags) == printed(rig, "agent", *flags)
    agent, vision = (tomllib.loads(rig.ok("profile", name).stdout) for name in ("agent-vision", "vision"))
    assert agent["weights"] == vision["weights"]


def test_bonsai_2_5_drafts_from_its_own_file(rig):
    flags = ["--model", "--spec-type", "--spec-draft-model", "--min-p"]
    assert printed(rig, "bonsai-2.5", *flags) == ["Ternary-Bonsai-2.5-27B-PTQ1_0-mtp.gguf", "draft-mtp", None, "0"]


def test_a_users_own_profile_keeps_its_name_and_the_working_directory_takes_none(rig):
    write(rig.home / "profiles/agent.toml", "port = 7001")
    write(rig.root / "bonsai-2.5", "port = 7002")
    (rig.root / "vision").mkdir()
    ports = {"agent": "7001", "bonsai-2.5": "8080", "./bonsai-2.5": "7002", "vision": "8080"}
    assert {name: printed(rig, name, "--port")[0] for name in ports} == ports
