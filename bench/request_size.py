#!/usr/bin/env python3
"""Times what the server does with a coding agent's request before the model reads it, at sizes a factor of ten apart.

No context holds the largest, so every request gets a small one, and is refused once it has been rendered, tokenised and
its grammar compiled. Each size has a new server, whose peak memory is read from the system."""

import argparse
import random
import re
import time
import urllib.error
from pathlib import Path
from typing import Any

from serving import post, serving

SOURCE = "".join(path.read_text() for path in sorted(Path(__file__).parents[1].glob("src/**/*.rs")))
# The bytes of history, and the tools.
SIZES = [(100_000, 30), (1_000_000, 300), (10_000_000, 300)]
RESULT_BYTES = 4000


def tool(number: int) -> dict[str, Any]:
    properties = {
        "path": {"type": "string", "description": SOURCE[number * 200 :][:200]},
        f"mode_{number}": {"enum": ["read", "write", f"mode {number}"]},
        "lines": {"type": "array", "items": {"type": "integer", "maximum": number + 1}},
    }
    schema = {"type": "object", "properties": properties, "required": ["path"]}
    return {"type": "function", "function": {"name": f"tool_{number}", "parameters": schema}}


def request(history_bytes: int, tools: int) -> dict[str, Any]:
    messages: list[dict[str, Any]] = [{"role": "user", "content": "Read the source."}]
    choices = random.Random(history_bytes)
    for number in range(history_bytes // RESULT_BYTES):
        call = {"id": str(number), "type": "function", "function": {"name": "tool_0", "arguments": '{"path": "a"}'}}
        result = SOURCE[choices.randrange(len(SOURCE) - RESULT_BYTES) :][:RESULT_BYTES]
        messages += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": result}]
    return {"messages": messages, "tools": [tool(number) for number in range(tools)]}


def seconds_until_refused(url: str, body: dict[str, Any]) -> float:
    start = time.monotonic()
    try:
        post(f"{url}/v1/chat/completions", body)
    except urllib.error.HTTPError as error:
        if b"exceed_context_size" in error.read():
            return time.monotonic() - start
    raise SystemExit("the request was to be refused for the context's size")


def process_of(url: str) -> Path:
    port = f"\0{url.rpartition(':')[2]}\0".encode()
    commands = {path.parent: path.read_bytes() for path in Path("/proc").glob("[0-9]*/cmdline")}
    return next(process for process, command in commands.items() if b"llama-server\0" in command and port in command)


def mib(process: Path, field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", (process / "status").read_text())[0]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cli", help="the ambient-engine program")
    parser.add_argument("options", nargs=argparse.REMAINDER, help="options for `launch`")
    args = parser.parse_args()
    print("bytes of history, tools, first time in s, again in s, further memory in MiB")
    for size in SIZES:
        with serving([args.cli, "launch", "--set=context=512", *args.options]) as url:
            # The first request has costs of its own. The system then forgets the peak of the start.
            post(f"{url}/completion", {"prompt": "a", "n_predict": 1, "grammar": 'root ::= "a"'})
            process, body = process_of(url), request(*size)
            (process / "clear_refs").write_text("5")
            before = mib(process, "VmRSS")
            first, again = (seconds_until_refused(url, body) for _ in range(2))
            print(*size, f"{first:.2f}", f"{again:.2f}", f"{mib(process, 'VmHWM') - before:.0f}", sep=", ", flush=True)


if __name__ == "__main__":
    main()
