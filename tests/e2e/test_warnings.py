"""Our C and C++ compile without warnings. CUDA files are left to the CUDA build."""

import json
import os
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PATCHES = Path(__file__).parents[2] / "patches"
# ccache replays warnings too.
CACHE = ["ccache"] if shutil.which("ccache") else []


def our_files(source):
    folders = (PATCHES / "engine", PATCHES / "formats/files")
    return {source / path.relative_to(folder) for folder in folders for path in folder.rglob("*") if path.is_file()}


def diagnostics(entry):
    command = shlex.split(entry["command"])
    checked = [*CACHE, *command[: command.index("-o")], "-fsyntax-only", "-Wall", "-Wextra", "-c", entry["file"]]
    result = subprocess.run(checked, cwd=entry["directory"], env=os.environ | {"LC_ALL": "C"}, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return result.stderr.decode().splitlines()


def test_the_compiler_has_nothing_to_say_about_our_files(cpu_build):
    ours = our_files(Path(cpu_build["source"]))
    names = {path.name for path in ours}

    def involves_ours(path):
        return path in ours or (path.exists() and any(f'{name}"' in path.read_text(errors="replace") for name in names))

    entries = json.loads(Path(cpu_build["objects"], "compile_commands.json").read_text())
    entries = [entry for entry in entries if involves_ours(Path(entry["file"]))]
    assert entries
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        lines = [line for lines in pool.map(diagnostics, entries) for line in lines]
    assert [line for line in lines if ": warning: " in line and Path(line.split(":")[0]).resolve() in ours] == []
