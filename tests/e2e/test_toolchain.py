"""Choosing compilers for a build, with stand-in toolkits and drivers."""

import json
import os
import pty
import shutil
import subprocess
from pathlib import Path

import pytest

from support import nvidia
from support.archive import Archive
from support.hub import serve
from support.sandbox import snapshot, write
from support.toy import greeting

BINUTILS = ("as", "ld", "ar", "ranlib")
GLIBC_CLASH = 'mathcalls.h(79): error: exception specification is incompatible with that of previous function "cospi"'
KERNEL = """
#include <cublas_v2.h>
#include <cuda.h>
#include <omp.h>
#include <thread>
__global__ void kernel() {}
void use_every_library(cublasHandle_t *handle) { std::thread(cuInit, omp_get_max_threads()), cublasCreate(handle); }
"""
KERNEL_TARGET = """
find_package(CUDAToolkit REQUIRED)
enable_language(CXX CUDA)
find_package(OpenMP REQUIRED)
find_package(Threads REQUIRED)
add_library(kernel kernel.cu)
target_link_libraries(kernel PRIVATE CUDA::cudart CUDA::cublas CUDA::cuda_driver OpenMP::OpenMP_CXX Threads::Threads)
target_link_libraries(llama-server -Wl,--no-as-needed kernel)
"""


@pytest.fixture(autouse=True)
def recent_driver(sandbox):
    """Hides this machine's own driver, if it has one."""
    nvidia.install_driver(sandbox, version="610.43.02")


def put_first_on_path(sandbox, *programs):
    sandbox.env["PATH"] = os.pathsep.join([*(str(program.parent) for program in programs), sandbox.env["PATH"]])


def cached(build, name):
    lines = Path(build["objects"], "CMakeCache.txt").read_text().splitlines()
    return next(line.split("=", 1)[1] for line in lines if line.startswith(f"{name}:"))


def test_a_gcc_that_nvcc_refuses_is_named_and_an_older_one_is_taken(sandbox, toy):
    directory = sandbox.limit_path("cmake", "ninja", *BINUTILS)
    nvidia.gcc(directory, 14)
    build = (*toy.build_cuda, "--nvcc", nvidia.toolkit(sandbox.root / "cuda", "12.4", gcc=13))
    said = sandbox.fails(*build)
    assert "accepts GCC up to 13" in said and "install the package g++-13" in said

    older = nvidia.gcc(directory, 13, suffix="-13")
    assert cached(sandbox.json(*build), "CMAKE_CUDA_HOST_COMPILER") == str(older)


def test_a_glibc_clash_is_named_before_any_source_is_fetched(sandbox):
    said = sandbox.fails("build", "--stock", "--nvcc", nvidia.toolkit(sandbox.root / "cuda", "12.6", error=GLIBC_CLASH))
    assert GLIBC_CLASH in said and "glibc is newer than the toolkit" in said
    assert not sandbox.home.exists()


def test_an_old_nvcc_ahead_on_the_path_is_passed_over(sandbox, toy):
    old = nvidia.toolkit(sandbox.root / "old", "11.5", architectures="80 86")
    new = nvidia.toolkit(sandbox.root / "new", "12.4")
    put_first_on_path(sandbox, old, new)
    said = sandbox.ok(*toy.build_cuda, "--arch", "8.9").stderr
    assert f"{old} (CUDA 11.5.1): it cannot compile for sm_89" in said
    assert f"Using {new} (CUDA 12.4.1) for sm_89" in said


def test_cuda_13_2_is_the_last_choice_and_draws_a_warning(sandbox, toy):
    suspect, good = (nvidia.toolkit(sandbox.root / version, version) for version in ("13.2", "13.0"))
    put_first_on_path(sandbox, suspect, good)
    assert sandbox.json(*toy.build_cuda)["cuda"] == "13.0.1"
    sandbox.env["CUDACXX"] = str(suspect)
    assert "13.2 is reported to miscompile" in sandbox.ok(*toy.build_cuda).stderr


def test_the_card_decides_the_architecture_and_only_native_code_is_made(sandbox, toy):
    nvidia.install_driver(sandbox, architecture=86)
    sandbox.env["CUDA_HOME"] = str(nvidia.toolkit(sandbox.root / "cuda", "12.8", architectures="86 120").parents[1])
    assert cached(sandbox.json(*toy.build_cuda), "CMAKE_CUDA_ARCHITECTURES") == "86-real"
    assert "not been tested for sm_120" in sandbox.ok(*toy.build_cuda, "--arch", 120).stderr
    assert "sm_75 is too old" in sandbox.fails(*toy.build_cuda, "--arch", "75,86")


def test_a_driver_too_old_for_the_toolkit_is_refused_and_a_marginal_one_draws_a_warning(sandbox, toy):
    nvidia.install_driver(sandbox, version="535.54.03")
    said = sandbox.fails(*toy.build_cuda, "--nvcc", nvidia.toolkit(sandbox.root / "13", "13.0"))
    assert "need driver 580 or newer, and this machine has 535.54.03" in said
    said = sandbox.ok(*toy.build_cuda, "--nvcc", nvidia.toolkit(sandbox.root / "12", "12.8")).stderr
    assert "came with driver 570.26" in said


@pytest.mark.parametrize(("driver", "mode"), [("535.54.03", "none"), ("550.54.14", None)])
def test_kernels_are_not_packed_in_a_way_that_the_driver_cannot_unpack(sandbox, toy, driver, mode):
    nvidia.install_driver(sandbox, version=driver)
    build = sandbox.json(*toy.build_cuda, "--nvcc", nvidia.toolkit(sandbox.root / "cuda", "12.9"))
    assert build["defines"].get("GGML_CUDA_COMPRESSION_MODE") == mode
    assert mode is None or cached(build, "GGML_CUDA_COMPRESSION_MODE") == mode


