"""The engine's table of features, and the part of docs/features.md that is made from it. Run this to rewrite that."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
SOURCE = (ROOT / "patches/engine/ambient/core/features.inc").read_text()
PAGE = ROOT / "docs/features.md"
GENERATED = re.compile(r"(?<=<!-- generated: start -->\n).*(?=<!-- generated: end -->)", re.S)
STRUCK = {"idles": "Leaves unused", "stops": "Turns off, with all that needs it", "limits": "Turns off in part"}


@dataclass
class Feature:
    name: str
    needs: list[str]
    purpose: str
    cost: str


@dataclass
class Obstacle:
    effect: str
    features: list[str]  # or groups
    why: str


def calls(macro, *arguments):
    pattern = rf"^AMBIENT_{macro}\((\w+),\s+" + r",\s+".join(arguments) + r"\)$"
    found = re.findall(pattern, SOURCE, re.M)
    assert len(found) == SOURCE.count(f"\nAMBIENT_{macro}("), f"an AMBIENT_{macro} has no known form"
    return found


def names(union):
    return [word.replace("_", "-") for word in re.findall(r"\w+", union) if word != "nothing"]


UNION, TEXT = r"([\w\s|]+)", r'"([^"]+)"'
FEATURES = {
    identifier: Feature(name, names(needs), purpose, cost)
    for identifier, name, needs, purpose, cost in calls("FEATURE", TEXT, UNION, TEXT, TEXT)
}
GROUPS = {identifier: names(members) for identifier, members in calls("GROUP", UNION)}
OBSTACLES = {
    identifier: Obstacle(effect, names(struck), why)
    for identifier, effect, struck, why in calls("OBSTACLE", r"(\w+)", UNION, TEXT)
}


def listed(words):
    return ", ".join(f"*{word}*" if word in GROUPS else f"`{word}`" for word in words)


def sentence(text):
    is_name = re.match(r"\w+ \(--", text)
    return (text if is_name else text[0].upper() + text[1:]) + "."


def table(heads, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [heads, ["---"] * len(heads), *rows])


def tables():
    features = [[f"`{it.name}`", f"{it.purpose}.", listed(it.needs), sentence(it.cost)] for it in FEATURES.values()]
    parts = [
        table(["Feature", "What it does", "Needs", "Without it"], features),
        "The obstacles below name some features as a group.\n",
        table(["Group", "Features"], [[f"*{name}*", listed(members)] for name, members in GROUPS.items()]),
    ]
    for effect, head in STRUCK.items():
        rows = [[it.why, listed(it.features)] for it in OBSTACLES.values() if it.effect == effect]
        parts.append(table(["Obstacle, as it is reported", head], rows))
    return "\n" + "\n".join(parts) + "\n"


def current_page():
    page, count = GENERATED.subn(lambda _: tables(), PAGE.read_text())
    assert count == 1, f"{PAGE} has lost its markers"
    return page


if __name__ == "__main__":
    PAGE.write_text(current_page())
