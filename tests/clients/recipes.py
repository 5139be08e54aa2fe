"""The code blocks of docs/agents.md, which the tests run as they stand."""

import re
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/agents.md"


def recipe(heading, language):
    """The first block in that language under the heading."""
    section = PAGE.read_text().split(f"# {heading}\n")[1].split("\n##")[0]
    return re.search(rf"^```{language}\n(.*?)^```", section, re.S | re.M)[1]
