"""Stand-ins for NVIDIA's driver and toolkit, and for compilers of other versions."""

import shlex
import shutil
import subprocess
from pathlib import Path

from support.sandbox import Sandbox, write

VERSION_MISMATCH = 18
LOST_CARD = "0 0 lost"


def install_driver(sandbox: Sandbox, version: str = "580.65.06", architecture: int = 89, status: int = 0) -> Path:
    library = sandbox.root / "driver/libnvidia-ml.so.1"
    library.parent.mkdir(exist_ok=True)
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("nvml.c")], check=True)
    sandbox.env["LD_LIBRARY_PATH"] = str(library.parent)
    sandbox.env |= {"FAKE_DRIVER": version, "FAKE_STATUS": str(status)}
    set_cards(sandbox, f"{architecture} 24 Fake RTX")
    return library


def set_cards(sandbox: Sandbox, *cards: str) -> list[str]:
    """Each is its architecture, its free GiB and its name. Returns their UUIDs."""
    sandbox.env["FAKE_CARDS"] = "\n".join(cards)
    return [f"GPU-{index:04}-fake" for index in range(len(cards))]


def set_clocks(
    sandbox: Sandbox, busy: int | None, mhz: int | None = 10_501, generation: int | None = 4, lanes: int | None = 16
) -> None:
    """Every card is so many percent busy, and could reach the defaults. The driver does not support what is None."""
    figures = [busy, mhz, 10_501, generation, 4, lanes, 16]
    sandbox.env["FAKE_CLOCKS"] = " ".join(str(-1 if figure is None else figure) for figure in figures)


def toolkit(root: Path, version: str, architectures: str = "80 86 89 90", gcc: int = 99, error: str = "") -> Path:
    """An nvcc that describes itself, and whose every compile succeeds or prints `error`."""
    write(root / "include/crt/host_config.h", f"#if __GNUC__ > {gcc}\n")
    script = f"""#!/bin/sh
case "$1" in
--version) echo "Cuda compilation tools, release {version}, V{version}.1" ;;
--list-gpu-arch) printf 'compute_%s\\n' {architectures} ;;
*) echo {shlex.quote(error)} >&2; exit {int(bool(error))} ;;
esac
"""
    return write(root / "bin/nvcc", script, executable=True)


def gcc(directory: Path, major: int, suffix: str = "") -> Path:
    """The system's compilers, claiming to be another version."""
    for name in ("gcc", "g++"):
        script = f'#!/bin/sh\n[ "$1" = -dumpversion ] && echo {major} && exit\nexec {shutil.which(name)} "$@"\n'
        path = write(directory / f"{name}{suffix}", script, executable=True)
    return path
