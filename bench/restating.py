#!/usr/bin/env python3
"""Times replies that restate their prompt at 10,000 tokens, and holds that against the costs that the engine measured.

The model must be made with `--output-gain=0`. It then says the same after the same word, so a prompt can hold the
reply, whole or with slips that make the rounds' widths change.
"""

import time
from itertools import pairwise, zip_longest
from statistics import mean
from typing import Any

from serving import DEEP_PROMPT, files_of, get, parser_for, post, serving

REPLY_TOKENS, LEAD_TOKENS, WARM_UPS, RUNS = 97, 8, 12, 6
# A slip every so many tokens. At 1 nothing can be copied.
SLIPS = {"nothing to copy": 1, "a slip every 24 tokens": 24, "restated whole": 1000}
GREEDY = {"temperature": 0, "return_tokens": True, "ignore_eos": True}


def passage_of(url: str, number: int) -> Any:
    """The server does not remember an uncached reply, so it will have only the prompt to copy from."""
    request = {"prompt": [3000 + number], "n_predict": LEAD_TOKENS + REPLY_TOKENS, "cache_prompt": False}
    return post(f"{url}/completion", GREEDY | request)["tokens"]


def restate(url: str, passage: list[int], slip: int) -> Any:
    quoted = [300 if index % slip == slip - 1 else token for index, token in enumerate(passage)]
    request, before = (
        {"prompt": DEEP_PROMPT + quoted + passage[:LEAD_TOKENS], "n_predict": REPLY_TOKENS},
        drafts_of(url),
    )
    return post(f"{url}/completion", GREEDY | request)["timings"], before, drafts_of(url)


def drafts_of(url: str) -> Any:
    time.sleep(0.05)
    return get(f"{url}/ambient").get("drafts")


def predicted_ms(before: Any, after: Any) -> float:
    """By the widths of the passes between two reports, and by their draft steps."""
    (costs,) = after["costs"]
    pass_ms = {point["columns"]: point["ms"] for point in costs["passes"]}
    step_ms = sum(point["ms"] for point in costs["chains"]) / sum(point["steps"] for point in costs["chains"])
    positions = zip_longest(after["by_position"], before["by_position"], fillvalue={"drafted": 0})
    at_least = [after["passes"] - before["passes"], *(now["drafted"] - then["drafted"] for now, then in positions), 0]
    counts = {columns: this - wider for columns, (this, wider) in enumerate(pairwise(at_least), 1) if this > wider}
    steps = after["steps"]["made"] - before["steps"]["made"]
    # A width that is still being tried has no figure yet.
    known = {columns: pass_ms[max(width for width in pass_ms if width <= columns)] for columns in counts}
    return float(sum(count * known[columns] for columns, count in counts.items()) + steps * step_ms)


def main() -> None:
    args = parser_for(__doc__).parse_args()
    with serving([args.cli, "launch", *files_of(args)]) as url:
        passages = [passage_of(url, number) for number in range(WARM_UPS + RUNS * len(SLIPS))]
        for number in range(WARM_UPS):
            restate(url, passages.pop(), list(SLIPS.values())[number % len(SLIPS)])
        for name, slip in SLIPS.items():
            runs = [restate(url, passages.pop(), slip) for _ in range(RUNS)]
            ms, drafted, accepted = (
                mean(run[0][key] for run in runs) for key in ("predicted_ms", "draft_n", "draft_n_accepted")
            )
            by_costs = f", and {mean(predicted_ms(*run[1:]) for run in runs):.1f} by the costs" if runs[0][1] else ""
            print(f"{name}: {REPLY_TOKENS - 1 - accepted:.1f} passes, {drafted:.1f} drafts, {ms:.1f} ms{by_costs}")
        for costs in (drafts_of(url) or {}).get("costs", []):
            print("ms by columns:", *(f"{point['columns']}={point['ms']:.2f}" for point in costs["passes"]))
            print("ms by steps:", *(f"{point['steps']}={point['ms']:.2f}" for point in costs["chains"]))


if __name__ == "__main__":
    main()
