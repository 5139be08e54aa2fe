#!/usr/bin/env python3
"""Puts mixed requests and hang-ups through the slots. Each reply must be the one that its request gets alone, even if
it was parked, and memory must stay flat."""

import argparse
import collections
import json
import random
import re
import shutil
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from serving import DIRECT, get, post, serving, used_device_mib

FURTHER_CLIENTS, PARTS = 2, 4
# Captured graphs and checkpoints fill their bounds in the first half.
ALLOWED_GROWTH_MIB = 64

Request = dict[str, Any]


def invent(choices: random.Random, longest: int) -> Request:
    """A prompt that repeats itself invites copied drafts, and a hot one gets few drafts accepted."""
    length = choices.choice([3, 14, 30, min(70, longest // 2), longest])
    prompt = [choices.randrange(300, 3000) for _ in range(length)]
    return {
        "prompt": prompt if choices.random() < 0.7 else (prompt[:9] * length)[:length],
        "n_predict": choices.randint(2, max(longest // 20, 16)),
        "temperature": choices.choice([0, 0, 4]),
        "seed": choices.randrange(1000),
        "n_probs": choices.choice([0, 0, 0, 2]),
        "ignore_eos": True,
        "return_tokens": True,
        "cache_prompt": False,
    }


def answer(url: str, request: Request) -> object:
    reply = post(f"{url}/completion", request)
    return [reply.get(key) for key in ("tokens", "completion_probabilities", "stop_type", "tokens_cached")]


def hang_up(url: str, request: Request, lines: int) -> None:
    body, headers = json.dumps(request | {"stream": True}).encode(), {"Content-Type": "application/json"}
    with DIRECT.open(urllib.request.Request(f"{url}/completion", body, headers), timeout=300) as stream:
        for _ in range(lines):
            stream.readline()


def client(url: str, expected: list[tuple[Request, object]], seed: int, until: float) -> list[str]:
    choices, outcomes = random.Random(seed), list[str]()
    while not outcomes or time.monotonic() < until:
        (request, alone), luck = choices.choice(expected), choices.random()
        if luck < 0.15:
            hang_up(url, request, choices.randrange(6))
            outcomes.append("hung up")
        elif luck < 0.3:  # a restored prompt is cut elsewhere, so its reply may differ
            answer(url, request | {"cache_prompt": True})
            outcomes.append("cached")
        else:
            outcomes.append("same as alone" if answer(url, request) == alone else "DIFFERENT")
    return outcomes


def memory_mib(url: str) -> dict[str, int]:
    process = subprocess.check_output(["pgrep", "-nf", f"llama-server .*--port {url.rpartition(':')[2]}"], text=True)
    status = Path("/proc", process.strip(), "status").read_text()
    readings = {"host": int(re.findall(r"RssAnon:\s+(\d+)", status)[0]) // 1024}
    if shutil.which("nvidia-smi"):
        readings["device"] = used_device_mib()
    return readings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--slots", type=int, default=8)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--kinds", type=int, default=24, help="how many different requests there are")
    parser.add_argument("--longest", type=int, default=2600, help="tokens of the longest prompt")
    parser.add_argument("launch", nargs="+", help="after --, a launch command")
    args = parser.parse_args()
    choices, outcomes, readings = random.Random(args.seed), collections.Counter[str](), []
    clients = args.slots + FURTHER_CLIENTS
    with serving([*args.launch, f"--set=slots={args.slots}"]) as url:
        requests = [invent(choices, args.longest) for _ in range(args.kinds)]
        expected = [(request, answer(url, request)) for request in requests]
        for _ in range(PARTS):
            until = time.monotonic() + args.seconds / PARTS
            with ThreadPoolExecutor(clients) as threads:
                work = [threads.submit(client, url, expected, choices.getrandbits(32), until) for _ in range(clients)]
            outcomes.update(outcome for each in work for outcome in each.result())
            readings.append(memory_mib(url))
            print(dict(outcomes), "MiB:", readings[-1], flush=True)
        parked = [record for record in get(f"{url}/ambient/requests")["requests"] if record["parked_ms"] > 0]
        print(f"{len(parked)} of the last requests were parked")
    grown = [place for place, mib in readings[-1].items() if mib > readings[PARTS // 2 - 1][place] + ALLOWED_GROWTH_MIB]
    if grown or outcomes["DIFFERENT"]:
        raise SystemExit(
            f"{outcomes['DIFFERENT']} replies differ from those alone; memory grew on {grown or 'nothing'}"
        )


if __name__ == "__main__":
    main()
