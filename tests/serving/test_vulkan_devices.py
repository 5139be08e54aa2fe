"""A Vulkan build's device, memory plan and command."""

import json
import re
from pathlib import Path

import pytest

from support import vulkan
from support.vulkan import INTEGRATED, RADEON, SMALL_RADEON, SOFTWARE

GIB = 1 << 30


@pytest.fixture
def amd(rig):
    vulkan.add_shaders(rig.install_build(backend="vulkan", architectures=[], cuda=None))
    vulkan.install_devices(rig, SOFTWARE, SMALL_RADEON, RADEON)
    return rig


def variables_of_a_launch(rig, *args):
    with rig.serving(*args):
        return rig.starts[-1]["env"]


def test_the_server_is_held_to_the_emptiest_gpu_or_the_first_that_is_named(amd):
    assert variables_of_a_launch(amd)["GGML_VK_VISIBLE_DEVICES"] == "2"
    vulkan.install_devices(amd, SOFTWARE, RADEON, RADEON)
    amd.env["GGML_VK_VISIBLE_DEVICES"] = "2,1"
    variables = variables_of_a_launch(amd)
    assert variables["GGML_VK_VISIBLE_DEVICES"] == "2" and "CUDA_VISIBLE_DEVICES" not in variables


@pytest.mark.parametrize(
    ("named", "complaint"), [("0", "is software, and no GPU"), ("7", "names no device"), ("1", "does not fit")]
)
def test_a_device_that_cannot_serve_is_refused(amd, named, complaint):
    amd.env["GGML_VK_VISIBLE_DEVICES"] = named
    assert complaint in amd.refusal(*amd.files)


def test_the_plan_is_for_the_vulkan_device_and_not_the_nvidia_card_beside_it(amd):
    plan = amd.json("plan", *amd.files, "--set", "reserve_mib=0")
    assert plan["available"]["device_bytes"] == 23 * GIB and "shared" not in plan["available"]
    names = [item["name"] for item in plan["device"]]
    assert "Vulkan driver" in names and "CUDA context" not in names


def test_an_integrated_gpu_must_find_its_memory_in_the_hosts(amd):
    vulkan.install_devices(amd, INTEGRATED)
    assert amd.json("plan", *amd.files, "--set", "reserve_mib=0")["available"]["device_bytes"] == 18 * GIB
    # The GPU has room for this cache, and no host has.
    huge = [*amd.files, "--set", "slots=200", "--set", "context=262144", "--set", "ubatch=2048"]
    vulkan.install_devices(amd, "2 9000 9000 Huge card")
    assert amd.run("plan", *huge).returncode == 0
    vulkan.install_devices(amd, "1 9000 9000 Huge integrated GPU")
    assert "of host memory, which the GPU shares" in amd.refusal(*huge)


def test_only_a_build_with_shaders_drafts_from_inside_a_folded_file(amd):
    selection = ["launch", "--print", "--model", amd.models / "9b/target.gguf"]
    assert "--spec-type" in amd.ok(*selection).stdout
    amd.server.with_name("ambient-check-shaders").unlink()
    assert "--spec-type" not in amd.ok(*selection).stdout


def test_the_tiles_reach_the_backend_and_are_those_that_it_allows(amd):
    source = (Path(__file__).parents[2] / "patches/engine/ambient/vulkan/tiles.cpp").read_text()
    rows, tiles = re.findall(r"tiling\(\)\.\w+, \{(.*)\}\)", source)
    assert rows in amd.refusal(*amd.files, "--set", "vulkan_rows=7")
    assert re.sub(r"\{(\d+), (\d+)\}", r"\1x\2", tiles) in amd.refusal(*amd.files, "--set", "vulkan_tile=1x1")
    variables = variables_of_a_launch(amd, "--set", "vulkan_rows=16", "--set", "vulkan_tile=256x64")
    assert (variables["AMBIENT_VULKAN_ROWS"], variables["AMBIENT_VULKAN_TILE"]) == ("16", "256x64")


def test_only_on_vulkan_does_a_launch_rehearse_prompts_of_many_lengths(amd):
    def last_request():
        with amd.serving():
            return json.loads((amd.root / "request").read_text())

    assert len(last_request()["prompt"]) == 300
    amd.install_build()
    assert "messages" in last_request()
