"""The engine inside llama.cpp's Vulkan backend."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from support.server import serving

SOURCES = ["ggml/src/ggml-vulkan/ggml-vulkan.cpp", "ambient/vulkan/backend.cpp"]


@pytest.mark.timeout(600)
@pytest.mark.parametrize("tree", ["base", "mainline", "current"])
def test_the_hooked_backend_compiles_without_a_warning_about_our_files(
    output_of, pristine_tree, shader_tools, tmp_path, tree
):
    """CMake would compile all of llama.cpp's shaders first, where the header that names them is enough."""
    root = shutil.copytree(pristine_tree(tree), tmp_path / "tree", ignore=shutil.ignore_patterns("*.gguf", "docs"))
    output_of("patch", "apply", root, "--upstream", tree)
    generator = root / "ggml/src/ggml-vulkan/vulkan-shaders/vulkan-shaders-gen.cpp"
    flags = ["-std=c++17", "-DGGML_VULKAN_COOPMAT_GLSLC_SUPPORT", "-DGGML_VULKAN_INTEGER_DOT_GLSLC_SUPPORT"]
    subprocess.run(["g++", *flags, generator, "-o", tmp_path / "generate"], check=True)
    header = tmp_path / "ggml-vulkan-shaders.hpp"
    subprocess.run([tmp_path / "generate", "--output-dir", tmp_path / "spv", "--target-hpp", header], check=True)
    flags += ["-fsyntax-only", "-Wall", "-Wextra", "-I.", "-Iggml/include", "-Iggml/src", f"-I{tmp_path}"]
    result = subprocess.run(
        ["g++", *flags, "-isystem", shader_tools / "include", *SOURCES], cwd=root, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert [line for line in result.stderr.splitlines() if "ambient/" in line and ": warning: " in line] == []


@pytest.mark.optional
def test_a_whole_build_gives_the_cpus_reply_and_drafts_change_no_bit(
    cli, output_of, upstream, lasting_env, lavapipe, tiny_model, tmp_path
):
    build = json.loads(output_of("build", "--upstream", upstream, "--backend", "vulkan", "--yes", "--json"))
    # Away from its manifest, the server may run on a software device.
    server = shutil.copytree(Path(build["dir"]) / "bin", tmp_path / "bin", symlinks=True) / "llama-server"
    model = tiny_model("ptq1_0")
    files = ["--server", server, "--model", model / "target.gguf", "--drafter", model / "drafter.gguf"]
    request = {"prompt": "the room is warm. " * 31, "n_predict": 24, "temperature": 0, "n_probs": 1}

    def reply(*settings):
        arguments = [*map(str, files), "--set=context=1024", "--set=cache_disk=off", *settings]
        env = lasting_env | lavapipe | {"AMBIENT_DRAFT_COSTS": "1=4,32=8,step=0.25"}
        with serving(cli, "launch", arguments, env, tmp_path / "log") as running:
            answer = running.post("/completion", request)
            assert [feature for feature in running.get("/ambient")["features"] if feature["state"] == "off"] == []
        assert "Validation Error" not in running.log
        return answer

    drafted, plain, on_cpu = (
        reply(),
        reply("--set=speculation=none"),
        reply("--set=speculation=none", "--set=gpu_layers=0"),
    )
    assert drafted["timings"]["draft_n_accepted"] > 0
    assert drafted["completion_probabilities"] == plain["completion_probabilities"]
    assert plain["content"] == on_cpu["content"]
