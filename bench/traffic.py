#!/usr/bin/env python3
"""Counts the bytes and instructions of a round at 10,000 tokens, with Nsight Compute (ncu)."""

import contextlib
import csv
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

from serving import DEEP_PROMPT, files_of, free_port, get, parser_for, post

METRICS = ["dram__bytes_read.sum", "dram__bytes_write.sum", "smsp__inst_executed.sum"]
ROUNDS = 15
REQUEST = {"prompt": DEEP_PROMPT, "temperature": 0, "ignore_eos": True}


def profile(server: list[str], url: str, table: Path) -> None:
    """A round is two CUDA graphs. The metrics take one pass, so nothing is replayed and no cache is flushed."""
    starter, source = table.with_suffix(".so"), Path(__file__).with_name("start-profiler.cpp")
    subprocess.run(["g++", "-shared", "-fPIC", source, "-o", starter], check=True)
    ncu = ["ncu", f"--metrics={','.join(METRICS)}", "--cache-control=none", "--clock-control=none"]
    ncu += ["--graph-profiling=graph", "--profile-from-start=off", f"--launch-count={2 * ROUNDS}", "--kill=yes"]
    ncu += ["--csv", "--page=raw", "--print-units=base", f"--log-file={table}"]
    env = os.environ | {"LD_PRELOAD": str(starter), "AMBIENT_DISABLE": "draft-length"}
    with subprocess.Popen([*ncu, *server], env=env, stdout=subprocess.DEVNULL) as profiler:
        while profiler.poll() is None:
            time.sleep(0.2)
            with contextlib.suppress(OSError):  # first it is loading, and in the end it is killed
                get(f"{url}/health")
                post(f"{url}/completion", REQUEST | {"n_predict": 400})


def report(table: Path) -> None:
    lines = [line for line in table.read_text().splitlines() if line.startswith('"')]
    graphs = list(csv.DictReader(lines))[1:]  # the first row names the units
    if len(graphs) != 2 * ROUNDS:
        raise SystemExit(f"ncu did not see {ROUNDS} rounds. It said:\n{table.read_text()[:2000]}")
    counts = sorted([float(graph[metric].replace(",", "")) for metric in METRICS] for graph in graphs)
    print(f"the mean of {ROUNDS} rounds: MB read, MB written, million warp instructions")
    for name, rows in (("the drafter", counts[:ROUNDS]), ("the model", counts[ROUNDS:]), ("both", counts)):
        print(*(f"{sum(column) / ROUNDS / 1e6:9.1f}" for column in zip(*rows, strict=True)), name)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--keep", type=Path, help="a directory for ncu's table")
    args = parser.parse_args()
    port = free_port()
    launch = [args.cli, "launch", *files_of(args), f"--port={port}", "--print", "--json"]
    server = json.loads(subprocess.check_output(launch))
    with tempfile.TemporaryDirectory() as scratch:
        table = Path(args.keep or scratch, "traffic.csv")
        profile(server, f"http://127.0.0.1:{port}", table)
        report(table)


if __name__ == "__main__":
    main()
