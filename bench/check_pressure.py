#!/usr/bin/env python3
"""Takes all of the card's spare memory from under a ready server, which must go on answering from its checkpoints."""

import argparse
import ctypes
import random

from serving import get, post, serving

MIB = 1 << 20
WORDS = "the of and to in is it you that was for on are with they be at one have this from or had by not but what all"
# Between them, these reach every width of the GEMM that needs scratch space.
NEW_WORDS = (5, 40, 100, 200, 300, 430, 900, 3000)


def take_spare_memory() -> int:
    """Returns the MiB that are left. The memory is held until this program ends."""
    driver, context, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
    if driver.cuInit(0) or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) or driver.cuCtxSetCurrent(context):
        raise SystemExit("the CUDA driver gave no context")
    for size in (1024 * MIB, 64 * MIB, 2 * MIB):
        while driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size)) == 0:
            pass
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    return free.value // MIB


def converse(url: str) -> None:
    words = random.Random(1)
    history = " ".join(words.choices(WORDS.split(), k=1000))
    for turn, count in enumerate(NEW_WORDS):
        history += " " + " ".join(words.choices(WORDS.split(), k=count))
        messages = [{"role": "user", "content": text} for text in (history, f"line {turn}")]
        timings = post(f"{url}/v1/chat/completions", {"messages": messages, "max_tokens": 40})["timings"]
        pool = sum(item["device_bytes"] for item in get(f"{url}/ambient")["memory"] if "pool" in item["name"])
        print(
            f"{timings['cache_n']} tokens reused, {timings['prompt_n']} read in {timings['prompt_ms']:.0f} ms,", end=""
        )
        print(f" {pool // MIB} MiB in the pool", flush=True)
        if turn > 0 and timings["cache_n"] == 0:
            raise SystemExit("the checkpoints were lost")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("launch", nargs="+", help="after --, a launch command")
    args = parser.parse_args()
    with serving(args.launch) as url:
        print(f"{take_spare_memory()} MiB of the card are free")
        converse(url)


if __name__ == "__main__":
    main()
