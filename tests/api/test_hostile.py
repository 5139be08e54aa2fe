"""No request can stop the server, or hold up another. `-rP` prints the figures."""

import os
import random
import resource
import threading
import time
from collections import Counter
from pathlib import Path

from hostile import CANARY, hostile_request

from support.raw_http import send

REQUESTS = 10_000
FIRST_SEED = int(os.environ.get("AMBIENT_TEST_SEED", 0))
MICRO_BATCH = 512
MEMORY_CAP = 1 << 30


def engine_of(server):
    launcher = server.process.pid
    children = " ".join(path.read_text() for path in Path(f"/proc/{launcher}/task").glob("*/children"))
    return int(children.split()[0])


def decoding_seconds(engine):
    """The processor time of the decoding thread. Unlike a clock's, it does not depend on the machine's load."""
    return int(Path(f"/proc/{engine}/task/{engine}/schedstat").read_text().split()[0]) / 1e9


class Bystander(threading.Thread):
    """Streams one reply after another, and notes the longest that the decoding thread took between two tokens."""

    def __init__(self, server, engine):
        super().__init__()
        self.server, self.engine = server, engine
        self.is_needed, self.tokens, self.longest_work, self.longest_wait = True, 0, 0, 0

    def run(self):
        request = {"prompt": "hello", "n_predict": 1000, "ignore_eos": True, "id_slot": 0}
        while self.is_needed:
            with self.server.stream("/completion", request) as events:
                before = None
                for _ in events:
                    now = decoding_seconds(self.engine), time.monotonic()
                    if before:
                        self.longest_work = max(self.longest_work, now[0] - before[0])
                        self.longest_wait = max(self.longest_wait, now[1] - before[1])
                    before, self.tokens = now, self.tokens + 1


def test_ten_thousand_hostile_requests_cause_no_crash_no_500_and_no_pause(serve_tiny, qwen_template, tmp_path):
    arguments = ["--chat-template-file", qwen_template, "--parallel", 3, "--ctx-size", 3 * 2048]
    with serve_tiny(*arguments, "--slot-save-path", tmp_path) as server:
        engine = engine_of(server)
        start = decoding_seconds(engine)
        server.post("/completion", {"prompt": [300] * 3 * MICRO_BATCH, "n_predict": 1})
        micro_batch = (decoding_seconds(engine) - start) / 3
        resource.prlimit(engine, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))

        bystander, statuses = Bystander(server, engine), Counter()
        bystander.start()
        try:
            for seed in range(FIRST_SEED, FIRST_SEED + REQUESTS):
                method, path, body = hostile_request(random.Random(seed))
                described = f"seed {seed}: {method} {path} {body and body[:800]}"
                try:
                    answer = send(server, path, body, method=method)
                except OSError as error:
                    raise AssertionError(f"{described}\n{server.log[-1500:]}") from error
                assert answer.status != 500, f"{described}\n{answer.body[:500]}"
                statuses[answer.status] += 1
        finally:
            bystander.is_needed = False
        assert bystander.is_alive()
        bystander.join()
        print(dict(statuses), f"beside {bystander.tokens} tokens; a micro-batch takes {micro_batch:.3f} s")
        print(f"the longest pause: {bystander.longest_work:.3f} s of work, {bystander.longest_wait:.3f} s by the clock")
        assert min(statuses[200], statuses[400]) > REQUESTS / 5
        assert bystander.longest_work < micro_batch
        assert CANARY not in server.log
