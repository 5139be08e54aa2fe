"""Our C and C++ compile without warnings. CUDA files are left to the CUDA build, and Vulkan's to tests/vulkan."""

import json
import os
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

PATCHES = Path(__file__).parents[2] / "patches"


@pytest.fixture(scope="module")
def ours(cpu_build):
    source, folders = Path(cpu_build["source"]).resolve(), (PATCHES / "engine", *PATCHES.glob("formats/*files"))
    copies = {source / path.relative_to(folder) for folder in folders for path in folder.rglob("*")}
    return {path for path in copies if path.is_file()}


@pytest.fixture(scope="module")
def compilations(cpu_build, ours):
    """The build's steps that compile our files, or files that include one."""
    names = {path.name for path in ours}

    def involves_ours(path):
        if path.suffix not in (".c", ".cpp") or not path.is_file():
            return False
        return path.resolve() in ours or any(f'{name}"' in path.read_text(errors="replace") for name in names)

    steps = json.loads(subprocess.check_output(["ninja", "-t", "compdb"], cwd=cpu_build["objects"]))
    return [step for step in steps if step["output"].endswith(".o") and involves_ours(Path(step["file"]))]


def warnings(step, ours, scratch, *more_flags):
    """Repeats the build's own command, so that ccache only has to replay what the compiler said."""
    objects, command = Path(step["directory"]), shlex.split(step["command"])
    assert {"-Wall", "-Wextra"} <= set(command)
    for flag in ("-o", "-MF"):
        place = command.index(flag) + 1
        command[place] = str(scratch / command[place].replace("/", "-"))
    env = os.environ | {"LC_ALL": "C", "CCACHE_BASEDIR": str(objects.parent)}
    result = subprocess.run([*command, *more_flags], cwd=objects, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    lines = result.stderr.splitlines()
    return [line for line in lines if ": warning: " in line and (objects / line.split(":")[0]).resolve() in ours]


def test_the_compiler_has_nothing_to_say_about_our_files(compilations, ours, tmp_path):
    compiled = {Path(step["file"]).resolve() for step in compilations}
    assert {path for path in ours if path.suffix in (".c", ".cpp") and path.parent.name != "vulkan"} <= compiled
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = pool.map(lambda step: warnings(step, ours, tmp_path), compilations)
    assert [line for lines in found for line in lines] == []


def test_a_warning_about_our_files_would_be_seen(compilations, ours, tmp_path):
    stricter = ("-Wpadded", "-fsyntax-only")
    assert any(warnings(step, ours, tmp_path, *stricter) for step in compilations if "/ambient/" in step["file"])
