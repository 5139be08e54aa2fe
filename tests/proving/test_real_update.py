"""`update` from the real `mainline` tree to the real `current` one, which lie behind a loopback git host."""

import os
import shutil
from pathlib import Path

import pytest
from yard import Yard, outcomes

from support.git_host import commit, git, hosting
from support.sandbox import write
from support.slim_model import slim

pytestmark = pytest.mark.optional

SMALL = ["--size", 1024, "--set", "context=2048", "--turns", 2]


def commit_tree(repository, tree):
    git(repository, "rm", "-r", "--quiet", "--ignore-unmatch", ".")
    shutil.copytree(tree, repository, dirs_exist_ok=True)
    git(repository, "add", "--all", "--force")
    return commit(repository, tree.name)


def test_an_update_to_the_current_tree_is_gated_and_promoted_and_rolled_back(cli, pristine_tree, tiny_model, tmp_path):
    files, repository = tmp_path / "files", tmp_path / "llama.cpp"
    for folder in (files, repository):
        folder.mkdir()
    slim(tiny_model("ptq1_0") / "target.gguf", files / "target.gguf")
    shutil.copy(tiny_model("ptq1_0") / "drafter.gguf", files)
    yard = Yard(cli, tmp_path, files)
    yard.env |= {
        "LLAMA_ARG_THREADS": "1",
        "CCACHE_DIR": os.environ.get("CCACHE_DIR", str(Path.home() / ".cache/ccache")),
    }

    git(repository, "init")
    first, second = (commit_tree(repository, pristine_tree(name)) for name in ("mainline", "current"))
    with hosting(repository, tmp_path / "packets") as address:
        pins = f'[mainline]\nrepository = "{address}"\ncommit = "{first}"\nformats = true\n'
        yard.env["AMBIENT_ENGINE_PINS"] = str(write(tmp_path / "pins", pins))
        old = yard.json("build", "--upstream", "mainline", "--backend", "cpu", "--yes")["id"]
        report = yard.report("update", *SMALL)

    assert (report["from"], report["commit"], report["outcome"]) == (first, second, "promoted")
    assert outcomes(report["gate"]["candidates"][0])["speculation, every token"] == "pass"
    assert yard.active == (report["build"], "promoted") and report["build"] != old
    assert yard.json("rollback")["id"] == old and yard.active == (old, "promoted")
