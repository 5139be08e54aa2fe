import json
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from machine import TESTS, Machine

from support.hub import Hub, running_hub
from support.sandbox import Sandbox
from support.toy import Toy


@pytest.fixture
def sandbox(cli: Path, tmp_path: Path) -> Sandbox:
    return Sandbox(cli, tmp_path)


@pytest.fixture
def toy(tmp_path: Path) -> Toy:
    return Toy(tmp_path)


@pytest.fixture
def hub() -> Iterator[Hub]:
    with running_hub() as server:
        yield server


@pytest.fixture(scope="session")
def smollm2(pristine_tree: Callable[[str], Path], tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A small real chat model, converted by the tree's own script. Only for optional tests."""
    from huggingface_hub import snapshot_download

    checkpoint = snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.safetensors"])
    converter = pristine_tree("mainline") / "convert_hf_to_gguf.py"
    model = tmp_path_factory.mktemp("smollm2") / "smollm2.gguf"
    subprocess.run([sys.executable, "-B", converter, checkpoint, "--outtype", "f16", "--outfile", model], check=True)
    return model


@pytest.fixture(scope="session")
def hooked_files(output_of, pristine_tree):
    tree = pristine_tree("mainline")
    changed = json.loads(output_of("patch", "check", tree, "--upstream", "mainline", "--json"))["files"]
    hooks = "".join(path.read_text() for path in TESTS.parent.glob("patches/hooks/*.hook"))
    read = {*changed, *re.findall(r"^--- (.*)", hooks, re.M)}
    files = {name: (tree / name).read_text() for name in read if (tree / name).exists()}
    # The toy stands in for the fork too, which has these of its own.
    return files | {"src/llama-model.h": files["src/llama-model.h"] + "hadamard_rotations\n"}


@pytest.fixture
def machine(cli, tmp_path, toy, hooked_files, tiny_model):
    return Machine(cli, tmp_path, toy, hooked_files, tiny_model("ptq1_0"))
