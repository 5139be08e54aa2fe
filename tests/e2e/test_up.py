"""`up` ends serving: on the second tree when the first lets it down, and on the old build when a new one does."""

import hashlib
import os
from pathlib import Path

import pytest
from machine import COMMITS, FALLS_BACK, KEEPS_OLD

from support import nvidia
from support.git_host import commit, git, hosting
from support.hub import serve, status
from support.sandbox import free_port, wait_until, write

OLDER = "has the engine of an older release"
CLASH_WITH_OUR_FILE = """\
file(WRITE ${CMAKE_BINARY_DIR}/clash.h "int ambient;")
set_source_files_properties(src/ambient.c PROPERTIES COMPILE_OPTIONS "-include;clash.h")"""


def append(path, text):
    write(path, path.read_text() + text + "\n")


def test_without_the_git_host_mainline_is_served_and_the_host_is_left_alone_for_a_day(machine):
    served, said = machine.up("--yes")
    assert served.startswith("mainline-cuda-") and f"the prism tree cannot be fetched, {FALLS_BACK}" in said
    assert machine.launched == served
    for options in ([], ["--arch", 89]):
        again, said = machine.up(*options)
        assert again == served and "Fetching" not in said and "Compiling" not in said
    (note,) = machine.home.glob("work/*.failed.json")
    os.utime(note, (0, 0))
    assert "Fetching" in machine.up("--arch", 89)[1]


def test_a_named_tree_a_stock_build_and_build_itself_stay_strict(machine):
    source = machine.toy.tree
    write(source / "src/greeting.c", "no anchor")
    for options in (["--upstream", "prism"], ["--stock"], ["--src", source, "--patches", machine.toy.patches]):
        assert FALLS_BACK not in machine.up_fails(*options)
    assert "fetching the prism source" in machine.fails("build")
    assert not (machine.home / "builds").exists()


def test_a_pin_that_fits_is_served(machine):
    machine.add_source("prism")
    served, said = machine.up()
    assert served.startswith("prism-cuda-") and FALLS_BACK not in said


def test_another_card_gets_a_build_of_its_own(machine):
    for_4090, _ = machine.up("--upstream", "mainline")
    (machine.home / "promoted").symlink_to(f"builds/{for_4090}")
    nvidia.install_driver(machine, architecture=86)
    served, said = machine.up()
    assert "has no code for the Fake RTX (sm_86), so `up` builds for this machine" in said
    assert machine.manifest(served)["architectures"] == [86]
    assert machine.launched == served


def test_a_pin_that_does_not_take_a_hook_gives_way(machine):
    write(machine.add_source("prism") / "src/greeting.c", "moved")
    served, said = machine.up("--patches", machine.toy.patches)
    assert served.startswith("mainline-") and f"does not take the engine's hooks, {FALLS_BACK}" in said
    assert "01-greeting.hook" in said


@pytest.mark.parametrize(
    "file, text",
    [
        ("CMakeLists.txt", CLASH_WITH_OUR_FILE),
        ("src/greeting.c", "not C"),
        ("CMakeLists.txt", "set_source_files_properties(src/ambient.c PROPERTIES HEADER_FILE_ONLY ON)"),
    ],
    ids=["our file", "a hooked file", "our symbol"],
)
def test_a_pin_that_does_not_compile_with_the_engine_gives_way_and_is_not_compiled_again(machine, file, text):
    append(machine.add_source("prism") / file, text)
    patches = ("--patches", machine.toy.patches)
    served, said = machine.up(*patches)
    assert served.startswith("mainline-") and f"does not compile with the engine, {FALLS_BACK}" in said
    again, said = machine.up(*patches)
    assert again == served and "in an earlier run" in said and "Compiling" not in said
    if file == "src/greeting.c":
        assert "Compiling prism" in machine.fails("build", *patches)
        machine.toy.set_engine('"another"')
        assert "Compiling prism" in machine.up(*patches)[1]


