#!/usr/bin/env python3
"""Measures the engine's kernels against stock mainline, on synthetic models of the published sizes.

`ambient-engine bench` measures what a client of the server sees.
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from serving import post, serving

WORDS = "the of and to in is it you that was for on are with they be at one have this from or had by not but what all"
NARROW_FEATURES = ("matvec", "share", "fuse-norm", "fuse-swiglu", "fuse-gate", "state", "attention")
WIDE_FEATURES = ("gemm", "share", "fuse-norm", "fuse-swiglu", "fuse-gate", "state", "embedding")


def environment(binaries: Path, disable: str = "") -> dict[str, str]:
    """Stock and engine builds have libraries of the same names, so each gets its own first."""
    libraries = os.pathsep.join(filter(None, [str(binaries), os.environ.get("LD_LIBRARY_PATH")]))
    return os.environ | {"LD_LIBRARY_PATH": libraries, "AMBIENT_DISABLE": disable}


def output(command: list[object], env: dict[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    result = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        raise SystemExit(f"{command[0]} failed:\n{result.stdout[-1000:]}{result.stderr[-3000:]}")
    return result


@dataclass
class Comparison:
    cli: Path
    engine: Path
    stock: Path
    source: Path
    models: Path
    scratch: Path

    def model(self, kind: str = "ptq1_0", size: str = "27b", *options: str) -> Path:
        directory = self.models / "".join([f"{size}-{kind}", *options])
        if not (directory / "drafter.gguf").exists():
            output([self.cli, "synth", "--size", size, "--type", kind, "--out", directory, *options])
        return directory / "target.gguf"

    def rates(self, binaries: Path, model: Path, tests: str, disable: str = "") -> dict[str, float]:
        command = [binaries / "llama-bench", "-m", model, "-fa", "on", "-o", "json", *tests.split()]
        rates = {}
        for row in json.loads(output(command, environment(binaries, disable)).stdout):
            name = f"pp{row['n_prompt']}" if row["n_prompt"] else f"tg{row['n_gen']}"
            rates[f"{name} at {row['n_depth']}" if row["n_depth"] else name] = row["avg_ts"]
        return rates

    def against_stock(self, tests: str, kind: str = "ptq1_0", size: str = "27b") -> None:
        stock = self.rates(self.stock, self.model("q2_0", size), tests, "all")
        for name, rate in self.rates(self.engine, self.model(kind, size), tests).items():
            print(f"{size} {kind} {name}: {rate:.1f} tok/s, stock {stock[name]:.1f}, {rate / stock[name]:.2f} times")

    def headline(self) -> None:
        """Decoding gets a process of its own, since it is slower after a prompt test."""
        self.against_stock("-p 0 -n 128 -r 5")
        self.against_stock("-p 64,2048 -n 0 -r 5")

    def depth(self) -> None:
        self.against_stock("-p 0 -n 128 -d 8192,28672 -r 1")

    def small(self) -> None:
        self.against_stock("-p 64,2048 -n 128 -r 3", "pq2_0", "9b")

    def features(self) -> None:
        """Decoding and prefill get a process each, so that neither measurement follows the other."""
        narrow = [(feature, f"-p 0 -n {16 if feature == 'matvec' else 128}") for feature in ("", *NARROW_FEATURES)]
        for feature, tests in [*narrow, *((feature, "-p 2048 -n 0") for feature in ("", *WIDE_FEATURES))]:
            rates = self.rates(self.engine, self.model(), f"{tests} -r 3", feature)
            print(f"without {feature or 'nothing'}:", *(f"{name} {rate:.1f}" for name, rate in rates.items()))

    def decoder(self) -> Path:
        program, libraries = self.scratch / "decode", [f"-L{self.engine}", "-lllama", "-Wl,--allow-shlib-undefined"]
        includes = [f"-I{self.source}/include", f"-I{self.source}/ggml/include"]
        if not program.exists():
            output(["g++", Path(__file__).with_name("decode.cpp"), *includes, *libraries, "-o", program])
        return program

    def steps(self) -> None:
        env, times = environment(self.engine), {}
        for width in (1, 4, 16):
            times[width] = float(output([self.decoder(), self.model(), 256, width], env).stdout)
            print(f"a step of {width} columns: {times[width]:.3f} ms, {times[width] / times[1]:.2f} times one")

    def divergence(self) -> None:
        text, base = self.scratch / "text", self.scratch / "base"
        text.write_text(" ".join(random.Random(1).choices(WORDS.split(), k=1100)))

        def perplexity(disable: str, width: int, *more: object) -> str:
            options = ["-m", self.model(), "-f", text, "-c", 512, "--chunks", 1, "-b", 512, "-ub", width, "-fa", "on"]
            command = [self.engine / "llama-perplexity", *options, "--kl-divergence-base", base, *more]
            result = output(command, environment(self.engine, disable))
            return result.stdout + result.stderr

        perplexity("all", 512)
        for disable, width in (("all", 1), ("", 1), ("", 512)):
            mean = re.findall(r"Mean +KLD: +(.*)", perplexity(disable, width, "--kl-divergence"))[0]
            print(
                f"KL from the reference at batch 512, {'reference' if disable else 'engine'} at batch {width}: {mean}"
            )

    def copying(self) -> None:
        """Without gain the model repeats itself from the same word, and MTP alone has every draft accepted."""
        model = self.model("ptq1_0", "27b", "--output-gain=0")
        files = [f"--model={model}", f"--drafter={model.with_name('drafter.gguf')}"]
        for disable in ("draft-copy", ""):
            launch = [str(self.cli), "launch", f"--server={self.engine}/llama-server", *files]
            with serving(launch, environment(self.engine, disable), self.scratch / "log") as url:
                request = {"prompt": "the", "n_predict": 46, "temperature": 0, "return_tokens": True}
                passage = post(f"{url}/completion", request)["tokens"]
                request |= {"prompt": passage + passage[:5], "n_predict": 41}
                rates = [post(f"{url}/completion", request)["timings"]["predicted_per_second"] for _ in range(9)]
            print(f"restating the prompt, without {disable or 'nothing'}: {statistics.median(rates):.0f} tok/s")


def main() -> None:
    sections = ["headline", "steps", "divergence", "depth", "small", "features", "copying"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", type=Path, required=True, help="the engine build's bin directory")
    parser.add_argument("--stock", type=Path, help="the same of a stock build; by default the engine, switched off")
    parser.add_argument("--source", type=Path, required=True, help="a llama.cpp tree, for its headers")
    parser.add_argument("--models", type=Path, required=True, help="where synthetic models are kept: 32 GB")
    parser.add_argument("--cli", type=Path, default=Path("ambient-engine"))
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    args = parser.parse_args()
    print(output(["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]).stdout.strip() + ", synthetic weights")
    with tempfile.TemporaryDirectory() as scratch:
        comparison = Comparison(
            args.cli, args.engine, args.stock or args.engine, args.source, args.models, Path(scratch)
        )
        for section in args.only:
            getattr(comparison, section)()


if __name__ == "__main__":
    main()
