#!/usr/bin/env python3
"""Shows where the card's time goes in a plain step, a speculative round and a prompt, idle time included,
and where the host's time goes in a round and in an ordinary turn.

Tracing the card slows each launch a little, so the totals are above those of `ambient-engine bench`.
"""

import bisect
import collections
import importlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from serving import DEEP_PROMPT, files_of, parser_for, post, serving

RECURRENT_LAYERS = 48
# A longer gap is the host's; a shorter one lies between two kernels of a graph.
HOST_GAP_US = 8
GREEDY = {"prompt": "the", "n_predict": 120, "temperature": 0, "ignore_eos": True}
PROMPT = {"prompt": DEEP_PROMPT[:4096], "n_predict": 1}
DEEP = GREEDY | {"prompt": DEEP_PROMPT, "n_predict": 200}
ROUND_START = "common_speculative_draft"
# Every round then has three drafts.
FIXED_ROUNDS = {"AMBIENT_DISABLE": "draft-length"}
# A setting, a request, and how many passes through the model to average.
SCENES = {
    "step": ("speculation=none", GREEDY, 20),
    "round": ("speculation=auto", GREEDY, 20),
    "round at 10,000 tokens": ("speculation=auto", DEEP, 20),
    "prompt": ("speculation=auto", PROMPT, 4),
}


class Span(NamedTuple):
    start: float
    end: float
    name: str


def read(trace: Path, since_ns: int) -> list[Span]:
    """Spans in microseconds, named without their template arguments."""
    lines = subprocess.check_output(["c++filt", "-p"], input=trace.read_text(), text=True).splitlines()
    rows = [line.split(" ", 2) for line in lines if int(line.split()[0]) >= since_ns]
    return sorted(Span(int(a) / 1000, int(b) / 1000, re.sub("<.*", "", n)) for a, b, n in rows)


def report(spans: list[Span], passes: int) -> None:
    marks = [index for index, span in enumerate(spans) if re.search("recur_(steps|scan)", span.name)][
        ::-RECURRENT_LAYERS
    ]
    window = spans[marks[passes] : marks[0] + 1]
    times = collections.defaultdict(list)
    for span, following in pairwise(window):
        times[span.name].append(min(span.end, following.start) - span.start)
        gap = max(following.start - span.end, 0)
        times["idle, waiting for the host" if gap > HOST_GAP_US else "idle, between kernels"].append(gap)
    for name, parts in sorted(times.items(), key=lambda item: -sum(item[1])):
        print(f"  {sum(parts) / passes:9.1f} us {len(parts) / passes:7.1f} times  {name}")
    launches = sum(span.name != "memcpy" for span in window[1:]) / passes
    print(f"  {(window[-1].start - window[0].start) / passes:9.1f} us in all, {launches:.0f} kernel launches")


def ordinary_turns(url: str) -> list[tuple[float, float]]:
    """When each of a room's turns was sent and answered, in the trace's microseconds. Each reply is one token."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    rooms = importlib.import_module("support.room")
    room, periods = rooms.RoomWithTool(1, instruction_words=8000, history_lines=70), []
    for _ in range(16):
        room.speak()
        request, sent = room.request(**rooms.WIRES["plain"] | {"max_tokens": 1}), time.monotonic_ns()
        timings = post(f"{url}/v1/chat/completions", request)["timings"]
        periods.append((sent / 1000, time.monotonic_ns() / 1000))
        time.sleep(0.3)
    print(f"{timings['prompt_n']} tokens processed after {timings['cache_n']}")
    return periods[4:]


def report_host(spans: list[Span], periods: list[tuple[float, float]]) -> None:
    """Each function's own time in those periods, without that of the traced ones that it calls."""
    starts = [start for start, _ in periods]
    rounds = [collections.defaultdict(float, {"the rest": end - start}) for start, end in periods]
    callers: list[Span] = []
    for span in spans:
        callers = [caller for caller in callers if caller.end > span.start]
        if (place := bisect.bisect(starts, span.start) - 1) >= 0 and span.start < periods[place][1]:
            times = rounds[place]
            times[span.name] += span.end - span.start
            times[callers[-1].name if callers else "the rest"] -= span.end - span.start
        callers.append(span)
    columns = {name: [times[name] for times in rounds] for name in set().union(*rounds)}
    columns[f"in all, over {len(rounds)}"] = [sum(times.values()) for times in rounds]
    for name, parts in sorted(columns.items(), key=lambda item: -sum(item[1])):
        print(f"  {statistics.median(parts):9.1f} us median {statistics.mean(parts):9.1f} us mean  {name}")


def completing(request: object) -> Callable[[str], object]:
    return lambda url: post(f"{url}/completion", request)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--cupti", type=Path, default=Path("/usr/local/cuda"), help="holds include/cupti.h")
    parser.add_argument("--keep", type=Path, help="a directory for the raw traces")
    parser.add_argument("--only", choices=["card", "host"])
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        tracer = Path(scratch, "trace.so")

        def traced(name: str, loader: str, setting: str, ask: Callable[[str], object]) -> list[Span]:
            trace = Path(args.keep or scratch, re.sub(r"\W+", "-", name) + ".trace")
            trace.write_text("")
            env = os.environ | FIXED_ROUNDS | {loader: str(tracer), "AMBIENT_TRACE": str(trace)}
            with serving([args.cli, "launch", *files_of(args), f"--set={setting}"], env) as url:
                asked = time.monotonic_ns()
                ask(url)
            print(f"one {name}:")
            return read(trace, asked if loader == "LD_PRELOAD" else 0)

        if args.only != "host":
            cupti = next(args.cupti.glob("lib*/libcupti.so*"))
            sources = [str(Path(__file__).with_name("trace.cpp")), f"-I{args.cupti}/include"]
            linking = ["-shared", "-Xcompiler=-fPIC", "-cudart=none", f"-Xlinker=-rpath={cupti.parent},{cupti}"]
            subprocess.run(["nvcc", *sources, *linking, "-o", str(tracer)], check=True)
            for name, (setting, request, passes) in SCENES.items():
                report(traced(name, "CUDA_INJECTION64_PATH", setting, completing(request)), passes)
        if args.only != "card":
            source = Path(__file__).with_name("host-trace.cpp")
            subprocess.run(["g++", "-O2", "-shared", "-fPIC", str(source), "-o", str(tracer)], check=True)
            spans = traced("round on the host at 10,000 tokens", "LD_PRELOAD", "speculation=auto", completing(DEEP))
            report_host(spans, list(pairwise(span.start for span in spans if span.name == ROUND_START)))
            turns: list[tuple[float, float]] = []
            spans = traced(
                "ordinary turn", "LD_PRELOAD", "speculation=auto", lambda url: turns.extend(ordinary_turns(url))
            )
            report_host(spans, turns)


if __name__ == "__main__":
    main()