def test_a_failure_in_our_cmake_file_gives_way(machine):
    write(machine.toy.patches / "engine/ambient/ambient.cmake", 'if(FORK)\nmessage(FATAL_ERROR "no")\nendif()\n')
    write(
        machine.toy.patches / "hooks/02.hook", "--- CMakeLists.txt\n@@\n project(toy\n+include(ambient/ambient.cmake)\n"
    )
    lists = machine.add_source("prism") / "CMakeLists.txt"
    write(lists, "set(FORK ON)\n" + lists.read_text())
    served, said = machine.up("--patches", machine.toy.patches)
    assert served.startswith("mainline-") and "ambient.cmake:2" in said


@pytest.mark.parametrize(
    "file, text, cause",
    [
        ("main.c", "not C", "main.c"),
        ("CMakeLists.txt", 'message(FATAL_ERROR "CUDA Toolkit not found")', "CUDA Toolkit not found"),
        ("src/greeting.c", "#include <cublas_v0.h>", "cublas_v0.h"),
        ("src/greeting.c", "#error Killed signal terminated program cc1", "lack of memory"),
        ("src/greeting.c", "#error No space left on device", "the disk is full"),
    ],
    ids=["their file", "toolkit", "system header", "memory", "disk"],
)
def test_other_failures_do_not_change_the_tree(machine, file, text, cause):
    append(machine.add_source("prism") / file, text)
    said = machine.up_fails("--patches", machine.toy.patches)
    assert cause in said and FALLS_BACK not in said
    assert not list(machine.home.glob("work/mainline*")) and not list(machine.home.glob("work/*.failed.json"))


def test_a_disk_that_fills_during_the_fetch_does_not_change_the_tree(machine):
    git(machine.toy.tree, "init")
    pinned = commit(machine.toy.tree, "pinned")
    with hosting(machine.toy.tree, machine.root / "packets") as address:
        pins = "".join(f'[{name}]\nrepository = "{address}"\ncommit = "{pinned}"\n' for name in ("prism", "mainline"))
        options = ["--port", free_port(), "--pins", write(machine.root / "pins", pins), *machine.files]
        script = 'mount -t tmpfs -o size=128k tmpfs "$AMBIENT_ENGINE_HOME/sources"; "$@"'
        said = machine.with_own_mounts(script, "up", *options).stderr
    assert "No space left on device" in said and FALLS_BACK not in said


@pytest.fixture
def pinned_model(machine, hub):
    content = Path(machine.files[1]).read_bytes()
    hub.files["/org/model/resolve/main/target.gguf"] = content
    machine.env["HF_ENDPOINT"] = hub.url
    table = f"""[weights.target]
        repo = "org/model"
        revision = "main"
        file = "target.gguf"
        size = {len(content)}
        sha256 = "{hashlib.sha256(content).hexdigest()}"
    """
    machine.files[:2] = ["--profile", str(write(machine.root / "profile.toml", table))]
    return machine.home / "sources" / COMMITS["mainline"] / "CMakeLists.txt"


def test_the_download_and_the_compile_overlap(machine, hub, pinned_model):
    # Each waits for the other to have begun, so neither order of one after the other would do.
    begun, asked = machine.root / "begun", machine.root / "asked"
    wait = f"touch {begun}; for i in $(seq 300); do [ -e {asked} ] && exit; sleep 0.1; done; exit 1"
    script = write(machine.root / "wait", wait)
    append(
        pinned_model,
        f'execute_process(COMMAND sh {script} RESULT_VARIABLE late)\nif(late)\nmessage(FATAL_ERROR "late")\nendif()',
    )

    def send_once_the_build_has_begun(exchange):
        wait_until(begun.exists, seconds=30)
        asked.touch()
        serve()(exchange)

    hub.script, hub.default = [send_once_the_build_has_begun], status(404)
    assert machine.up()[0].startswith("mainline-")


def test_a_failed_download_keeps_the_build(machine, hub, pinned_model):
    hub.script = [status(404)]
    said = machine.up_fails()
    assert "404" in said and "Built mainline" in said
    assert "Compiling" not in machine.up()[1]


def test_a_failed_build_keeps_the_download(machine, hub, pinned_model):
    append(pinned_model, 'message(FATAL_ERROR "broken")')
    assert "broken" in machine.up_fails()
    machine.ok("fetch-weights", *machine.files[:2])
    assert len(hub.requests) == 1


