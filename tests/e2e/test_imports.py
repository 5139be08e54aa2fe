"""In every folder of the Rust source, the modules import each other in one direction only."""

import re
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[2] / "src"
LAYERS = ["base", "model", "build", "setup", "serve", "prove", "cli"]


def paths_in(text):
    """Every path that starts at `crate` or `super`, with the lists between braces spelt out."""
    code = re.sub(r"//.*", "", text.partition("#[cfg(test)]\nmod tests {")[0])
    innermost = re.compile(r"([\w:]+)::\{([^{}]*)\}")
    while innermost.search(code):
        code = innermost.sub(lambda it: ",".join(f"{it[1]}::{name.strip()}" for name in it[2].split(",")), code)
    return [path.split("::") for path in re.findall(r"\b(?:crate|super)(?:::\w+)+", code)]


def imports_by_folder(texts):
    """`texts` has each module's source by its path. An import counts in the folder where the two paths part."""
    folders = defaultdict(lambda: defaultdict(set))
    for module, text in texts.items():
        for path in paths_in(text):
            climbs = path.count("super")
            target = (*module[:-climbs], *path[climbs:]) if climbs else tuple(path[1:])
            depth = next((at for at, pair in enumerate(zip(module, target, strict=False)) if len(set(pair)) > 1), None)
            if depth is not None and target[: depth + 1] in texts:
                folders[module[:depth]][module[depth]].add(target[depth])
    return folders


@pytest.fixture(scope="module")
def folders():
    files = [path for layer in LAYERS for path in (SOURCE / layer).rglob("*.rs") if path.stem != "tests"]
    modules = {path: path.relative_to(SOURCE).with_suffix("").parts for path in files}
    return imports_by_folder({it[: -1 if it[-1] == "mod" else None]: path.read_text() for path, it in modules.items()})


def test_a_circle_is_found_in_each_spelling():
    texts = {"a": "use super::{x::{self, Y}, b::B};", "b": "fn f() { crate::top::c::g() }", "c": "use super::a;"}
    imports = imports_by_folder({("top", name): text for name, text in texts.items()})["top",]
    with pytest.raises(CycleError):
        TopologicalSorter(imports).prepare()


def test_each_layer_uses_only_those_before_it(folders):
    assert folders[()]["cli"] == set(LAYERS[:-1])
    assert all(used <= set(LAYERS[: LAYERS.index(layer)]) for layer, used in folders[()].items())


def test_no_folder_has_a_circle(folders):
    circles = {}
    for folder, imports in folders.items():
        try:
            TopologicalSorter(imports).prepare()
        except CycleError as circle:
            circles["/".join(folder)] = circle.args[1]
    assert len(folders) > len(LAYERS) and circles == {}
