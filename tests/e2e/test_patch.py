"""`patch`, with a toy engine and with the real one."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.sandbox import snapshot, write

PATCHES = Path(__file__).parents[2] / "patches"
TRAIT = r"AMBIENT_TREE_\w+"


def test_only_mainline_gets_the_formats(sandbox, toy):
    before = snapshot(toy.tree)
    prism = sandbox.json("patch", "check", toy.tree, "--patches", toy.patches)
    mainline = sandbox.json("patch", "check", toy.tree, "--patches", toy.patches, "--upstream", "mainline")
    assert prism["files"] == ["src/ambient.c", "src/greeting.c"]
    assert mainline["files"] == ["main.c", "src/ambient.c", "src/greeting.c", "src/ternary.c"]
    assert mainline["hooks"] == ["formats/01-types.hook", "hooks/01-greeting.hook"]
    assert snapshot(toy.tree) == before


def test_a_series_applies_whole_or_not_at_all_and_every_misfit_is_listed(sandbox, toy):
    write(toy.patches / "hooks/02-twice.hook", "--- main.c\n@@\n greeting\n+x\n--- gone.c\n@@\n a\n+b\n")
    write(toy.patches / "engine/LICENSE", "ours")
    before = snapshot(toy.tree)
    said = sandbox.fails("patch", "apply", toy.tree, "--patches", toy.patches)
    assert "hooks/02-twice.hook:2: main.c: `greeting` matches 2 times" in said
    assert "hooks/02-twice.hook:6: gone.c: No such file" in said
    assert "LICENSE: our file would overwrite" in said
    assert snapshot(toy.tree) == before


ALTERNATIVES = """\
--- main.c
@@
 no such line
+#define FIRST
--- src/greeting.c
||
+#define SECOND
 greeting(void)
||
+#define THIRD
 greeting(void)
"""


def test_the_first_alternative_that_fits_is_applied_and_if_none_does_each_is_listed(sandbox, toy):
    hook = write(toy.patches / "hooks/02-either.hook", ALTERNATIVES.replace("greeting(void)", "farewell"))
    said = sandbox.fails("patch", "apply", toy.tree, "--patches", toy.patches)
    assert all(f"02-either.hook:{place}" in said for place in ("2: main.c", "6: src/greeting.c", "9: src/greeting.c"))
    write(hook, ALTERNATIVES)
    assert "main.c" not in sandbox.json("patch", "apply", toy.tree, "--patches", toy.patches)["files"]
    assert (toy.tree / "src/greeting.c").read_text().startswith("#define SECOND\nconst char")


@pytest.mark.parametrize(("sign", "is_needed"), [("<unistd.h>", False), ("<mended.h>", True)])
def test_a_hook_and_its_files_step_aside_where_the_tree_shows_its_sign(sandbox, toy, sign, is_needed):
    write(toy.patches / "hooks/02-mend.hook", f"--- main.c\n!!\n {sign}\n@@\n <stdio.h>\n+#define MENDED\n")
    write(toy.patches / "hooks/02-mend.files/src/mend.c", "int mended;\n")
    report = sandbox.json("patch", "check", toy.tree, "--patches", toy.patches)
    assert ("hooks/02-mend.hook" in report["hooks"]) == ({"main.c", "src/mend.c"} <= set(report["files"])) == is_needed
    assert report["set_aside"] == ([] if is_needed else ["hooks/02-mend.hook"])


def test_applying_twice_is_refused(sandbox, toy):
    apply = ("patch", "apply", toy.tree, "--patches", toy.patches)
    sandbox.ok(*apply)
    assert "return ambient();" in (toy.tree / "src/greeting.c").read_text()
    assert "already has the engine" in sandbox.fails(*apply)


def test_the_exported_diff_gives_the_same_tree_as_apply(sandbox, pristine_tree):
    pristine = pristine_tree("mainline")
    applied, diffed = sandbox.root / "applied", sandbox.root / "diffed"
    for copy in (applied, diffed):
        shutil.copytree(pristine, copy, ignore=shutil.ignore_patterns("*.gguf", "docs", "media"))
    sandbox.ok("patch", "apply", applied, "--upstream", "mainline")
    diff = sandbox.ok("patch", "export", "--upstream", "mainline", "--src", pristine).stdout
    subprocess.run(["git", "apply"], input=diff, text=True, cwd=diffed, check=True)
    assert "new file mode" in diff
    assert snapshot(diffed) == snapshot(applied)


@pytest.fixture
def like_the_fork(sandbox, pristine_tree):
    """The fork's base, which has the formats and nothing else of ours."""
    tree, patches = sandbox.root / "fork", sandbox.root / "formats alone"
    shutil.copytree(pristine_tree("base"), tree, ignore=shutil.ignore_patterns("*.gguf", "docs", "media", "ui"))
    shutil.copytree(PATCHES / "formats", patches / "formats")
    sandbox.ok("patch", "apply", tree, "--upstream", "base", "--patches", patches)
    return tree


def test_the_real_hooks_fit_the_forks_base_and_the_fallback(sandbox, pristine_tree, like_the_fork):
    for tree, series in [(pristine_tree("mainline"), "mainline"), (like_the_fork, "prism")]:
        report = sandbox.json("patch", "check", tree, "--upstream", series)
        assert any(hook.startswith("hooks/") for hook in report["hooks"]) and report["set_aside"] == []


@pytest.mark.parametrize(
    ("file", "text", "rewording"),
    [
        ("tools/server/server-stream.cpp", "x-conversation-id", "x-stream-id"),
        ("common/jinja/value.cpp", "Jinja Exception:", "Template error:"),
        ("common/chat.cpp", "output that does not match the expected", "unexpected output"),
        ("src/models/qwen35.cpp", "ggml_l2_norm(", "build_unit_norm("),
        ("src/llama-cparams.h", "bool no_perf;", "bool auto_rows;\nbool no_perf;"),
    ],
)
def test_a_tree_that_is_reworded_or_changed_in_a_third_way_is_refused(sandbox, like_the_fork, file, text, rewording):
    write(like_the_fork / file, (like_the_fork / file).read_text().replace(text, rewording))
    said = sandbox.fails("patch", "check", like_the_fork)
    assert re.search(rf"hooks/0[12]-\w+\.hook:\d+: {file}: ", said), said


@pytest.mark.parametrize("tree", ["mainline", "base", "current"])
def test_every_trait_that_the_engine_asks_about_has_an_answer(sandbox, pristine_tree, tree):
    diff = sandbox.ok("patch", "export", "--upstream", tree, "--src", pristine_tree(tree)).stdout
    answered = re.findall(r"^\+#define (AMBIENT_TREE_\w+) ", diff, re.M)
    asked = {name for path in PATCHES.glob("engine/ambient/tree/*") for name in re.findall(TRAIT, path.read_text())}
    assert sorted(answered) == sorted(asked)


@pytest.mark.parametrize("series", ["current", "mainline"])
def test_the_current_tree_takes_the_hooks_by_any_name_and_of_the_formats_only_the_types(sandbox, pristine_tree, series):
    report = sandbox.json("patch", "check", pristine_tree("current"), "--upstream", series)
    assert report["set_aside"] == ["formats/30-hadamard.hook", "hooks/44-keep-alive.hook", "hooks/47-threads.hook"]
    assert {"formats/10-types.hook", "formats/20-cuda.hook", "hooks/80-api.hook"} <= set(report["hooks"])
    assert [file for file in report["files"] if file.startswith("src/") and "hadamard" in file] == []