@pytest.mark.parametrize("is_promoted", [False, True])
def test_an_older_releases_build_is_replaced_by_its_like_and_a_rollback_lasts(machine, is_promoted):
    old = machine.build_older("--arch", "86,89", "--portable", "-D", "X=1", "--target", "llama-quantize")
    if is_promoted:
        (machine.home / "promoted").symlink_to(f"builds/{old}")
    assert f"{old} {OLDER}" in machine.doctor()

    new, said = machine.up()
    before, after = machine.manifest(old), machine.manifest(new)
    assert {key for key in after if after[key] != before[key]} - {"created"} == {"id", "engine"}
    assert "is ungated" in said and machine.launched == new and OLDER not in machine.doctor()
    assert "Compiling" not in machine.up()[1]

    machine.ok("prune", "--keep", 0)
    assert machine.json("rollback")["id"] == old
    served, said = machine.up()
    assert served == machine.launched == old and "because it was returned to" in said


def test_up_with_the_options_of_the_old_build_replaces_it_too(machine):
    old = machine.build_older()
    (machine.home / "promoted").symlink_to(f"builds/{old}")
    new, _ = machine.up("--arch", 89)
    assert machine.launched == new != old
    machine.ok("rollback")
    assert machine.up("--arch", 89)[0] == old


def test_a_build_that_does_not_say_whose_engine_it_has_is_kept(machine):
    manifest = machine.manifest(machine.build_older())
    del manifest["provenance"]
    machine.rewrite(manifest)
    served, said = machine.up()
    assert served == manifest["id"] and "or one from --patches" in said


@pytest.mark.parametrize("kind", ["stock", "patches", "src", "commit"])
def test_a_build_made_on_purpose_is_not_replaced(machine, kind):
    pins = write(machine.root / "pins", f'[prism]\nrepository = "none"\ncommit = "{COMMITS["mainline"]}"\n')
    options = {"stock": ["--stock"], "patches": [], "src": ["--src", machine.toy.tree], "commit": ["--pins", pins]}
    machine.add_source("prism")
    manifest = machine.manifest(machine.json("build", "--patches", machine.toy.patches, *options[kind])["id"])
    has_own_tree = kind in ("src", "commit")
    if has_own_tree:
        manifest["provenance"]["own_engine"] = False
        machine.rewrite(manifest)
    served, said = machine.up()
    assert served == manifest["id"] and "Compiling" not in said
    assert (OLDER in said) == has_own_tree


@pytest.mark.parametrize("fault", ["compile", "toolchain", "start"])
def test_the_old_build_serves_when_the_new_one_cannot(machine, fault):
    old = machine.build_older()
    if fault == "compile":
        write(machine.home / "sources" / COMMITS["mainline"] / "main.c", "not C")
    elif fault == "toolchain":
        machine.env["CUDACXX"] = str(nvidia.toolkit(machine.root / "broken", "12.4", error="broken"))
    else:
        server = machine.root / "server"
        write(server, server.read_text().replace("exec", f'case "$TOY_PATH" in *{old}*) ;; *) exit 3 ;; esac\nexec', 1))
    served, said = machine.up()
    assert served == machine.launched == old and f"{KEEPS_OLD} {old}" in said


def test_a_later_up_adds_the_chat_page_once_it_can_be_had(machine):
    write(machine.home / "sources" / COMMITS["mainline"] / "tools/ui/package.json", "{}")
    npm = write(machine.root / "node/npm", "#!/bin/sh\nexit 1\n", executable=True)
    machine.env["PATH"] = f"{npm.parent}:{machine.env['PATH']}"
    without = machine.json("build", "--upstream", "mainline")["id"]
    served, log = machine.up()
    assert served == without and log.count("going on without the chat page") == 1

    write(npm, "#!/bin/sh\nmkdir -p dist; echo page > dist/index.html\n")
    served, log = machine.up()
    assert served == machine.launched != without and "has the chat page" in log
    machine.ok("rollback")
    assert machine.up()[0] == without
