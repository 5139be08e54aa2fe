"""No request can stop the server, or hold up another. `-rP` prints the figures."""

import json
import os
import random
import re
import resource
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path

import pytest
from apis import HELLO
from dictation import CHAT, formatted
from hostile import CANARY, hostile_request

from support.raw_http import send

CLIENTS = 4
FIRST_SEED = int(os.environ.get("AMBIENT_TEST_SEED", 0))
SLOT = 2048
# Beyond what it has reserved at its start. Compiled grammars may take a third of this, and the store 64 MiB.
SPARE_BYTES = 768 << 20


def engine_of(server):
    launcher = server.process.pid
    children = " ".join(path.read_text() for path in Path(f"/proc/{launcher}/task").glob("*/children"))
    return int(children.split()[0])


def decoding_seconds(engine):
    """The processor time of the decoding thread. Unlike a clock's, it does not depend on the machine's load."""
    return int(Path(f"/proc/{engine}/task/{engine}/schedstat").read_text().split()[0]) / 1e9


class Bystander(threading.Thread):
    """Streams one reply after another, and notes the longest pause between two tokens.

    The server's clock also runs while the machine is busy, and its thread also works while this one is late.
    So a pause is the lesser of the two."""

    def __init__(self, server, engine):
        super().__init__()
        self.server, self.engine = server, engine
        self.is_needed, self.longest_pause = True, 0

    def run(self):
        request = {"prompt": "hello", "n_predict": 300, "ignore_eos": True, "id_slot": 0, "timings_per_token": True}
        while self.is_needed:
            with self.server.stream("/completion", request) as events:
                times = [
                    (decoding_seconds(self.engine), it["timings"]["predicted_ms"] / 1000)
                    for it in events
                    if "timings" in it
                ]
            pauses = [min(now[0] - before[0], now[1] - before[1]) for before, now in pairwise(times)]
            self.longest_pause = max(self.longest_pause, *pauses)


def status_for(server, seed):
    method, path, body = hostile_request(random.Random(seed))
    described = f"seed {seed}: {method} {path} {body and body[:800]}"
    try:
        answer = send(server, path, body, method=method)
    except OSError as error:
        raise AssertionError(f"{described}\n{server.log[-1500:]}") from error
    assert answer.status != 500, f"{described}\n{answer.body[:500]}"
    return answer.status


def longest_pause_during(work, server, engine):
    bystander = Bystander(server, engine)
    bystander.start()
    try:
        work()
        assert bystander.is_alive()
    finally:
        bystander.is_needed = False
    bystander.join()
    return bystander.longest_pause


@pytest.mark.parametrize("requests", [2000, pytest.param(10_000, marks=pytest.mark.optional)])
def test_hostile_requests_cause_no_crash_no_500_and_no_pause(serve_tiny, qwen_template, tmp_path, requests):
    arguments = ["--chat-template-file", qwen_template, "--parallel", 3, "--ctx-size", 3 * SLOT]
    with serve_tiny(*arguments, "--slot-save-path", tmp_path, "--cache-ram", 64) as server:
        engine, statuses, micro_batches, pauses = engine_of(server), Counter(), [], []
        cap = 1024 * int(re.search(r"VmData:\s*(\d+)", Path(f"/proc/{engine}/status").read_text())[1]) + SPARE_BYTES
        resource.prlimit(engine, resource.RLIMIT_DATA, (cap, cap))

        def fill_a_slot():
            server.post("/completion", {"prompt": [300] * (SLOT - 4), "n_predict": 1, "cache_prompt": False})

        def be_hostile(seeds):
            with ThreadPoolExecutor(CLIENTS) as clients:
                statuses.update(clients.map(partial(status_for, server), seeds))

        # A micro-batch's time depends on its depth and on the machine's load, so it is measured all along.
        for first in range(FIRST_SEED, FIRST_SEED + requests, 250):
            micro_batches.append(longest_pause_during(fill_a_slot, server, engine))
            pauses.append(longest_pause_during(partial(be_hostile, range(first, first + 250)), server, engine))
        print(
            dict(statuses), f"the longest pause: {max(pauses):.3f} s, and for a micro-batch {max(micro_batches):.3f} s"
        )
        assert min(statuses[200], statuses[400]) > requests / 5
        assert max(pauses) <= max(micro_batches)
        assert CANARY not in server.log


def test_a_long_list_holds_and_takes_none_of_the_other_rooms_time(server):
    names = [f"{random.Random(number).random():.8f} name" for number in range(10_000)]
    before = decoding_seconds(engine_of(server))
    reply = server.post(CHAT, {"messages": HELLO} | formatted({"type": "string", "enum": names}))
    assert json.loads(reply["choices"][0]["message"]["content"]) in names
    assert decoding_seconds(engine_of(server)) - before < 1
