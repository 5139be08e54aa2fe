"""The engine's parsers under libFuzzer, with the address and undefined-behaviour sanitizers.

AMBIENT_FUZZ_SECONDS makes the short seeded run a long one with a new seed.
"""

import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from hostile import hostile_request

TARGETS = Path(__file__).parents[2] / "fuzz/engine"
SECONDS = int(os.environ.get("AMBIENT_FUZZ_SECONDS", 0))
LENGTH = [f"-max_total_time={SECONDS}"] if SECONDS else ["-seed=1", "-runs=10000"]

pytestmark = pytest.mark.skipif(not shutil.which("clang++"), reason="clang is not installed")


@pytest.mark.timeout(600 + SECONDS)
@pytest.mark.parametrize("target", ["requests", "records"])
def test_no_input_trips_a_sanitizer(cpu_build, tmp_path, target):
    libraries, program, corpus = Path(cpu_build["server"]).parent, tmp_path / target, tmp_path / "corpus"
    folders = (".", "include", "ggml/include", "src", "common", "vendor")
    flags = ["-std=c++17", "-g1", "-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]
    flags += [f"-I{cpu_build['source']}/{folder}" for folder in folders]
    flags += [f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lllama-common", "-lllama", "-lggml-base"]
    subprocess.run(["clang++", TARGETS / f"{target}.cpp", *flags, "-o", program], check=True)

    corpus.mkdir()
    for seed in range(300 if target == "requests" else 0):
        (corpus / str(seed)).write_bytes((hostile_request(random.Random(seed))[2] or b"")[:2048])
    # Older sanitizers fail to start where the kernel spreads addresses widely.
    command = ["setarch", "-R", program, *LENGTH, "-max_len=2048", "-timeout=30", corpus]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stderr[-4000:]
    first, *_, last = map(int, re.findall(r" cov: (\d+)", result.stderr))
    assert last > first, "the fuzzer must reach code that its seeds did not"
    print(result.stderr.splitlines()[-2])
