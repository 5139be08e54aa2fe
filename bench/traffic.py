#!/usr/bin/env python3
"""Counts the bytes and instructions of a round at 10,000 tokens, with Nsight Compute (ncu)."""

import argparse
import collections
import contextlib
import csv
import json
import re
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from serving import get, post
from timeline import DEEP

METRICS = ["dram__bytes_read.sum", "dram__bytes_write.sum", "smsp__inst_executed.sum"]
# The prompt takes fewer launches than are skipped, and the reply more than are skipped and counted.
SKIPPED_LAUNCHES, COUNTED_LAUNCHES, REPLY_TOKENS = 30_000, 4100, 400
ROUND_END = "sift_kernel"


def profile(server: list[str], port: int, table: Path) -> None:
    # These metrics take one pass, so no kernel is replayed and the caches stay as the kernels leave them.
    ncu = ["ncu", f"--metrics={','.join(METRICS)}", "--cache-control=none", "--clock-control=none", "--kill=yes"]
    ncu += [f"--launch-skip={SKIPPED_LAUNCHES}", f"--launch-count={COUNTED_LAUNCHES}"]
    ncu += ["--csv", "--page=raw", "--print-units=base", f"--log-file={table}"]
    with subprocess.Popen([*ncu, *server], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as profiler:
        while profiler.poll() is None:
            time.sleep(0.2)
            with contextlib.suppress(OSError):  # first it is loading, and in the end it is killed
                get(f"http://127.0.0.1:{port}/health")
                post(f"http://127.0.0.1:{port}/completion", DEEP | {"n_predict": REPLY_TOKENS})


def report(table: Path) -> None:
    lines = [line for line in table.read_text().splitlines() if line.startswith('"')]
    launches = list(csv.DictReader(lines))[1:]  # the first row names the units
    ends = [index for index, launch in enumerate(launches) if ROUND_END in launch["Kernel Name"]]
    if len(ends) < 2:
        raise SystemExit(f"ncu saw no whole round. It said:\n{table.read_text()[:2000]}")
    counts = collections.defaultdict(list)
    for launch in launches[ends[0] : ends[-1]]:
        name = re.sub(r"^void |\w+::", "", re.split("[<(]", launch["Kernel Name"])[0])
        for key in (name, "in all"):
            counts[key].append([float(launch[metric].replace(",", "")) for metric in METRICS])
    print(f"the mean of {len(ends) - 1} rounds: MB read, MB written, million warp instructions")
    for name, rows in sorted(counts.items(), key=lambda item: -sum(row[0] for row in item[1])):
        print(*(f"{sum(column) / (len(ends) - 1) / 1e6:9.1f}" for column in zip(*rows, strict=True)), name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cli", help="the ambient-engine binary")
    parser.add_argument("server", help="the engine's llama-server")
    parser.add_argument("models", type=Path, help="a directory written by `synth --size 27b`")
    parser.add_argument("--keep", type=Path, help="a directory for ncu's table")
    args = parser.parse_args()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    files = [f"--server={args.server}", f"--model={args.models}/target.gguf", f"--drafter={args.models}/drafter.gguf"]
    server = json.loads(subprocess.check_output([args.cli, "launch", *files, f"--port={port}", "--print", "--json"]))
    with tempfile.TemporaryDirectory() as scratch:
        table = Path(args.keep or scratch, "traffic.csv")
        profile(server, port, table)
        report(table)


if __name__ == "__main__":
    main()
