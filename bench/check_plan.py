#!/usr/bin/env python3
"""Launches three profiles on an otherwise idle card, and prints planned against measured device memory.

The constants to adjust are in src/plan/empirical.rs.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from serving import post, serving

MIB = 1 << 20
TOLERANCE = 0.03
PROFILES = {
    "default": [],
    "two slots, wide batches": ["slots=2", "ubatch=1024", "device_checkpoints=4"],
    "long, 8-bit, no drafts": ["context=131072", "cache_type_k=q8_0", "cache_type_v=q8_0", "speculation=none"],
}


def used_mib() -> int:
    query = ["nvidia-smi", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    return sum(map(int, subprocess.check_output(query, text=True).split()))


def converse(url: str, turns: int, words: int) -> None:
    """Grows one conversation, so that long attention runs and checkpoints accumulate."""
    messages = []
    for turn in range(turns):
        messages.append({"role": "user", "content": f"{turn}" + " the room is quiet" * (words // turns // 4)})
        post(f"{url}/v1/chat/completions", {"messages": messages, "max_tokens": 8, "ignore_eos": True})


def measure(launch: list[str], log: Path, turns: int, words: int) -> tuple[int, int]:
    """MiB in use once the server is ready, and after a long conversation."""
    idle = used_mib()
    with serving([*launch, "--force", "--set=verbosity=4"], None, log) as url:
        loaded = used_mib() - idle
        converse(url, turns, words)
        return loaded, used_mib() - idle


def report(plan: Any, log: str, loaded: int, worked: int) -> bool:
    for item in plan["device"]:
        print(f"  plan    {item['name']:<22}{item['loaded_bytes'] / MIB:9.1f}{item['peak_bytes'] / MIB:9.1f}")
    buffers = re.findall(r"(CUDA\d+ +\w+) buffer size = +([\d.]+)", log)
    for name, size in buffers:
        print(f"  server  {' '.join(name.split()):<22}{float(size):9.1f}")
    print(f"  outside the server's buffers after load: {loaded - sum(float(size) for _, size in buffers):.0f} MiB")
    planned, peak = plan["device_total"]["loaded_bytes"] / MIB, plan["device_total"]["peak_bytes"] / MIB
    print(f"  after load: planned {planned:.0f}, measured {loaded} MiB ({planned / loaded - 1:+.1%})")
    print(f"  after work: peak    {peak:.0f}, measured {worked} MiB ({peak / worked - 1:+.1%})", flush=True)
    # The peak is a bound: a conversation need not fill the checkpoint pool.
    return bool(abs(planned / loaded - 1) <= TOLERANCE and worked <= peak * (1 + TOLERANCE))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cli", help="the ambient-engine binary")
    parser.add_argument("server", help="a llama-server built with CUDA")
    parser.add_argument("models", type=Path, help="a directory written by `synth`")
    parser.add_argument("--turns", type=int, default=12, help="requests in the conversation")
    parser.add_argument("--words", type=int, default=6000, help="its final length")
    args = parser.parse_args()
    files = [f"--server={args.server}", f"--model={args.models}/target.gguf", f"--drafter={args.models}/drafter.gguf"]
    verdicts = []
    for name, settings in PROFILES.items():
        print(f"{name}: {' '.join(settings)}")
        selection = [*files, *(f"--set={setting}" for setting in settings)]
        planned = subprocess.run([args.cli, "plan", "--json", *selection], stdout=subprocess.PIPE, check=False)
        with tempfile.TemporaryDirectory() as scratch:
            log = Path(scratch) / "log"
            loaded, worked = measure([args.cli, "launch", *selection], log, args.turns, args.words)
            verdicts.append(report(json.loads(planned.stdout), log.read_text(errors="replace"), loaded, worked))
    print(f"{sum(verdicts)} of {len(verdicts)} profiles are within {TOLERANCE:.0%}")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
