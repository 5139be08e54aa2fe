#!/usr/bin/env python3
"""Usage: list_options.py SERVER > src/setup/profile/options.txt. Lists llama-server's options, from its --help."""

import re
import subprocess
import sys
from dataclasses import dataclass

HEADING = "# Written by scripts/list_options.py: each llama-server option's number of values, variable and flags."
HELP_COLUMN = 40


@dataclass
class Option:
    flags: list[str]
    hint: str
    help: str

    @property
    def variable(self) -> str | None:
        found = re.search(r"\(env: (\w+)\)", self.help)
        return found[1] if found else None

    @property
    def values(self) -> int:
        return 2 if re.fullmatch(r"[A-Z]+ [A-Z]+", self.hint) else int(bool(self.hint))


def options(server: str) -> list[Option]:
    text = subprocess.check_output([server, "--help"], text=True, stderr=subprocess.DEVNULL)
    found = []
    for flags, rest, further in re.findall(r"^((?:--?\w[\w.-]*, +)*--?\w[\w.-]*)(.*)((?:\n(?: .*)?$)*)", text, re.M):
        # The help starts on the same line only if the flags and the hint leave room for it.
        room = HELP_COLUMN - len(flags)
        hint = rest[:room] if room >= 3 and rest[room - 3 : room] == "   " else rest
        found.append(Option(flags.replace(",", " ").split(), hint.strip(), rest[len(hint) :] + further))
    return found


def table(server: str) -> str:
    lines = [f"{option.values} {option.variable or '-'} {' '.join(option.flags)}" for option in options(server)]
    return "\n".join([HEADING, *lines, ""])


if __name__ == "__main__":
    print(table(sys.argv[1]), end="")
