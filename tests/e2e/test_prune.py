"""`prune` and `prune --all` in a home that also holds the user's things."""

import fcntl
import json
import os
import shutil
from pathlib import Path

import pytest

from support.sandbox import snapshot, write

HEX = "0123456789abcdef" * 4
WORKSPACE = f"prism-cuda-{HEX[:10]}"
RECORD = '{"format": 1}'
THEIRS = [
    "notes.txt",
    "work/my-thesis/chapter.tex",
    # Earlier releases made this lock when they pruned, even in a dry run.
    "work/my-thesis.lock",
    "work/draft.partial/chapter.tex",
    f"work/mine-cpu-{HEX[:10]}/src/main.c",
    "sources/my-app/main.c",
    f"sources/{'f' * 40}/main.c",
    "builds/my-app/bin/app",
    "builds/my-app/manifest.json",
    "builds/site.partial/index.html",
    "prefix-cache/photos/cat.jpg",
    f"prefix-cache/{HEX[:16]}/notes.txt",
    "gate-scratch/notes.txt",
    "gate-scratch.partial/notes.txt",
    "toolchains/rust/bin/cargo",
    "toolchains/downloads/linux-64/installer.sh",
    "pages/index.html",
    "synthetic/mine/target.gguf",
    "weights/by-hand.gguf",
    f"weights/{HEX[:12]}/my-finetune.gguf",
    "logs/2026.log",
    "reports/gate-1798710000000.html",
    "running/5.json",
    "profiles/mine.toml",
]
# What killed runs and earlier releases leave.
LEFTOVERS = {
    f"builds/{WORKSPACE}-{HEX[:10]}.partial/bin/llama-server": "",
    f"builds/{WORKSPACE}-{HEX[1:11]}/manifest.json": "",
    f"work/{WORKSPACE}/src/main.c": "",
    f"sources/{HEX[:40]}.partial/main.c": "",
    f"sources/{HEX[:40]}.tar.gz.{HEX[:12]}.partial": "",
    f"prefix-cache/{HEX[:16]}/{HEX[:16]}.state": "",
    "gate-scratch/reference-512": "",
}
LASTING = {
    f"work/{WORKSPACE}.lock": "",
    f"work/{WORKSPACE}-{HEX[:10]}.failed.json": RECORD,
    f"sources/{HEX[:40]}.lock": "",
    f"prefix-cache/{HEX[:16]}.lock": "instructions",
    "measuring.lock": "",
    f"pages/{HEX[:10]}/index.html": "",
    f"pages/{HEX[:10]}.lock": "",
    f"toolchains/gcc-{HEX[:10]}/bin/gcc": "",
    "toolchains/downloads/linux-64/gcc-12.conda": "",
    "toolchains/install.lock": "",
    "synthetic/0.1.0/target.gguf": "",
    "synthetic/0.1.0/lock": "",
    f"weights/{HEX[:12]}/model.gguf": "",
    f"weights/verified/{HEX}.json": json.dumps({"format": 1, "path": "/moved/model.gguf"}),
    "reports/bench-1798710000000.json": RECORD,
    "reports/bench-1798710000000.html": "",
    "running/8080.json": RECORD,
    "claims/4000000.json": RECORD,
    "logs/8080.log.1": "",
}


def plant(home, files):
    for name, text in files.items():
        write(home / name, text).chmod(0o644 if name in THEIRS else 0o600)


def test_only_what_is_ours_is_removed(sandbox, toy):
    build = Path(sandbox.json(*toy.build)["dir"])
    home, elsewhere = sandbox.home, write(sandbox.root / "elsewhere" / f"{HEX[:16]}.state", "theirs").parent
    plant(home, LEFTOVERS | LASTING | dict.fromkeys(THEIRS, "theirs"))
    write(home / "builds/my-app/manifest.json", '{"format": 1, "id": "my-app"}')
    backup = snapshot(shutil.copytree(build, home / "builds/my-backup"))
    links = [home / f"work/base-cpu-{HEX[:10]}", home / f"prefix-cache/{HEX[1:17]}"]
    for link in links:
        link.symlink_to(elsewhere)
        write(link.with_suffix(".lock"), "")
    os.utime(home / "builds/my-backup/manifest.json", (0, 0))

    sandbox.ok("prune", "--keep", 0, "--objects")
    assert [name for name in [*THEIRS, *LASTING, build] if not (home / name).exists()] == []
    assert [name for name in LEFTOVERS if (home / name).exists()] == []

    before = snapshot(home)
    assert str(build) in sandbox.ok("prune", "--all", "--dry-run").stdout and snapshot(home) == before
    assert f"{home} stays" in sandbox.ok("prune", "--all").stderr
    assert all(link.is_symlink() for link in links) and len(snapshot(elsewhere)) == 1
    assert snapshot(home / "builds/my-backup") == backup
    assert {name for name in snapshot(home) if not name.startswith("builds/my-backup/")} == set(THEIRS)


def test_a_home_that_holds_nothing_else_goes_whole(sandbox, toy):
    build = sandbox.json(*toy.build)
    plant(sandbox.home, LEFTOVERS | LASTING)
    (sandbox.home / "promoted").symlink_to(f"builds/{build['id']}")
    sandbox.ok("prune", "--all")
    assert not sandbox.home.exists(), list(sandbox.home.rglob("*"))


@pytest.mark.parametrize("held", ["work/*.lock", "builds/*/manifest.json"])
def test_nothing_is_uninstalled_from_under_another_run(sandbox, toy, held):
    sandbox.ok(*toy.build)
    before = snapshot(sandbox.home)
    with next(sandbox.home.glob(held)).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        assert "another run is using" in sandbox.fails("prune", "--all")
    assert snapshot(sandbox.home) == before
