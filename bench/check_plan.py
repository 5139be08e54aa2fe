#!/usr/bin/env python3
"""Launches a few profiles, and holds what `plan` predicts against what the engine reports.

On a card, which must be otherwise idle, it also holds the planned total against the driver's. The estimates to adjust
are in src/setup/plan/empirical.rs, and the obstacles that it foresees in src/setup/forecast.rs.
"""

import argparse
import json
import subprocess
import sys
import time
from typing import Any

from serving import files_of, get, parser_for, post, serving, used_device_mib

MIB = 1 << 20
TOTAL_TOLERANCE = 0.03
EXACT = ("KV", "draft KV", "recurrent state", "journal")
PROFILES = {
    "default": "",
    "two-slots": "--set slots=2 --set ubatch=1024 --set device_checkpoints=4",
    "8-bit": "--set context=131072 --set cache_type_k=q8_0 --set cache_type_v=q8_0 --set speculation=none",
    "12gb-shared": "--profile 12gb-shared",
    "8gb": "--profile 8gb",
    "long": "--profile long",
    "some-layers": "--set gpu_layers=40",
    "no-kv-offload": "-- --no-kv-offload",
}


def planned(plan: Any, name: str, when: str = "loaded") -> tuple[int, int]:
    """An item's bytes on the device and on the host."""
    device, host = (sum(it[f"{when}_bytes"] for it in plan[side] if it["name"] == name) for side in ("device", "host"))
    return device, host


def reported(report: Any, name: str) -> tuple[int, int]:
    items = [item for item in report["memory"] if item["name"] == name]
    return sum(item["device_bytes"] for item in items), sum(item["host_bytes"] for item in items)


def differences(plan: Any, report: Any) -> list[str]:
    """Where a plan is wrong about the features, or about memory that follows from the headers."""
    due, seen = ({it["name"]: it["state"] for it in side["features"]} for side in (plan, report))
    found = [
        f"{name}: planned {due.get(name)}, reported {seen.get(name)}"
        for name in due | seen
        if due.get(name) != seen.get(name)
    ]
    for name in EXACT:
        ours, theirs = planned(plan, name), reported(report, name)
        # The plan splits an item between card and host by the share of layers, whatever their kinds.
        if sum(ours) != sum(theirs) or (0 in ours and ours != theirs):
            found.append(f"{name}: planned {ours}, reported {theirs} bytes on device and host")
    pool, most = sum(reported(report, "checkpoint pool")), sum(planned(plan, "checkpoint pool", "peak"))
    if pool > most or (pool == 0) != (most == 0):
        found.append(f"checkpoint pool: planned up to {most}, reported {pool} bytes")
    return found


def converse(url: str, turns: int, words: int, deadline: float) -> None:
    """Grows one conversation, so that long attention runs and checkpoints accumulate."""
    messages = []
    for turn in range(turns):
        messages.append({"role": "user", "content": f"{turn}" + " the room is quiet" * (words // turns // 4)})
        request = {"messages": messages, "max_tokens": 8, "ignore_eos": True}
        post(f"{url}/v1/chat/completions", request, max(deadline - time.monotonic(), 0.1))


def show(plan: Any, report: Any) -> None:
    print(f"  {'MiB':<20}{'device: plan':>14}{'report':>10}{'host: plan':>14}{'report':>10}")
    for name in dict.fromkeys(item["name"] for item in plan["device"] + plan["host"] + report["memory"]):
        sides = zip(planned(plan, name), reported(report, name), strict=True)
        print(f"  {name:<20}" + "".join(f"{ours / MIB:14.1f}{theirs / MIB:10.1f}" for ours, theirs in sides))
    print("  off:", ", ".join(it["name"] for it in report["features"] if it["state"] == "off") or "nothing")


def total_differences(plan: Any, loaded: int, worked: int) -> list[str]:
    due, peak = plan["device_total"]["loaded_bytes"] / MIB, plan["device_total"]["peak_bytes"] / MIB
    print(f"  after load: planned {due:.0f}, the driver says {loaded} MiB")
    print(f"  after work: peak    {peak:.0f}, the driver says {worked} MiB")
    # The peak is a bound: a conversation need not fill the checkpoint pool.
    holds = abs(due - loaded) <= TOTAL_TOLERANCE * loaded and worked <= peak * (1 + TOTAL_TOLERANCE)
    return [] if holds else [f"the card's total is off by more than {TOTAL_TOLERANCE:.0%}"]


def check(args: argparse.Namespace, selection: list[str]) -> list[str]:
    deadline = time.monotonic() + args.seconds
    answer = subprocess.run([args.cli, "plan", "--json", *selection], capture_output=True, text=True, check=False)
    if not answer.stdout:
        return [answer.stderr]
    plan = json.loads(answer.stdout)
    idle = used_device_mib() if plan["device"] else None
    with serving([args.cli, "launch", "--force", *selection], seconds=args.seconds) as url:
        report = get(f"{url}/ambient")
        show(plan, report)
        found = differences(plan, report)
        if idle is not None:
            loaded = used_device_mib() - idle
            # A conversation takes minutes with work on the host, and then there is no pool to fill.
            if report["device"]:
                converse(url, args.turns, args.words, deadline)
            found += total_differences(plan, loaded, used_device_mib() - idle)
    return found


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("--only", nargs="+", choices=PROFILES, default=PROFILES, help="the profiles to launch")
    parser.add_argument("--seconds", type=float, default=120, help="the time limit for each")
    parser.add_argument("--turns", type=int, default=12, help="requests in the conversation")
    parser.add_argument("--words", type=int, default=6000, help="its final length")
    args = parser.parse_args()
    wrong = []
    for name in args.only:
        print(f"{name}: {PROFILES[name]}", flush=True)
        try:
            found = check(args, files_of(args) + PROFILES[name].split())
        except OSError as error:
            found = [str(error)]
        print("".join(f"  WRONG {difference}\n" for difference in found), end="", flush=True)
        wrong += [name] if found else []
    print(f"The plan is wrong for: {', '.join(wrong)}" if wrong else "The plan holds for each profile")
    return 1 if wrong else 0


if __name__ == "__main__":
    sys.exit(main())
