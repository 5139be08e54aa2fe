"""Stand-ins for Vulkan's list of devices, and for the tools that a Vulkan build needs."""

import subprocess
from pathlib import Path

from support.sandbox import Sandbox, write

RADEON = "2 24 23 Fake Radeon"
SMALL_RADEON = "2 8 7 Small Radeon"
INTEGRATED = "1 2 2 Fake 780M"
SOFTWARE = "4 64 64 llvmpipe"


def install_devices(sandbox: Sandbox, *devices: str) -> None:
    """In the loader's order. vulkan.c says what describes one."""
    library = sandbox.root / "driver/libvulkan.so.1"
    library.parent.mkdir(exist_ok=True)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("vulkan.c")], check=True)
    sandbox.env |= {"LD_LIBRARY_PATH": str(library.parent), "FAKE_VULKAN": "\n".join(devices)}


def remove_nvidia(sandbox: Sandbox) -> None:
    (sandbox.root / "driver/libnvidia-ml.so.1").unlink()


def install_tools(sandbox: Sandbox, glslc_status: int = 0, version: str = "1_4") -> None:
    sdk = sandbox.root / "sdk"
    write(sdk / "bin/glslc", f"#!/bin/sh\nexit {glslc_status}\n", executable=True)
    write(sdk / "include/vulkan/vulkan_core.h", f"#define VK_VERSION_{version} 1\n")
    write(sdk / "include/spirv/unified1/spirv.hpp", "")
    sandbox.env |= {"VULKAN_SDK": str(sdk), "PATH": f"{sdk / 'bin'}:{sandbox.env['PATH']}"}


def add_shaders(server: Path, script: str = "echo 9 passed, 0 failed") -> None:
    """Makes a pretended build one that has the engine's shaders."""
    write(server.with_name("ambient-check-shaders"), f"#!/bin/sh\n{script}\n", executable=True)
