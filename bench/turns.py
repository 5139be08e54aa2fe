#!/usr/bin/env python3
"""Replays rooms against llama-server: time to the first token, reprocessed tokens, round time and memory."""

import argparse
import statistics
from pathlib import Path

from endpoint import Endpoint, Reply, device_mib, serve
from room import SAMPLING, Room

INSTRUCTION_WORDS, HISTORY_LINES = 8000, 80


def turn(server: Endpoint, room: Room, tokens: int = 4) -> Reply:
    return server.ask(room.request(max_tokens=tokens, **SAMPLING))


def report(event: str, replies: list[Reply]) -> None:
    times = [reply.first_token_ms for reply in replies]
    decoded, total = max(reply.timings["prompt_n"] for reply in replies), replies[-1].prompt_tokens
    print(f"  {event}: first token {statistics.median(times):.1f} ms, at most {max(times):.1f};", end=" ")
    print(f"at most {decoded} of {total} tokens decoded", flush=True)


def replay(server: Endpoint, rooms: list[Room], turns: int) -> None:
    for number, room in enumerate(rooms):
        report(f"cold, room {number}", [turn(server, room)])
    replies = []
    for index in range(turns):
        rooms[index % len(rooms)].speak()
        replies.append(turn(server, rooms[index % len(rooms)]))
    report("ordinary turn", replies)
    rooms[0].trim()
    report("history trim", [turn(server, rooms[0])])
    rooms[0].fall_silent()
    report("silence cut", [turn(server, rooms[0])])


def rounds(server: Endpoint) -> None:
    short, long = Room(1, 50, 0), Room(1, INSTRUCTION_WORDS, HISTORY_LINES)
    for name, room, fields in (("greedy", short, {"temperature": 0, "ignore_eos": True}), ("sampled", long, SAMPLING)):
        replies = []
        for _ in range(4):
            room.current = room.line()
            replies.append(server.ask(room.request(max_tokens=160, **fields)))
        total = {key: sum(reply.timings.get(key, 0) for reply in replies[1:]) for key in replies[0].timings}
        count = total["predicted_n"] - total["draft_n_accepted"] - len(replies[1:])
        print(
            f"  round, {name}, {replies[0].prompt_tokens} of context: {total['predicted_ms'] / count:.2f} ms,", end=" "
        )
        print(f"{total['draft_n_accepted'] / total['draft_n']:.0%} accepted,", end=" ")
        print(f"{1000 * total['predicted_n'] / total['predicted_ms']:.0f} tok/s", flush=True)


def soak(server: Endpoint, rooms: list[Room], turns: int) -> None:
    """Every seventh request is abandoned after its first token."""
    for index in range(turns + 1):
        room = rooms[index % len(rooms)]
        room.speak()
        if len(room.history) > HISTORY_LINES:
            room.trim()
        if index % 7:
            turn(server, room, tokens=1)
        else:
            next(server.stream(room.request(max_tokens=100, **SAMPLING)))
        if index % max(turns // 8, 1) == 0:
            print(f"  after {index} turns: device {device_mib()} MiB, host {server.host_mib()} MiB", flush=True)


def peak(server: Endpoint, slots: int) -> None:
    """Full contexts, in conversations enough to fill the pool."""
    for seed in range(slots + 2):
        turn(server, Room(10 + seed, INSTRUCTION_WORDS + seed, 1000 if seed < slots else 3), tokens=32)
        turn(server, Room(20 + seed, 100 + seed, 3))
    print(f"  device memory at the peak: {device_mib()} MiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="a build's bin directory")
    parser.add_argument("model", type=Path, help="a directory with target.gguf and drafter.gguf")
    parser.add_argument("--cli", type=Path, default=Path("ambient-engine"))
    parser.add_argument("--rooms", type=int, choices=(1, 2), default=1, help="two use the two-slots profile")
    parser.add_argument("--disable", default="", help="a value for AMBIENT_DISABLE")
    parser.add_argument("--turns", type=int, default=20)
    parser.add_argument("--soak", type=int, default=0, metavar="TURNS", help="then watch memory over this many turns")
    parser.add_argument("--peak", action="store_true", help="then fill the context and the checkpoint pool")
    args = parser.parse_args()

    profile = "default" if args.rooms == 1 else "two-slots"
    print(f"{args.binaries}, profile {profile}, AMBIENT_DISABLE={args.disable}")
    with serve(args.cli, args.binaries, args.model, profile, args.disable) as server:
        print(f"  device memory after load: {device_mib()} MiB")
        rooms = [Room(seed, INSTRUCTION_WORDS, HISTORY_LINES) for seed in range(1, args.rooms + 1)]
        if args.turns:
            replay(server, rooms, args.turns)
        if args.soak:
            soak(server, rooms, args.soak)
        rounds(server)
        if args.peak:
            peak(server, args.rooms)


if __name__ == "__main__":
    main()
