"""What `gate` and `tune` do for a build with the engine's Vulkan shaders."""

import pytest
from yard import details, failures, outcomes

from support import vulkan

FAULTY = """case ",$AMBIENT_DISABLE," in *,state,* | *,all,*) exit 0 ;; esac
echo 'FAILED recurrence: differs with rollbacks'; echo '8 passed, 1 failed'; exit 1"""


@pytest.fixture
def server(yard):
    vulkan.install_devices(yard, vulkan.SOFTWARE, vulkan.RADEON)
    return yard.home / "builds" / yard.fake("build", backend="vulkan") / "bin/llama-server"


def test_the_shaders_are_checked_on_the_servers_device(yard, server):
    vulkan.add_shaders(server, 'echo "$1 on $GGML_VK_VISIBLE_DEVICES with $AMBIENT_VULKAN_TILE"')
    [build] = yard.gate("--size", 2048, "--set", "vulkan_tile=256x64")["candidates"]
    assert details(build)["shaders"] == "against the CPU functions, --quick on 1 with 256x64"
    assert "with AMBIENT_DISABLE=all" in details(build)["reference"]


def test_a_wrong_shader_fails_the_gate_and_its_feature_is_named(yard, server):
    vulkan.add_shaders(server, FAULTY)
    [build] = yard.gate("--size", 2048, status=1)["candidates"]
    assert list(failures(build)) == ["shaders"] and "differs with rollbacks" in failures(build)["shaders"]
    assert build["blame"] == {"cause": "feature", "feature": "state"}


def test_a_build_without_shaders_is_held_against_the_cpu(yard, server):
    [build] = yard.gate("--size", 2048)["candidates"]
    assert "shaders" not in outcomes(build) and "on the CPU" in details(build)["reference"]


def test_tune_sweeps_the_tiles_in_place_of_the_prefetch(yard, server):
    vulkan.add_shaders(server)
    said = yard.ok("tune", *yard.files, "--size", 2048, "--runs", 1).stderr
    assert "vulkan_rows" in said and "vulkan_tile" in said and "prefetch_kib" not in said
