"""The Rust modules that serve import each other in one direction only."""

import re
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2] / "src"


def imported(text: str, root: str) -> set[str]:
    """The first name of every path that starts at `root`, also in a list between braces."""
    code = re.sub(r"//.*", "", text.partition("#[cfg(test)]")[0])
    names = set()
    for path in re.findall(rf"\b{root}::(\w+|\{{[^;]*\}})", code):
        names |= set(re.findall(r"\w+", re.sub(r"::(\w+|\{[^{}]*\})", "", path)))
    return names


def require_no_circle(imports: dict[str, set[str]]) -> None:
    TopologicalSorter({name: others - {name} for name, others in imports.items()}).prepare()


def test_a_circle_is_found_in_each_spelling() -> None:
    texts = {"a": "use super::{x::{self, Y}, b::B};", "b": "fn f() { super::c::g() }", "c": "use super::a;"}
    with pytest.raises(CycleError):
        require_no_circle({name: imported(text, "super") for name, text in texts.items()})


@pytest.mark.parametrize("module", ["launch", "engine"])
def test_the_files_of_a_module_form_no_circle(module: str) -> None:
    texts = {path.stem: path.read_text() for path in (SOURCE / module).glob("*.rs") if path.stem != "mod"}
    imports = {name: imported(text, f"(?:super|crate::{module})") for name, text in texts.items()}
    # A name that `mod.rs` passes on would hide which file it comes from.
    assert set() < set().union(*imports.values()) <= set(texts)
    require_no_circle(imports)


@pytest.mark.parametrize("start", ["launch", "service", "status", "plan", "engine"])
def test_no_chain_of_imports_leads_back_to_a_serving_module(start: str) -> None:
    def imports_of(module: str) -> set[str]:
        files = [*(SOURCE / module).rglob("*.rs"), *SOURCE.glob(f"{module}.rs")]
        return set().union(*(imported(path.read_text(), "crate") for path in files)) - {module}

    reached, waiting = set(), imports_of(start)
    assert waiting
    while waiting:
        module = waiting.pop()
        reached.add(module)
        assert start not in imports_of(module), f"{start} leads to {module}, which imports it"
        waiting |= imports_of(module) - reached
