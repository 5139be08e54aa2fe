"""The shaders against the CPU functions on Mesa's software device, and their registers on AMD's RDNA3."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
SHADERS = "patches/engine/ambient/vulkan/shaders"
pytestmark = pytest.mark.timeout(1200)


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    root = tmp_path_factory.mktemp("shaders")
    for folder in ("bench/shaders", "patches/engine"):
        shutil.copytree(REPOSITORY / folder, root / folder)
    return root


@pytest.fixture(scope="module")
def programs(compile_shaders, copy):
    return compile_shaders(copy / "built", copy)


def check(programs, lavapipe, *args, lanes=8, **more):
    env = os.environ | lavapipe | {"LP_NATIVE_VECTOR_WIDTH": str(32 * lanes)} | more
    result = subprocess.run(
        [programs / "ambient-check-shaders", "--quick", *args], env=env, capture_output=True, text=True
    )
    assert 'Insert instance layer "VK_LAYER_KHRONOS_validation"' in result.stderr
    assert "Validation Error" not in result.stdout + result.stderr, result.stdout[:3000]
    assert f"subgroups of {lanes}" in result.stdout
    return result


# Lavapipe's own cooperative matrices work only with eight lanes.
@pytest.mark.parametrize(("lanes", "option"), [(8, "--other-tiles"), (16, "--bare")])
def test_every_shader_matches_its_cpu_function(programs, lavapipe, lanes, option):
    result, has_matrices = check(programs, lavapipe, option, lanes=lanes), option != "--bare"
    assert result.returncode == 0, result.stdout
    device, *groups, tally = result.stdout.splitlines()
    assert ("matrices of int8" in device, "matrices of F16" in device) == (has_matrices, has_matrices)
    assert len(groups) == 9 and re.fullmatch(r"\d{4} passed, 0 failed", tally)


@pytest.mark.parametrize(
    ("file", "right", "wrong", "group", "feature"),
    [
        ("recur.comp", "entry < live; entry++", "entry < min(live, batch); entry++", "recurrences", "state"),
        ("mask.comp", "key < keys", "key <= keys", "masks", "mask"),
    ],
)
def test_a_wrong_shader_is_caught_unless_its_feature_is_off(
    programs, lavapipe, compile_shaders, copy, file, right, wrong, group, feature
):
    path = copy / SHADERS / file
    original = path.read_text()
    assert original.count(right) == 1
    try:
        path.write_text(original.replace(right, wrong))
        compile_shaders(programs, copy)
        result = check(programs, lavapipe, group)
        assert result.returncode == 1 and "FAILED" in result.stdout
        assert check(programs, lavapipe, group, AMBIENT_DISABLE=feature).stdout.endswith("\n0 passed, 0 failed\n")
    finally:
        path.write_text(original)
        compile_shaders(programs, copy)


@pytest.mark.parametrize(("rows", "tile"), [(32, "128x64"), (8, "128x128"), (16, "256x64"), (64, "256x64")])
def test_no_register_spills_on_rdna3(programs, rows, tile):
    if not (driver := os.environ.get("AMBIENT_TEST_RADV")):
        pytest.skip("AMBIENT_TEST_RADV is not set")
    env = os.environ | {"VK_DRIVER_FILES": driver, "RADV_FORCE_FAMILY": "navi31"}
    env |= {"AMBIENT_VULKAN_ROWS": str(rows), "AMBIENT_VULKAN_TILE": tile}
    printed = subprocess.check_output([programs / "time-shaders", "--statistics"], env=env, text=True)
    pipelines = re.findall(
        r"^pipeline ([\w-]+) .*Spilled SGPRs: (\d+); Spilled VGPRs: (\d+);.*Scratch size: (\d+)", printed, re.M
    )
    for_older_cards = {"matvec-bytewise", "attend-scalars"}
    assert {name for name, *_ in pipelines} == {
        path.stem for path in (REPOSITORY / SHADERS).glob("*.comp")
    } - for_older_cards
    assert [pipeline for pipeline in pipelines if pipeline[1:] != ("0", "0", "0")] == []
