"""Requests shaped like those of the voice assistant ambient, in our own words."""

import json
import random
from typing import Any

VOCABULARY = (
    "the of and to in is it you that was for on are with they be at one have this from or had by not but what all"
)
TEXT = {"type": "string"}
ROW = {
    "type": "object",
    "properties": {"text": TEXT, "speaker": TEXT},
    "required": ["text", "speaker"],
    "additionalProperties": False,
}
DECISION = {
    "type": "function",
    "function": {
        "name": "decision",
        "parameters": {
            "type": "object",
            "properties": {"rows": {"type": "array", "items": ROW}, "action": TEXT, "text": TEXT, "say": TEXT},
            "required": ["rows", "action"],
            "additionalProperties": False,
        },
    },
}

SAMPLING = {"temperature": 0.7, "top_p": 0.8, "top_k": 20, "presence_penalty": 1.5}
# What the two versions of ambient send beside their messages and their tool.
WIRES = {
    "plain": SAMPLING | {"max_tokens": 4096, "chat_template_kwargs": {"enable_thinking": False}},
    "streaming": SAMPLING
    | {
        "chat_template_kwargs": {"enable_thinking": True, "reasoning_effort": "low"},
        "custom_params": {"thinking_budget": 220},
        "stream": True,
        "stream_options": {"include_usage": True},
    },
}


def words(rng: random.Random, count: int) -> str:
    return " ".join(rng.choices(VOCABULARY.split(), k=count))


class Room:
    """Instructions and an example that all rooms share, then this room's notes, its history and the new speech."""

    def __init__(self, seed: int, instruction_words: int, history_lines: int, line_words: int = 10) -> None:
        shared, self.rng = random.Random(0), random.Random(seed)
        self.line_words, self.clock = line_words, 0
        self.start = [
            {"role": "system", "content": words(shared, instruction_words)},
            {"role": "user", "content": words(shared, line_words)},
            {"role": "assistant", "content": words(shared, line_words)},
            {"role": "user", "content": "[NOTES]\n" + words(self.rng, 2 * line_words)},
        ]
        self.history = [self.line() for _ in range(history_lines)]
        self.current = self.line()

    def line(self) -> str:
        self.clock += 7
        return f"[{self.clock // 60:02}:{self.clock % 60:02}] V1: {words(self.rng, self.line_words)}"

    def speak(self) -> None:
        self.history.append(self.current)
        self.current = self.line()

    def trim(self) -> None:
        del self.history[: len(self.history) // 3]

    def edit_notes(self) -> None:
        self.start[-1]["content"] = "[NOTES]\nnew"

    def fall_silent(self) -> None:
        self.history.clear()
        self.current = self.line()

    def request(self, **fields: Any) -> dict[str, Any]:
        history = [{"role": "user", "content": "\n".join(["[HISTORY]", *self.history, "[/HISTORY]"])}]
        current = {"role": "user", "content": f"[CURRENT INPUT]\n{self.current}"}
        messages = [*self.start, *(history if self.history else []), current]
        return {"messages": messages, "chat_template_kwargs": {"enable_thinking": False}} | fields


class RoomWithTool(Room):
    """It offers `decision`, and its example is a call and its result."""

    def request(self, **fields: Any) -> dict[str, Any]:
        request = super().request(tools=[DECISION], **fields)
        arguments = json.dumps({"rows": [{"text": "我回来了", "speaker": "V1"}], "action": "none"})
        call = {"id": "b1", "type": "function", "function": {"name": "decision", "arguments": arguments}}
        request["messages"][2:3] = [
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "b1", "content": "ok"},
        ]
        return request
