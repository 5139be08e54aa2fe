"""`patch`, with a toy engine and with the real one."""

import shutil
import subprocess

import pytest

from support.sandbox import snapshot, write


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


@pytest.mark.parametrize(("tree", "series"), [("mainline", "mainline"), ("mainline", "prism"), ("later", "prism")])
def test_the_real_hooks_fit_on_both_sides_of_the_forks_base(sandbox, pristine_tree, tree, series):
    report = sandbox.json("patch", "check", pristine_tree(tree), "--upstream", series)
    assert any(hook.startswith("hooks/") for hook in report["hooks"]) and report["set_aside"] == []


@pytest.mark.parametrize("series", ["current", "mainline"])
def test_the_current_tree_takes_the_hooks_by_any_name_and_of_the_formats_only_the_types(sandbox, pristine_tree, series):
    report = sandbox.json("patch", "check", pristine_tree("current"), "--upstream", series)
    assert report["set_aside"] == ["formats/30-hadamard.hook", "hooks/44-keep-alive.hook"]
    assert {"formats/10-types.hook", "formats/20-cuda.hook", "hooks/80-api.hook"} <= set(report["hooks"])
    assert [file for file in report["files"] if file.startswith("src/") and "hadamard" in file] == []
