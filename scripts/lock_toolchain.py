#!/usr/bin/env python3
"""Usage: lock_toolchain.py [PART...]. Solves those parts of the managed toolchain again, or all. Needs micromamba."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Any

LOCK = Path(__file__).resolve().parent.parent / "src/build/toolchain/packages.toml"
CUDA = ["cuda-nvcc-impl", "cuda-cccl", "cuda-cudart-dev", "cuda-driver-dev", "cuda-nvml-dev", "libcublas-dev"]
VULKAN_HEADERS = ["libvulkan-headers=1.4.341", "spirv-headers"]
COMPONENTS = {
    "tools": ["cmake>=3.28,<4", "ninja"],
    "rust": ["rust=1.96"],
    # The old sysroot keeps a new glibc's headers away from nvcc, and lets the build run on older systems.
    "gcc": ["gxx_impl_linux-64=12.4", "sysroot_linux-64=2.28"],
    "cuda": ["cuda-version=12.4", *CUDA],
    "cuda-blackwell": ["cuda-version=12.9", *CUDA],
    # A newer glslang emits what these SPIR-V tools cannot optimise, and llama.cpp's shaders then fail to compile.
    "vulkan": ["shaderc=2026.2", "glslang=16.3", "spirv-tools=2026.2", *VULKAN_HEADERS, "libvulkan-loader=1.4.341"],
}
# Rust links with the compiler that the build has chosen, so it does without the one that its package asks for.
ONLY = {"rust": {"rust", "rust-std-x86_64-unknown-linux-gnu", "libgcc", "libzlib"}}


def solve(specs: list[str], only: set[str] | None) -> list[dict[str, Any]]:
    command = ["micromamba", "create", "--name=lock", "--dry-run", "--json", "--platform=linux-64"]
    answer = subprocess.check_output([*command, "--override-channels", "--channel=conda-forge", *specs])
    packages = sorted(json.loads(answer)["actions"]["LINK"], key=lambda package: package["name"])
    packages = [package for package in packages if only is None or package["name"] in only]
    return [package | {"path": f"{package['subdir']}/{package['fn']}"} for package in packages]


def main() -> None:
    locked = tomllib.loads(LOCK.read_text())
    lines = ["# conda-forge packages of the managed toolchain. Written by scripts/lock_toolchain.py."]
    for component, specs in COMPONENTS.items():
        lines += ["", f"{component} = ["]
        is_wanted = component in (sys.argv[1:] or COMPONENTS)
        for package in solve(specs, ONLY.get(component)) if is_wanted else locked[component]:
            path = package["path"]
            lines.append(f'  {{ path = "{path}", size = {package["size"]}, sha256 = "{package["sha256"]}" }},')
        lines.append("]")
    LOCK.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
