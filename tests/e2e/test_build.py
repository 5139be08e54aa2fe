"""`build` on a toy tree: keys, resuming, errors and publishing."""

import json
import os
import random
import shutil
import subprocess
import time
from pathlib import Path

from support.sandbox import snapshot, wait_until, write
from support.toy import greeting


def object_times(build):
    return {path.name: path.stat().st_mtime_ns for path in Path(build["objects"]).glob("CMakeFiles/llama.dir/**/*.o")}


def test_a_build_has_the_engine_and_runs_wherever_it_is_moved(sandbox, toy):
    before = snapshot(toy.tree)
    build = sandbox.json(*toy.build)
    moved = Path(shutil.move(build["dir"], sandbox.root / "moved"))
    shutil.rmtree(sandbox.home)

    assert greeting(moved / "bin/llama-server") == "engine"
    assert sorted(path.name for path in (moved / "bin").glob("llama-*")) == [
        "llama-bench",
        "llama-perplexity",
        "llama-server",
    ]
    assert sorted(os.listdir(moved)) == [
        "LICENSE",
        "LICENSE.llama.cpp",
        "NOTICE",
        "bin",
        "digests.json",
        "manifest.json",
    ]
    assert json.loads((moved / "manifest.json").read_text())["format"] == 1
    assert snapshot(toy.tree) == before


def test_a_repeat_compiles_nothing_and_each_option_makes_another_build(sandbox, toy):
    first, again = sandbox.json(*toy.build), sandbox.json(*toy.build, "--jobs", 1)
    assert (first["reused"], again["reused"], again["id"]) == (False, True, first["id"])

    options = (["--stock"], ["--portable"], ["-D", "X=1"], ["--target", "llama-quantize"])
    stock, portable, defined, extended = others = [sandbox.json(*toy.build, *option) for option in options]
    assert len({build["id"] for build in [first, *others]}) == 5
    assert (greeting(stock["server"]), stock["engine"]) == ("stock", None)
    assert "GGML_NATIVE:UNINITIALIZED=OFF" in Path(portable["objects"], "CMakeCache.txt").read_text()
    assert defined["defines"] == {"X": "1"}
    assert Path(extended["dir"], "bin/llama-quantize").exists()


def test_a_changed_patch_recompiles_only_what_it_touches(sandbox, toy):
    obsolete = write(toy.patches / "engine/src/obsolete.c", "int obsolete;\n")
    first = sandbox.json(*toy.build)
    before = object_times(first)
    obsolete.unlink()
    toy.set_engine('"second"')
    second = sandbox.json(*toy.build)

    assert [name for name, modified in object_times(second).items() if modified != before[name]] == ["ambient.c.o"]
    assert [greeting(build["server"]) for build in (first, second)] == ["engine", "second"]
    assert not Path(second["source"], "src/obsolete.c").exists()


def test_the_reported_source_is_that_of_the_reported_build(sandbox, toy):
    for word in ("one", "two", "one"):
        toy.set_engine(f'"{word}"')
        assert word in Path(sandbox.json(*toy.build)["source"], "src/ambient.c").read_text()


def test_the_web_interface_cannot_reach_for_the_network(sandbox, toy):
    toy.extend_cmake(
        'option(LLAMA_BUILD_UI "" ON)\noption(LLAMA_USE_PREBUILT_UI "" ON)\n'
        'if(LLAMA_BUILD_UI OR LLAMA_USE_PREBUILT_UI)\nmessage(FATAL_ERROR "would download")\nendif()'
    )
    assert greeting(sandbox.json(*toy.build)["server"]) == "engine"


def test_a_compile_error_is_quoted_with_the_ways_on_and_the_build_resumes(sandbox, toy):
    toy.set_engine("undeclared")
    said = sandbox.fails(*toy.build)
    assert "ambient.c:1:36: error: 'undeclared' undeclared" in said
    assert all(text in said for text in ("build.log", "--upstream mainline", "--stock"))
    assert not list(sandbox.home.glob("builds/*"))

    toy.set_engine('"mended"')
    assert greeting(sandbox.json(*toy.build)["server"]) == "mended"


def test_a_hook_that_does_not_fit_is_named_and_nothing_is_built(sandbox, toy):
    write(toy.tree / "src/greeting.c", 'const char *renamed(void) { return ""; }\n')
    said = sandbox.fails(*toy.build)
    assert "hooks/01-greeting.hook:4: src/greeting.c: no line contains `*greeting(void) {`" in said
    assert "--upstream mainline" in said and "--stock" in said
    assert not list(sandbox.home.glob("builds/*"))


