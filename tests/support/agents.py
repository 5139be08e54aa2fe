"""Clients that send their replies back. They have the same `request` as a Room."""

import json
import random

from support.room import words

LOOK = {"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}


class Chat:
    def __init__(self, seed, length, instruction_words=40):
        self.rng, self.length = random.Random(seed), length
        self.messages = [{"role": "system", "content": words(random.Random(1), instruction_words)}]
        self.say("user")

    def say(self, role, **fields):
        self.messages.append({"role": role, "content": words(self.rng, self.length)} | fields)

    def speak(self):
        self.say("assistant")
        self.say("user")

    def edit(self, index):
        self.messages[index]["content"] = "new " + words(self.rng, 3)
        del self.messages[index + 1 :]

    def edit_anywhere(self):
        self.edit(self.rng.choice([i for i, it in enumerate(self.messages) if it["role"] in ("user", "tool")]))

    def request(self, **fields):
        return {"messages": self.messages, "chat_template_kwargs": {"enable_thinking": False}} | fields


class ToolLoop(Chat):
    """It thinks before each call, and sends its thoughts back."""

    keeps_thoughts = True

    def speak(self):
        function = {"name": "look", "arguments": json.dumps({"step": len(self.messages)})}
        call = {"id": "c", "type": "function", "function": function}
        self.say("assistant", content="", reasoning_content=words(self.rng, 8), tool_calls=[call])
        self.say("tool", tool_call_id="c")

    def interrupt(self):
        Chat.speak(self)

    def request(self, **fields):
        arguments = {"chat_template_kwargs": {"preserve_thinking": self.keeps_thoughts}}
        return {"messages": self.messages, "tools": [LOOK], "tool_choice": "none"} | arguments | fields
