"""Seeded llama-server command lines, drawn from its --help."""

import random
import re
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path

from list_options import Option

from support.sandbox import write

# These reach the network, run programs, take over the machine, end at once, or move what the test itself must choose.
LEFT_OUT = re.compile(
    r"-(hf|url|docker|tools|mcp|agent|prio|cpu-mask|cpu-range|cpu-strict|numa|mlock|ssl|fim|gemma|gpt-oss|rpc)\b"
    r"|^--(help|version|license|cache-list|completion-bash|list-devices|host|port|model|models-\S+)$"
)
# They are what a default of ours could overrule, so they are drawn more often.
CONTESTED = """--parallel --batch-size --ubatch-size --n-gpu-layers --flash-attn --cache-type-k --cache-type-v --fit
--ctx-checkpoints --cache-ram --spec-type --reasoning --reasoning-budget --n-predict --metrics --jinja --cache-prompt
--context-shift --cache-idle-slots --alias --api-key --api-key-file --embeddings --chat-template-kwargs --kv-unified"""
KEYS = ("key-one", "key-two", "key-in-a-file")


@dataclass
class Line:
    arguments: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    options: list[Option] = field(default_factory=list)


class Generator:
    def __init__(self, options: list[Option], folder: Path) -> None:
        self.known = {
            "--ctx-size": ["2048", "3000", "4096"],
            "--parallel": ["1", "2", "3", "-1"],
            "--batch-size": ["64", "512"],
            "--ubatch-size": ["32", "256"],
            "--n-gpu-layers": ["0", "1", "99", "auto", "all"],
            "--n-predict": ["-1", "3", "100"],
            "--reasoning-budget": ["-1", "0", "5"],
            "--cache-ram": ["-1", "0", "64"],
            "--ctx-checkpoints": ["0", "2", "32"],
            "--verbosity": ["0", "3", "4"],
            "--alias": ["plain", "two words", "one,two", "--port", "名字"],
            "--api-key": [KEYS[0], KEYS[1], f"{KEYS[0]},{KEYS[1]}"],
            "--api-key-file": [str(write(folder / "keys", f"{KEYS[2]}\n"))],
            "--api-prefix": ["/llm"],
            "--chat-template": ["chatml"],
            "--chat-template-file": [str(write(folder / "chat.jinja", "{{ messages[0].content }}!"))],
            "--chat-template-kwargs": ['{"enable_thinking": true}', '{"enable_thinking": false}', '{"other": 1}'],
            "--reasoning-format": ["none", "deepseek"],
            "--reasoning-effort": ["low", "high"],
            "--reverse-prompt": ["-m", "stop"],
            "--samplers": ["top_k;temperature"],
            "--spec-type": ["none", "ngram-mod", "ngram-simple", "ngram-mod,ngram-map-k"],
            "--device": ["none"],
            "--slot-save-path": [str(folder)],
            "--log-file": [str(folder / "server.log")],
            "--sleep-idle-seconds": ["-1", "600"],
            "--timeout": ["60"],
        }
        usable = [option for option in options if not any(map(LEFT_OUT.search, option.flags))]
        self.options = [option for option in usable if self.values(option) and "has been removed" not in option.help]
        self.contested = [option for option in self.options if set(option.flags) & set(CONTESTED.split())]
        # The others are dealt in turn, so that few lines cover them all.
        self.deck = cycle(random.Random(0).sample(self.options, len(self.options)))
        [self.context] = [option for option in options if "--ctx-size" in option.flags]

    def values(self, option: Option) -> list[list[str]]:
        """Nothing for an option whose help does not say what it takes."""
        default = re.search(r"default: (-?\d+(\.\d+)?)", option.help)
        if not option.values:
            return [[]]
        if known := [self.known[flag] for flag in option.flags if flag in self.known]:
            words = known[0]
        elif choices := re.fullmatch(r"[\[{<]?(\w+(?:[|,]\w+)+)[]}>]?", option.hint):
            words = re.split("[|,]", choices[1])
        elif "allowed values:" in option.help:
            words = ["f16", "q8_0", "f32"]
        elif option.hint in ("N", "P", "SEED", "SIMILARITY"):
            words = ["0.25", "0.5"] if default and default[2] else ["1", "2", *([default[1]] if default else [])]
        else:
            words = []
        return [[word] for word in words]

    def line(self, seed: int) -> Line:
        rng, line = random.Random(seed), Line()
        line.options = rng.choices(self.contested, k=rng.randint(1, 4)) + list(islice(self.deck, 4))
        # Without it the server clears a cache for the whole trained context, which takes a while.
        line.options += [self.context] * (rng.random() < 0.9) + rng.sample(line.options, rng.random() < 0.3)
        rng.shuffle(line.options)
        for option in line.options:
            flag, value = rng.choice(option.flags), rng.choice(self.values(option))
            if option.variable and rng.random() < 0.25:
                line.variables[option.variable] = value[0] if value else rng.choice(["1", "0", "true", "off"])
            else:
                underscored = "--" + flag[2:].replace("-", "_")
                line.arguments += [underscored if flag.startswith("--") and rng.random() < 0.1 else flag, *value]
        return line
