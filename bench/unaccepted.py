#!/usr/bin/env python3
"""Measures what a drafter costs where hardly any draft is accepted, for one request and for eight at once."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from serving import files_of, parser_for, post, serving

SLOTS, RUNS = 8, 3
# So hot that the model's choice is nearly random.
REQUEST = {"n_predict": 512, "temperature": 100, "top_k": 60, "top_p": 1, "min_p": 0, "ignore_eos": True}


def rate(url: str, count: int, run: int) -> tuple[float, int, int]:
    requests = [REQUEST | {"prompt": [300 + seed], "seed": seed} for seed in range(run * SLOTS, run * SLOTS + count)]
    start = time.monotonic()
    with ThreadPoolExecutor(count) as threads:
        timings = [reply["timings"] for reply in threads.map(partial(post, f"{url}/completion"), requests)]
    tokens, drafted, accepted = (
        sum(each.get(name, 0) for each in timings) for name in ("predicted_n", "draft_n", "draft_n_accepted")
    )
    return tokens / (time.monotonic() - start), drafted, accepted


def main() -> None:
    args = parser_for(__doc__).parse_args()
    for speculation in ("none", "auto"):
        settings = [f"--set=speculation={speculation}", f"--set=slots={SLOTS}", "--set=context=4096"]
        with serving([args.cli, "launch", *files_of(args), *settings]) as url:
            for count in (1, SLOTS):
                runs = [rate(url, count, count * RUNS + run) for run in range(RUNS)]
                shown = ", ".join(f"{speed:.1f} tok/s ({accepted} of {drafted})" for speed, drafted, accepted in runs)
                print(f"speculation {speculation}, {count} at once: {shown}")


if __name__ == "__main__":
    main()
