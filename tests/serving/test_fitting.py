"""How `up` and `context = "max"` fit a card, and the flags of the settings that save memory."""

import json
import re

import pytest
from rig import Rig, value_of, write_gguf

from support.nvidia import set_cards
from support.sandbox import free_port, write
from support.server import serving

SIZING = ["--ctx-checkpoints-device", "--cache-type-k", "--cache-type-v", "--ctx-size"]


def chosen(rig: Rig, free_gib: int, *arguments: object) -> tuple[list[str], list[str]]:
    """The values of SIZING that `up` starts with, and the changes that it announces."""
    set_cards(rig, f"89 {free_gib} Fake RTX")
    with serving(rig.cli, "up", [*rig.files, *map(str, arguments)], rig.env, rig.root / "log") as server:
        said = re.findall(r"`up` sets (.*), which costs \w", server.log)
    return [value_of(rig.starts[-1]["arguments"], flag) for flag in SIZING], said


def test_up_changes_nothing_where_the_profile_fits(rig: Rig) -> None:
    assert chosen(rig, 24) == (["16", "f16", "f16", "32768"], [])


def test_up_gives_up_the_pool_before_the_cache_type_and_says_so(rig: Rig) -> None:
    (pool, *rest), said = chosen(rig, 11)
    assert (3 <= int(pool) < 16, rest, said) == (True, ["f16", "f16", "32768"], [f"device_checkpoints = {pool}"])
    (pool, keys, _, context), said = chosen(rig, 9)
    assert (int(pool) >= 3, keys != "f16", context) == (True, True, "32768")
    assert "cache_type_k" in said[-1]


def test_up_gives_up_context_last(rig: Rig) -> None:
    (pool, keys, values, context), said = chosen(rig, 10, "--profile", "agent")
    assert (pool, keys, values, said[-1]) == ("3", "q4_0", "q4_0", f"context = {context}")
    assert 32_768 < int(context) < 131_072


def test_up_keeps_what_the_user_has_set(rig: Rig) -> None:
    own = write(rig.root / "own.toml", "device_checkpoints = 16\n")
    for arguments in (["--profile", own], ["--set", "device_checkpoints=16"], ["--", SIZING[0], 16]):
        assert chosen(rig, 11, *arguments)[0][:2] == ["16", "q8_0"]


def test_up_refuses_rather_than_go_under_ambients_context(rig: Rig) -> None:
    set_cards(rig, "89 7 Fake RTX")
    refused = rig.run("up", "--port", free_port(), *rig.files)
    assert (refused.returncode, rig.starts) == (1, [])
    assert "does not fit" in refused.stderr


@pytest.mark.parametrize("cache_type", ["f16", "q4_0"])
def test_the_largest_context_fits_and_a_larger_one_does_not(rig: Rig, cache_type: str) -> None:
    set_cards(rig, "89 13 Fake RTX")
    settings = [f"--set=cache_type={cache_type}"]
    tokens = int(value_of(rig.printed(*settings, "--set=context=max"), "--ctx-size"))

    def fits(context: int) -> bool:
        return json.loads(rig.run("plan", "--json", *rig.files, *settings, f"--set=context={context}").stdout)["fits"]

    assert (fits(tokens), fits(tokens + 256)) == (True, False)


def test_the_largest_context_stops_at_the_models_own(rig: Rig) -> None:
    assert value_of(rig.printed("--set=cache_type=q4_0", "--set=context=max"), "--ctx-size") == "262144"


def test_the_settings_reach_the_server(rig: Rig) -> None:
    settings = ["mmproj_on_host=true", "draft_window=8192", "draft_cache_type_k=q8_0", "cache_disk=conversations"]
    command = rig.printed(*(f"--set={setting}" for setting in settings))
    flags = ["--spec-draft-window", "--spec-draft-type-k", "--prefix-cache-keep"]
    assert [value_of(command, flag) for flag in flags] == ["8192", "q8_0", "conversations"]
    assert value_of(command, "--prefix-cache-dir").startswith(str(rig.home))
    assert "--no-mmproj-offload" in set(command) - set(rig.printed())


def test_the_projector_is_planned_where_the_last_word_puts_it(rig: Rig) -> None:
    projector = write_gguf(rig.root / "mmproj.gguf", {"general.architecture": "clip"})

    def is_on_host(*arguments: str) -> bool:
        plan = json.loads(rig.run("plan", "--json", *rig.files, f"--set=mmproj={projector}", *arguments).stdout)
        return "projector" in {item["name"] for item in plan["host"]} - {item["name"] for item in plan["device"]}

    key = "--set=mmproj_on_host=true"
    assert (is_on_host(), is_on_host(key), is_on_host(key, "--", "--mmproj-offload")) == (False, True, False)
    assert is_on_host("--", "--no-mmproj-offload")
    rig.env["LLAMA_ARG_MMPROJ_OFFLOAD"] = "0"
    assert is_on_host()


def test_an_engine_without_a_disk_cache_or_a_window_gets_none_of_their_flags(rig: Rig) -> None:
    flags = {"--spec-draft-window", "--prefix-cache-dir", "--prefix-cache-keep", "--prefix-cache-mib"}
    rig.use_engine_without(*flags)
    assert not flags & set(rig.printed("--set=draft_window=8192", "--set=cache_disk=conversations"))