def test_ubuntu_22_04s_toolkit_is_passed_over_for_the_managed_one(sandbox, toy):
    nvidia.install_driver(sandbox, architecture=86)
    sandbox.move_home("home")
    put_first_on_path(sandbox, nvidia.toolkit(sandbox.root / "cuda", "11.5", architectures="80 86"))
    said = sandbox.fails(*toy.build_cuda)
    assert "lacks the instruction movmatrix" in said and "pass --yes to install" in said and "CUDA 12.4" in said


@pytest.mark.parametrize(
    ("flags", "major", "expected"), [("amx_int8", 12, "-mno-amx-int8"), ("amx_int8", 10, ""), ("", 12, "")]
)
def test_gcc_is_kept_from_miscompiling_amx(sandbox, toy, flags, major, expected):
    write(sandbox.root / "cpuinfo", f"processor : 0\nflags : avx2 {flags}\n")
    sandbox.env["CXX"] = str(nvidia.gcc(sandbox.root / "gcc", major))
    result = sandbox.with_own_mounts('mount --bind cpuinfo /proc/cpuinfo; "$@"', *toy.build, "--json")
    assert cached(json.loads(result.stdout), "CMAKE_CXX_FLAGS") == expected


def test_an_rtx_5090_is_offered_a_toolkit_that_knows_it(sandbox, toy):
    nvidia.install_driver(sandbox, architecture=120)
    sandbox.move_home("home")
    assert "pass --yes to install GCC 12, CUDA 12.9" in sandbox.fails(*toy.build_cuda, "--managed")


def test_nothing_is_installed_without_consent_or_in_vain(sandbox, toy, hub):
    sandbox.env["AMBIENT_CONDA_FORGE_URL"] = hub.url
    assert "a path with a space" in sandbox.fails(*toy.build_cuda, "--managed", "--yes")
    sandbox.move_home("home")
    said = sandbox.fails(*toy.build_cuda, "--managed")
    assert "pass --yes to install GCC 12, CUDA 12.4" in said
    assert "nor would the managed CUDA 12.9" in sandbox.fails(*toy.build_cuda, "--managed", "--yes", "--arch", 110)
    assert not hub.requests and not sandbox.home.exists()


@pytest.mark.parametrize(("answer", "requests"), [(b"\n", 0), (b"Y\n", 1)])
def test_a_user_at_a_terminal_is_asked(sandbox, toy, hub, answer, requests):
    sandbox.env["AMBIENT_CONDA_FORGE_URL"] = hub.url
    sandbox.move_home("home")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    command = sandbox.command(*toy.build, "--managed")
    said = subprocess.run(command, env=sandbox.env, stdin=terminal, capture_output=True, text=True).stderr
    os.close(keyboard)
    os.close(terminal)
    assert "Install GCC 12, CMake, Ninja from conda-forge" in said
    assert len(hub.requests) == requests


def test_a_package_that_is_not_the_locked_one_is_not_installed(sandbox, toy, hub):
    sandbox.env["AMBIENT_CONDA_FORGE_URL"] = hub.url
    sandbox.move_home("home")
    hub.default = serve(body=b"something else")
    assert "14 bytes, not the expected" in sandbox.fails(*toy.build, "--managed", "--yes")
    assert not list(sandbox.home.glob("toolchains/*/bin"))


@pytest.fixture
def conda_forge(sandbox):
    """Lets the sandbox reach the real channel as this machine does."""
    wanted = ("AMBIENT_CONDA_FORGE_URL", "HTTPS_PROXY", "NO_PROXY")
    sandbox.env |= {name: value for name, value in os.environ.items() if name.upper() in wanted}


def test_a_machine_without_cmake_and_ninja_gets_them(sandbox, toy, conda_forge):
    theirs = write(sandbox.home / "toolchains/downloads/installer.sh", "theirs")
    sandbox.limit_path("gcc", "g++", *BINUTILS)
    assert "pass --yes to install CMake, Ninja" in sandbox.fails(*toy.build)
    assert greeting(sandbox.json(*toy.build, "--yes")["server"]) == "engine"
    assert list(snapshot(theirs.parent)) == [theirs.name]


@pytest.mark.optional
def test_a_machine_with_no_tools_at_all_compiles_cuda(sandbox, toy, conda_forge):
    sandbox.move_home("home")
    directory = sandbox.limit_path("ldd")
    write(toy.tree / "kernel.cu", KERNEL)
    toy.extend_cmake(KERNEL_TARGET)
    build = sandbox.json(*toy.build_cuda, "--arch", 89, "--managed", "--yes")
    libraries = subprocess.check_output(["ldd", build["server"]], text=True)
    assert build["cuda"] == "12.4.131"
    assert f"libcublas.so.12 => {sandbox.home}/toolchains/cuda-" in libraries
    assert f"libstdc++.so.6 => {sandbox.home}/toolchains/" in libraries
    texts = {Path(info.name).name: data for info, data in Archive(sandbox.json("export")["archive"]).members}
    assert b"NVIDIA" in texts["NVIDIA-CUDA-EULA.txt"] and b"GENERAL PUBLIC" in texts["GPL-3.0.txt"]
    assert b"RUNTIME LIBRARY EXCEPTION" in texts["GCC-runtime-exception.txt"]

    for name in ("gcc", "g++", *BINUTILS):
        (directory / name).symlink_to(shutil.which(name))
    again = sandbox.json(*toy.build_cuda, "--arch", 89, "--nvcc", cached(build, "CMAKE_CUDA_COMPILER"))
    assert again["reused"] and again["id"] == build["id"]
