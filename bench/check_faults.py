#!/usr/bin/env python3
"""Plants a fault in each of three CUDA kernels. `gate` must refuse each build, and name the feature at fault.

The builds stay in the store, so give this a home that does not serve."""

import argparse
import json
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PATCHES = Path(__file__).parents[1] / "patches"
# By the feature to be named: the kernel's file, a piece of it, and the mistake.
FAULTS = {
    # The two halves of each pair of a query change places.
    "attention": ("attend.cuh", "pair.x * op.scale, pair.y * op.scale", "pair.y * op.scale, pair.x * op.scale"),
    # The state decays by the wrong gate.
    "state": ("recur-steps.cuh", "prepared[i].decay = decay;", "prepared[i].decay = beta;"),
    # Odd columns take their neighbour's scale.
    "matvec": ("ternary.cuh", "lift(8 * eight + 2 * c + 1)", "lift(8 * eight + 2 * c)"),
}
# With the usual gains, a synthetic model's logits hardly depend on attention.
MODEL = ["--size=27b", "--output-gain=1.5", "--attention-gain=4"]


def build_with(cli: str, options: list[str], file: str, piece: str, mistake: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        patches = shutil.copytree(PATCHES, Path(scratch, "patches"))
        kernel = patches / "engine/ambient/cuda" / file
        if kernel.read_text().count(piece) != 1:
            raise SystemExit(f"{file} no longer has `{piece}` once; choose another place for the fault")
        kernel.write_text(kernel.read_text().replace(piece, mistake))
        built = subprocess.check_output([cli, "build", "--json", "--patches", patches, *options])
    return str(json.loads(built)["id"])


def is_named(cli: str, build: str, models: str, feature: str) -> bool:
    files = [f"--model={models}/target.gguf", f"--drafter={models}/drafter.gguf"]
    report = subprocess.run([cli, "gate", build, "--json", "--size=1024", *files], stdout=subprocess.PIPE).stdout
    [candidate] = json.loads(report)["candidates"]
    checks = [it for it in candidate["checks"] if it["outcome"] == "fail" or it["name"].startswith("divergence")]
    lines = [f"  {it['outcome']} {it['name']}: {it['detail']}" for it in checks]
    print(f"A fault in {feature} gives {candidate['blame']}", *lines, sep="\n", flush=True)
    return bool(candidate["blame"] == {"cause": "feature", "feature": feature})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cli", help="the ambient-engine program")
    parser.add_argument("options", nargs=argparse.REMAINDER, help="options for `build`")
    args = parser.parse_args()

    # Each build is gated while the next one compiles.
    with tempfile.TemporaryDirectory() as models, ThreadPoolExecutor(max_workers=1) as gates:
        subprocess.run([args.cli, "synth", *MODEL, "--out", models], check=True)
        verdicts = {
            feature: gates.submit(is_named, args.cli, build_with(args.cli, args.options, *fault), models, feature)
            for feature, fault in FAULTS.items()
        }
    if missed := [feature for feature, verdict in verdicts.items() if not verdict.result()]:
        raise SystemExit(f"gate did not name {', '.join(missed)}")


if __name__ == "__main__":
    main()
