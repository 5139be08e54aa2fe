"""The script with which the workflow and the Containerfile make engines. scripts/check-install runs the other."""

import os
import subprocess
from pathlib import Path

from support import nvidia
from support.archive import Archive
from support.toy import greeting

SCRIPT = Path(__file__).parents[2] / "scripts/release-engine"


def test_a_released_engine_suits_both_cards(sandbox, toy):
    out, nvcc = sandbox.root / "release files", nvidia.toolkit(sandbox.root / "cuda", "12.4")
    env = sandbox.env | {"PATH": f"{sandbox.cli.parent}{os.pathsep}{sandbox.env['PATH']}"}
    subprocess.run([SCRIPT, out, *toy.build_cuda[1:], "--nvcc", nvcc], env=env, check=True)
    archive, checksum = sorted(out.iterdir())
    subprocess.run(["sha256sum", "--check", checksum], cwd=out, check=True)
    assert Archive(archive).contents["provenance"]["portable"]
    for architecture in (86, 89):
        sandbox.move_home(f"home {architecture}")
        nvidia.install_driver(sandbox, version="525.60.13", architecture=architecture)
        assert greeting(sandbox.json("import", archive, "--sha256", checksum.read_text()[:64])["server"]) == "engine"
