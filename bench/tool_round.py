#!/usr/bin/env python3
"""Times a round in replies that are calls of a tool like ambient's, and in prose after the same prompt."""

import os
import random
import statistics
from typing import Any

from serving import files_of, parser_for, post, serving

TEXT = {"type": "string"}
ROW = {"properties": {"text": TEXT, "speaker": TEXT}, "required": ["text", "speaker"], "additionalProperties": False}
FIELDS = {
    "rows": {"type": "array", "items": ROW | {"type": "object"}},
    "action": {"enum": ["stay", "say"]},
    "say": TEXT,
}
TOOL = {"name": "decision", "parameters": {"type": "object", "properties": FIELDS, "required": list(FIELDS)}}
SAMPLING = {"temperature": 0.7, "top_p": 0.8, "top_k": 20, "presence_penalty": 1.5, "max_tokens": 60}
REPLIES, PROMPT_WORDS = 40, 10_000


def rounds_of(timings: dict[str, Any]) -> int:
    """The first token comes with the prompt."""
    return int(timings["predicted_n"] - 1 - timings.get("draft_n_accepted", 0))


def main() -> None:
    args = parser_for(__doc__).parse_args()
    words = " ".join(random.Random(0).choices(["the", "of", "and", "to", "in", "is", "it", "you"], k=PROMPT_WORDS))
    request = SAMPLING | {
        "tools": [{"type": "function", "function": TOOL}],
        "chat_template_kwargs": {"enable_thinking": False},
    }
    timed: dict[str, list[dict[str, Any]]] = {"none": [], "required": []}
    # These two would give the calls and the prose rounds of different widths.
    env = os.environ | {"AMBIENT_DISABLE": "draft-length"}
    with serving([args.cli, "launch", *files_of(args)], env) as url:
        # Prose may come before a call, so each reply is begun for the model.
        for seed in range(REPLIES + 1):
            for choice, start in {"none": "the", "required": "<tool_call>"}.items():
                begun = {"messages": [{"role": "user", "content": words}, {"role": "assistant", "content": start}]}
                reply = post(f"{url}/v1/chat/completions", request | begun | {"tool_choice": choice, "seed": seed})
                timed[choice] += [reply["timings"]] if seed > 0 and rounds_of(reply["timings"]) > 3 else []
    for choice, replies in timed.items():
        rounds, drafts = sum(map(rounds_of, replies)), sum(each.get("draft_n", 0) for each in replies)
        median = statistics.median(each["predicted_ms"] / rounds_of(each) for each in replies)
        print(f"tool_choice {choice}: {median:.3f} ms a round, over {rounds} rounds of {drafts / rounds:.2f} drafts")


if __name__ == "__main__":
    main()
