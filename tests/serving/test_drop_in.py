"""What the drop-in and `launch --` add to the user's own arguments. test_faithful.py tries them on a real server."""

import pytest
from rig import Rig, value_of

from support.nvidia import set_cards
from support.sandbox import write


def speculation(command: list[str]) -> set[str]:
    return {kind for at, word in enumerate(command) if word == "--spec-type" for kind in command[at + 1].split(",")}


def test_repeated_kinds_of_speculation_add_up(rig: Rig) -> None:
    repeated = "--spec-type draft-mtp --spec-type ngram-mod"
    env_file = write(rig.root / "engine.env", f'EXTRA_ARGS="{repeated}"\n')
    for command in (rig.printed("--", *repeated.split()), rig.printed("--profile", env_file)):
        assert speculation(command) == {"draft-mtp", "ngram-mod"}
        assert value_of(command, "--spec-draft-model") == str(rig.drafter)


def test_an_embedding_server_gets_nothing_of_a_chat_servers(rig: Rig) -> None:
    theirs = ["-m", str(rig.target), "-md", str(rig.drafter), "--embeddings", "--pooling", "last"]
    assert rig.dropped_in(*theirs)["arguments"][2:] == theirs


@pytest.mark.parametrize("name", ["LLAMA_ARG_HF_REPO", "LLAMA_ARG_MODELS_PRESET"])
def test_a_server_that_finds_its_own_models_is_left_to_it(rig: Rig, name: str) -> None:
    rig.env[name] = "someone/something"
    start = rig.dropped_in()
    assert (start["arguments"][2:], start["env"][name]) == ([], "someone/something")


def test_thinking_that_a_variable_decides_is_not_overruled(rig: Rig) -> None:
    assert "--reasoning" in rig.dropped_in("-m", rig.target)["arguments"]
    rig.env["LLAMA_ARG_CHAT_TEMPLATE_KWARGS"] = '{"enable_thinking": true}'
    start = rig.dropped_in("-m", rig.target)
    assert "--reasoning" not in start["arguments"] and "LLAMA_ARG_CHAT_TEMPLATE_KWARGS" in start["env"]


@pytest.mark.parametrize("theirs", [["--fit", "on"], ["-ngl", "auto"]])
def test_a_server_that_is_to_fit_itself_is_given_no_sizes(rig: Rig, theirs: list[str]) -> None:
    ours = rig.dropped_in("-m", rig.target, *theirs)["arguments"][: -len(theirs)]
    assert "--flash-attn" in ours and not {"--ctx-size", "--n-gpu-layers", "--fit"} & set(ours)


def test_what_would_not_fit_with_our_sizes_is_left_to_the_server(rig: Rig) -> None:
    assert "--ctx-size" in rig.dropped_in("-m", rig.target)["arguments"]
    set_cards(rig, "89 6 Small RTX")
    assert not {"--ctx-size", "--n-gpu-layers", "--fit"} & set(rig.dropped_in("-m", rig.target)["arguments"])


def test_keys_add_up_as_they_do_in_the_server(rig: Rig) -> None:
    rig.env["LLAMA_API_KEY"] = "one"
    files = [write(rig.root / name, f"{name}\n") for name in ("four", "five")]
    keys = ["--api-key", "two", "--api-key", "three", "--api-key-file", files[0], "--api-key-file", files[1]]
    start = rig.dropped_in("-m", rig.target, *keys)
    assert set(start["env"]["LLAMA_API_KEY"].split(",")) == {"one", "two", "three", "four", "five"}
