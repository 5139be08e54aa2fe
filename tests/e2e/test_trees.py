"""The engine compiles on every tree that can be fetched, with the options that a user's `build` has."""

import subprocess

import pytest

from support.sandbox import write


@pytest.mark.timeout(2400)
@pytest.mark.parametrize("tree", ["base", "mainline", "current"])
def test_our_files_the_hooked_ones_and_the_kernels_compile_for_an_rtx_3090(cli, lasting_env, tree):
    command = [cli, "build", "--check", "--upstream", tree, "--arch", "86", "--yes"]
    result = subprocess.run(command, env=lasting_env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "for sm_86" in result.stderr and int(result.stdout.split()[-2]) > 60


def test_a_check_compiles_files_as_the_tree_merges_them_and_no_others(sandbox, toy):
    write(toy.tree / "main.c", "not C")
    write(toy.tree / "src/other.c", "static int clash;\n")
    write(toy.patches / "engine/src/ours.c", "static char clash;\n")
    assert "into 3 objects" in sandbox.ok(*toy.build, "--check").stdout
    assert not (sandbox.home / "builds").exists()
    toy.extend_cmake("set_target_properties(llama PROPERTIES UNITY_BUILD ON)")
    assert "conflicting types for 'clash'" in sandbox.fails(*toy.build, "--check")
