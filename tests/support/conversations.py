"""Seeded chat requests that try every rule of a Qwen3.8 template, with some that it refuses."""

import json
import random

from support.room import DECISION

TEXTS = [
    *("", " ", "hello", "  the room\n", "\n\ntwo\n\nlines\n\n", "把灯关了", '"quoted" <b> & \\'),
    *("<think>\nhm\n</think>\n\nso", "hm</think>\n so", "a<think>b<think> c </think>d</think>\n\ne", "<think>open"),
    *("<think>hm</think>", "<tool_response>\nok\n</tool_response>", " <tool_response>ok</tool_response>\n"),
    *("<tool_response> and more", "less and </tool_response>"),
]
VALUES = [
    "",
    " two\nlines ",
    "灯",
    7,
    -0.5,
    True,
    False,
    None,
    [],
    {},
    [1, "é", None],
    {"on": True, "at": ["<"]},
]
LAMP = {"type": "function", "function": {"name": "lamp", "description": "开灯", "parameters": {"type": "object"}}}
ROLES = {"user": 30, "assistant": 30, "tool": 25, "system": 1, "developer": 1, "narrator": 1}
ARGUMENTS = {
    "enable_thinking": [True, True, False, None],
    "reasoning_effort": ["low", "low", "medium", "xhigh", "high"],
    "preserve_thinking": [True, False],
}


def some(rng, options):
    return rng.sample(list(options.items()), rng.randint(0, len(options)))


def content(rng):
    parts = [{"type": "text", "text": text} for text in rng.sample(TEXTS, rng.randrange(3))]
    return rng.choices([rng.choice(TEXTS), parts, None], [16, 3, 1])[0]


def call(rng):
    arguments = {key: rng.choice(VALUES) for key in rng.sample(["text", "rows", "on"], rng.randrange(4))}
    return {"id": "c1", "type": "function", "function": {"name": "lamp", "arguments": json.dumps(arguments)}}


def message(rng, role):
    fields = {"role": role, "content": content(rng)}
    if role == "assistant" and rng.random() < 0.4:
        fields["reasoning_content"] = rng.choice(TEXTS)
    if role == "assistant" and rng.random() < 0.5:
        fields["tool_calls"] = [call(rng) for _ in range(rng.randrange(4))]
    return fields


def conversations(count):
    rng = random.Random(1)
    for _ in range(count):
        roles = rng.choice([[], [], ["system"], ["system"], ["developer"]]) + rng.choice([[], ["user"], ["user"]])
        roles += rng.choices(list(ROLES), list(ROLES.values()), k=rng.randrange(8))
        yield (
            {"messages": [message(rng, role) for role in roles]}
            | rng.choice([{}, {}, {"tools": []}, {"tools": [LAMP]}, {"tools": [DECISION, LAMP]}])
            | {"chat_template_kwargs": {name: rng.choice(values) for name, values in some(rng, ARGUMENTS)}}
            | rng.choice([{}, {}, {}, {"add_generation_prompt": False}])
        )