def test_a_compiler_killed_for_memory_is_explained(sandbox, toy):
    killed = write(sandbox.root / "killed", "#!/bin/sh\nsh -c 'kill -9 $$'\nexit 137\n", executable=True)
    toy.extend_cmake(f"set_target_properties(llama PROPERTIES C_COMPILER_LAUNCHER {killed})")
    said = sandbox.fails(*toy.build, "--jobs", 8)
    assert "lack of memory" in said and "--jobs 4" in said


def test_a_server_that_cannot_find_a_library_is_not_published(sandbox, toy):
    outside = sandbox.root / "outside"
    subprocess.run(["cc", "-shared", "-o", outside / "libgone.so", write(outside / "a.c", "int a;\n")], check=True)
    toy.extend_cmake(f"target_link_libraries(llama-server -L{outside} -Wl,--no-as-needed gone)")
    assert "libgone.so: cannot open shared object file" in sandbox.fails(*toy.build)
    assert not list(sandbox.home.glob("builds/*"))


def test_a_source_that_is_no_tree_or_holds_the_home_is_refused(sandbox, toy):
    assert "has no CMakeLists.txt" in sandbox.fails("build", "--stock", "--src", toy.patches)
    sandbox.move_home(toy.tree / "state")
    assert "copied into itself" in sandbox.fails(*toy.build)


def test_two_runs_at_once_share_one_build(sandbox, toy):
    runs = [sandbox.start(*toy.build, "--json") for _ in range(2)]
    builds = [json.loads(run.communicate()[0]) for run in runs]
    assert sorted(build["reused"] for build in builds) == [False, True]


def test_killing_the_command_stops_its_compilers(sandbox, toy):
    marker = sandbox.root / "pid"
    stuck = write(sandbox.root / "stuck", f"#!/bin/sh\necho $$ > {marker}\nexec sleep 100\n", executable=True)
    toy.extend_cmake(f"set_target_properties(llama PROPERTIES C_COMPILER_LAUNCHER {stuck})")
    with sandbox.start(*toy.build, "--jobs", 1) as run:
        wait_until(lambda: marker.exists() and marker.read_text())
        run.kill()
    wait_until(lambda: not Path("/proc", marker.read_text().strip(), "cwd").exists(), seconds=10)


def test_kills_at_random_points_leave_a_home_that_the_next_run_can_use(sandbox, toy):
    started = time.monotonic()
    sandbox.ok(*toy.build)
    duration = time.monotonic() - started
    chance = random.Random(1)
    for _ in range(4):
        shutil.rmtree(sandbox.home)
        for _ in range(2):
            with sandbox.start(*toy.build) as run:
                time.sleep(chance.uniform(0.3, 1) * duration)
                run.kill()
        assert greeting(sandbox.json(*toy.build)["server"]) == "engine"


def test_a_full_disk_is_named_and_the_build_resumes_once_there_is_room(sandbox, toy):
    sandbox.home.mkdir()
    script = """
        mount -t tmpfs -o size=8m disk "$AMBIENT_ENGINE_HOME"
        for size in 4 24 48 96 128 160 224 288 352; do
            rm -rf "$AMBIENT_ENGINE_HOME"/*
            mount -o remount,size=${size}k "$AMBIENT_ENGINE_HOME"
            "$@" > /dev/null 2> said || tail -n 1 said >&2
            mount -o remount,size=8m "$AMBIENT_ENGINE_HOME"
            server=$("$@" 2> said) || cat said
            "$server"
        done
    """
    result = sandbox.with_own_mounts(script, *toy.build)
    assert result.stdout.split() == ["engine"] * 9, result.stderr
    hints = result.stderr.splitlines()
    assert len(hints) >= 6 and all("free some space" in hint for hint in hints), result.stderr


def test_prune_keeps_the_newest_and_the_active_build(sandbox, toy):
    engine = sandbox.json(*toy.build)
    old, new = (sandbox.json(*toy.build, "--stock", "-D", f"X={number}") for number in (1, 2))
    expected = [old["dir"], str(Path(old["source"]).parent)]

    assert [entry["path"] for entry in sandbox.json("prune", "--keep", 1, "--dry-run")] == expected
    assert Path(old["dir"]).exists()
    assert [entry["path"] for entry in sandbox.json("prune", "--keep", 1)] == expected
    assert not any(map(os.path.exists, expected))

    sandbox.ok("prune", "--keep", 1, "--objects")
    assert [greeting(build["server"]) for build in (engine, new)] == ["engine", "stock"]
    assert sandbox.json(*toy.build) == engine | {"reused": True, "source": None, "objects": None}
