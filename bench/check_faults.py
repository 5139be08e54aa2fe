#!/usr/bin/env python3
"""Plants a fault in each of three CUDA kernels. `gate` must refuse each build, and name the feature at fault.

The builds stay in the store, so give this a home that does not serve."""

import argparse
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

PATCHES = Path(__file__).parents[1] / "patches"
# By the feature to be named: the kernel's file, a piece of it, and the mistake.
FAULTS = {
    # Odd columns take their neighbour's scale.
    "matvec": ("ternary.cuh", "lift(8 * eight + 2 * c + 1)", "lift(8 * eight + 2 * c)"),
    # The journal is replayed without its decay.
    "state": ("recur-steps.cuh", "my_values(), prepared[index].decay)", "my_values(), 1.0f)"),
    # The two halves of each pair of a query change places.
    "attention": ("attend.cuh", "pair.x * op.scale, pair.y * op.scale", "pair.y * op.scale, pair.x * op.scale"),
}


def build_with(cli: str, options: list[str], file: str, piece: str, mistake: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        patches = shutil.copytree(PATCHES, Path(scratch, "patches"))
        kernel = patches / "engine/ambient/cuda" / file
        if kernel.read_text().count(piece) != 1:
            raise SystemExit(f"{file} no longer has `{piece}` once; choose another place for the fault")
        kernel.write_text(kernel.read_text().replace(piece, mistake))
        built = subprocess.check_output([cli, "build", "--json", "--patches", patches, *options])
    return str(json.loads(built)["id"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cli", help="the ambient-engine program")
    parser.add_argument("models", type=Path, help="a directory that `synth` has written")
    parser.add_argument("options", nargs=argparse.REMAINDER, help="options for `build`")
    args = parser.parse_args()

    builds = {feature: build_with(args.cli, args.options, *fault) for feature, fault in FAULTS.items()}
    files = [f"--model={args.models}/target.gguf", f"--drafter={args.models}/drafter.gguf"]
    missed = []
    for feature, build in builds.items():
        gate = [args.cli, "gate", build, "--json", "--size=1024", *files]
        [candidate] = json.loads(subprocess.run(gate, stdout=subprocess.PIPE).stdout)["candidates"]
        failures = [f"{it['name']}: {it['detail']}" for it in candidate["checks"] if it["outcome"] == "fail"]
        print(f"A fault in {feature} gives {candidate['blame']} after {failures}", flush=True)
        if candidate["blame"] != {"cause": "feature", "feature": feature}:
            missed.append(feature)
    if missed:
        raise SystemExit(f"gate did not name {', '.join(missed)}")


if __name__ == "__main__":
    main()
