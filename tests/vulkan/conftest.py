import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support.toy import Toy

REPOSITORY = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def shader_tools(output_of, lasting_env, tmp_path_factory):
    """Where glslc and the headers are. Any Vulkan build installs the managed ones if the system has none."""
    output_of(*Toy(tmp_path_factory.mktemp("toy")).build_cuda, "--backend", "vulkan", "--yes", "--check")
    managed = Path(lasting_env["AMBIENT_ENGINE_HOME"]).glob("toolchains/vulkan-*")
    return max(managed, key=os.path.getmtime, default=Path("/usr"))


@pytest.fixture(scope="session")
def lavapipe():
    """The variables for Mesa's software device, with the validation layers and their checks of synchronisation."""
    if not (prefix := os.environ.get("AMBIENT_TEST_LAVAPIPE")):
        pytest.skip("AMBIENT_TEST_LAVAPIPE is not set")
    (driver,) = Path(prefix).glob("share/vulkan/icd.d/lvp_icd*.json")
    return {
        "LD_LIBRARY_PATH": f"{prefix}/lib",
        "VK_DRIVER_FILES": str(driver),
        "VK_LAYER_PATH": f"{prefix}/share/vulkan/explicit_layer.d",
        "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
        "VK_LAYER_VALIDATE_SYNC": "1",
        "VK_LOADER_DEBUG": "layer",
        "GGML_VK_VISIBLE_DEVICES": "0",
    }


@pytest.fixture(scope="session")
def compile_shaders(shader_tools):
    """Builds the shaders and their programs in a folder, from the engine at `root`."""

    def compile_in(folder, root=REPOSITORY):
        options = [f"-DCMAKE_PREFIX_PATH={shader_tools}", "-DCMAKE_SKIP_RPATH=ON"]
        options += ["-DCMAKE_CXX_COMPILER_LAUNCHER=ccache"] if shutil.which("ccache") else []
        subprocess.run(["cmake", "-GNinja", "-S", root / "bench/shaders", "-B", folder, *options], check=True)
        subprocess.run(["ninja", "-C", folder], check=True)
        return folder

    return compile_in
