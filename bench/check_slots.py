#!/usr/bin/env python3
"""Starts a server with eight slots again and again, and puts a changing number of requests through it at once.

Each count of requests has its own batch shapes, so the captured CUDA graphs keep changing.
"""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from serving import post, serving

COUNTS = (1, 2, 3, 4, 8)
REQUEST = {"n_predict": 256, "temperature": 0, "ignore_eos": True, "cache_prompt": False}


def tokens_per_second(url: str, count: int) -> float:
    def complete(number: int) -> int:
        prompt = [300 + (number * 64 + index) * 7919 % 3000 for index in range(64)]
        return int(post(f"{url}/completion", REQUEST | {"prompt": prompt})["tokens_predicted"])

    started = time.monotonic()
    with ThreadPoolExecutor(count) as threads:
        return sum(threads.map(complete, range(count))) / (time.monotonic() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--starts", type=int, default=10)
    parser.add_argument("launch", nargs="+", help="after --, a launch command")
    args = parser.parse_args()
    crashes = 0
    with tempfile.NamedTemporaryFile() as log:
        for start in range(1, args.starts + 1):
            try:
                with serving([*args.launch, "--set=slots=8"], None, Path(log.name)) as url:
                    rates = [f"{count}: {tokens_per_second(url, count):.0f}" for count in COUNTS for _ in range(2)]
                print(f"start {start}: tok/s for each count of requests,", ", ".join(rates), flush=True)
            except OSError as error:
                crashes += 1
                errors = [line for line in Path(log.name).read_text(errors="replace").splitlines() if "error" in line]
                print(f"start {start}: {error}", *errors[:3], sep="\n  ", flush=True)
    print(f"{crashes} of {args.starts} starts crashed")
    raise SystemExit(crashes > 0)


if __name__ == "__main__":
    main()
