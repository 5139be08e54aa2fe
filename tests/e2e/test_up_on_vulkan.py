"""`up` and `doctor` on a machine whose GPU only Vulkan lists."""

import pytest

from support import nvidia, vulkan
from support.sandbox import write
from support.vulkan import INTEGRATED, RADEON, SOFTWARE

HOOKED = "ggml/src/ggml-vulkan/ggml-vulkan.cpp"


@pytest.fixture
def amd(machine):
    vulkan.remove_nvidia(machine)
    vulkan.install_devices(machine, SOFTWARE, INTEGRATED, RADEON)
    vulkan.install_tools(machine)
    return machine


def test_plain_up_builds_for_vulkan_and_serves_on_the_best_gpu(amd):
    served, said = amd.up()
    assert served.startswith("mainline-vulkan-") and "builds for Vulkan and the Fake Radeon" in said
    assert "Ready at" in said and amd.starts[-1]["GGML_VK_VISIBLE_DEVICES"] == "2"
    again, said = amd.up()
    assert again == served and "Compiling" not in said


def test_an_nvidia_card_comes_first_even_with_a_broken_driver(machine):
    vulkan.install_devices(machine, RADEON)
    nvidia.install_driver(machine, status=nvidia.VERSION_MISMATCH)
    assert "driver/library version mismatch" in machine.up_fails()
    nvidia.install_driver(machine)
    assert machine.up()[0].startswith("mainline-cuda-")


def test_software_is_never_taken_for_a_gpu(amd):
    vulkan.install_devices(amd, SOFTWARE)
    said = amd.up_fails()
    assert "no NVIDIA driver was found" in said and "doctor --backend vulkan" in said
    assert "llvmpipe is software, and no GPU" in amd.up_fails("--backend", "vulkan")
    assert not (amd.home / "builds").exists()


def test_options_that_ask_for_cuda_and_build_itself_keep_to_cuda(amd):
    assert "no NVIDIA driver was found" in amd.up_fails("--arch", 86)
    assert amd.json("build", "--upstream", "mainline")["id"].startswith("mainline-cuda-")


@pytest.mark.parametrize("fault", [{"glslc_status": 1}, {"version": "1_3"}])
def test_tools_that_are_too_old_give_way_to_the_managed_ones(amd, fault):
    vulkan.install_tools(amd, **fault)
    assert "pass --yes to install glslc, the Vulkan headers from conda-forge" in amd.up_fails()
    assert amd.up("--backend", "vulkan", "-D", "Vulkan_GLSLC_EXECUTABLE=/bin/true")[0].startswith("mainline-vulkan-")


def test_a_vulkan_hook_that_does_not_fit_stops_only_a_vulkan_build(amd):
    write(amd.add_source("prism") / HOOKED, "rewritten")
    assert amd.json("build")["id"].startswith("prism-cuda-")
    assert "11-vulkan-nodes.hook" in amd.fails("build", "--backend", "vulkan")


def test_doctor_lists_the_devices_and_asks_for_no_nvidia_driver(amd):
    checks = amd.json("doctor", *amd.files)
    said = {
        subject: [it["detail"] for it in checks if it["subject"] == subject] for subject in ("vulkan", "card", "driver")
    }
    assert said["vulkan"] == [
        "device 0 is llvmpipe (fake 1), software, never served on",
        "device 1 is Fake 780M (fake 1), integrated, 18.00 GiB free of 18.00 GiB, shared with the host",
        "device 2 is Fake Radeon (fake 1), discrete, 23.00 GiB free of 24.00 GiB",
    ]
    assert (said["card"], said["driver"]) == (["would take device 2, Fake Radeon"], [])
