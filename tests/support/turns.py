"""A room's turns on a real server, and whether one that reused a state answers as a cold run does."""

import subprocess
from itertools import takewhile
from math import inf, sqrt
from operator import eq
from pathlib import Path

from support.sandbox import wait_until

CHAT = "/v1/chat/completions"
# The cold run's likeliest first tokens are looked up, by id, in a longer list from the other run.
COMPARED, LISTED = 24, 48
# Cutting a prompt elsewhere changes the rounding in attention, which gives up to 0.02. A recurrent state that missed a
# single token gives 0.06 to 0.09.
TOLERANCE = 0.04


def ask(server, speaker, **fields):
    return server.post(CHAT, speaker.request(temperature=0, max_tokens=3, logprobs=True, top_logprobs=LISTED) | fields)


def await_cache(server):
    """Until what is due has reached the host and the disk."""
    wait_until(lambda: not any(server.metrics()[f"cache_{work}"] for work in ("copying", "writing")))


def process_of(server):
    return int(subprocess.check_output(["pgrep", "-P", str(server.process.pid)]))


def anonymous_mib(server):
    return int(Path(f"/proc/{process_of(server)}/status").read_text().split("RssAnon:")[1].split()[0]) >> 10


def prompt_tokens(server, speaker):
    prompt = server.post("/apply-template", speaker.request())["prompt"]
    return server.post("/tokenize", {"content": prompt, "parse_special": True})["tokens"]


def common_start(a, b):
    return sum(1 for _ in takewhile(bool, map(eq, a, b)))


def ordinary_turn(server, speaker):
    before = prompt_tokens(server, speaker)
    speaker.speak()
    reply = ask(server, speaker)
    assert reply["timings"]["cache_n"] >= common_start(before, prompt_tokens(server, speaker)) - 32
    return reply


def candidates(reply):
    return {top["id"]: top["logprob"] for top in reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]}


def distance(warm, cold):
    """The RMS difference of the first token's log-probabilities."""
    listed, likeliest = candidates(warm), list(candidates(cold).items())[:COMPARED]
    return sqrt(sum((listed.get(token, -inf) - logprob) ** 2 for token, logprob in likeliest) / COMPARED)


def assert_alike(warm, cold):
    assert cold["timings"]["cache_n"] == 0 < warm["timings"]["cache_n"], "one run must be cold, and the other warm"
    assert len(candidates(cold)) == LISTED
    apart = distance(warm, cold)
    assert apart < TOLERANCE, f"the warm run is {apart:.3f} from the cold one"


def assert_like_cold(server, speaker, warm):
    assert_alike(warm, ask(server, speaker, cache_prompt=False))
