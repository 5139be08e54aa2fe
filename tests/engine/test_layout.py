"""The rules of the engine's layout, which docs/architecture.md states."""

import re
from pathlib import Path

import pytest

PATCHES = Path(__file__).parents[2] / "patches"
ENGINE = PATCHES / "engine/ambient"
FOLDERS = ["tree", "core", "ops", "cpu", "cuda", "vulkan", "checks", "constrain", "text"]
FOLDERS += ["state", "graph", "draft", "cache", "server", "api"]
SOURCES = sorted(path for path in ENGINE.glob("*/**/*") if path.is_file())
HOOKS = sorted(PATCHES.glob("hooks/*.hook"))

# An include, a member, a call, or a call whose answer skips upstream's code.
HOOK_LINE = re.compile(r"|\}|(return( [\w:]+)?|break|continue);|#include \"ambient/.*|include\(ambient/.*|.*ambient.*")
DECISION = re.compile(r"&&|\|\||\?|\b(for|while|else|switch)\b|[<>]=|==")


def later_folders_used(folder, text):
    used = set(re.findall(r'#include "ambient/(\w+)/', text))
    return {name for name in used if FOLDERS.index(name) > FOLDERS.index(folder)}


def hook_faults(text):
    lines = [line for line in text[text.index("\n--- ") :].splitlines() if not line.startswith("--- ")]
    added = [line[1:].strip() for line in lines if line.startswith("+")]
    decisions = [line for line in added if not HOOK_LINE.fullmatch(line) or DECISION.search(line)]
    return decisions + [line for line in lines if line.startswith((" ", "-")) and "ambient" in line]


def test_the_engine_is_one_folder_of_known_rooms():
    assert [path.name for path in ENGINE.parent.iterdir()] == ["ambient"]
    assert {path.name for path in ENGINE.iterdir()} == {*FOLDERS, "ambient.cmake"}


def test_a_folder_uses_only_those_before_it():
    assert later_folders_used("state", '#include "ambient/ops/ops.h"\n#include "ambient/draft/copy.h"') == {"draft"}
    used = {path: later_folders_used(path.relative_to(ENGINE).parts[0], path.read_text()) for path in SOURCES}
    assert {path: folders for path, folders in used.items() if folders} == {}


def test_only_one_folder_asks_what_the_tree_has():
    asking = {path.relative_to(ENGINE).parts[0] for path in SOURCES if "AMBIENT_TREE_" in path.read_text()}
    assert asking == {"tree"}


def test_no_state_belongs_to_a_thread():
    assert SOURCES and [path for path in SOURCES if "thread_local" in path.read_text()] == []


def test_a_hook_neither_decides_nor_anchors_on_our_lines():
    assert HOOKS and {path.name: faults for path in HOOKS if (faults := hook_faults(path.read_text()))} == {}


@pytest.mark.parametrize("hunk", [" a\n+if (ambient::wanted() && n > 1) {", " a\n+n = 0;", " ambient::call();\n+"])
def test_a_hook_that_does_is_caught(hunk):
    assert hook_faults(f"Why.\n--- a.c\n@@\n{hunk}\n")
