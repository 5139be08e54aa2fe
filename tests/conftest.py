"""Fixtures for every test. docs/development.md describes them."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from typing import Any

import pytest

from support.qwen_template import qwen3_8_template
from support.sandbox import Sandbox, write
from support.server import Server, serving
from support.slim_model import slim

REPOSITORY = Path(__file__).parents[1]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--optional", action="store_true", help="also run the tests that download a lot")
    parser.addoption("--upstream", default="base", choices=["base", "mainline", "current"], help="the tree to build on")


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    # The longest files start first, so that neither worker ends long after the other.
    items.sort(key=lambda item: item.path.name not in ("test_trees.py", "test_real_build.py", "test_shaders.py"))
    for item in items:
        if item.get_closest_marker("optional"):
            item.add_marker(pytest.mark.timeout(3 * 3600))


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("optional") and not item.config.getoption("--optional"):
        pytest.skip("runs only with --optional")


@pytest.fixture(scope="session")
def cli() -> Path:
    if binary := os.environ.get("AMBIENT_ENGINE_BIN"):
        return Path(binary).absolute()
    messages = subprocess.check_output(["cargo", "build", "--locked", "--message-format=json"], cwd=REPOSITORY)
    built = (Path(path) for line in messages.splitlines() if (path := json.loads(line).get("executable")))
    return next(built).with_name("ambient-engine")


@pytest.fixture(scope="session")
def lasting_env() -> dict[str, str]:
    """The environment of the home that is kept between runs. Making the chat page there would take minutes."""
    home = os.environ.get("AMBIENT_TEST_HOME") or Path.home() / ".cache/ambient-engine-tests"
    return os.environ | {"AMBIENT_ENGINE_HOME": str(Path(home).absolute()), "AMBIENT_ENGINE_PAGE": "off"}


@pytest.fixture(scope="session")
def output_of(cli: Path, lasting_env: dict[str, str]) -> Callable[..., str]:
    return lambda *args: subprocess.check_output([cli, *args], env=lasting_env, text=True).strip()


@pytest.fixture(scope="session")
def upstream(request: pytest.FixtureRequest) -> str:
    return request.config.getoption("--upstream")


@pytest.fixture(scope="session")
def cpu_recipe(upstream: str) -> list[str]:
    return ["build", "--upstream", upstream, "--backend", "cpu", "--yes"]


@pytest.fixture(scope="session")
def cpu_build(output_of: Callable[..., str], cpu_recipe: list[str]) -> dict[str, Any]:
    return json.loads(output_of(*cpu_recipe, "--json"))


@pytest.fixture(scope="session")
def pristine_tree(output_of: Callable[..., str]) -> Callable[[str], Path]:
    return lambda name: Path(output_of("fetch-source", "--upstream", name))


@pytest.fixture(scope="session")
def tiny_model(output_of: Callable[..., str], tmp_path_factory: pytest.TempPathFactory) -> Callable[[str], Path]:
    @cache
    def synthesise(tensor_type: str) -> Path:
        directory = tmp_path_factory.mktemp(tensor_type)
        output_of("synth", "--size", "tiny", "--type", tensor_type, "--out", directory)
        return directory

    return synthesise


@pytest.fixture(scope="session")
def slim_model(tiny_model: Callable[[str], Path], tmp_path_factory: pytest.TempPathFactory) -> Path:
    return slim(tiny_model("q2_0") / "target.gguf", tmp_path_factory.mktemp("slim") / "target.gguf")


@pytest.fixture
def built(cli: Path, cpu_build: dict[str, Any], tmp_path: Path) -> Sandbox:
    """A home of its own with a copy of the real build."""
    sandbox = Sandbox(cli, tmp_path)
    shutil.copytree(cpu_build["dir"], sandbox.home / "builds" / cpu_build["id"], symlinks=True)
    return sandbox


@pytest.fixture(scope="session")
def qwen_template(pristine_tree: Callable[[str], Path], tmp_path_factory: pytest.TempPathFactory) -> Path:
    """Qwen's own template, with the rules that it has in Bonsai 2."""
    return write(tmp_path_factory.mktemp("template") / "qwen3.8.jinja", qwen3_8_template(pristine_tree("base")))


@pytest.fixture(scope="session")
def templates(qwen_template: Path) -> dict[str, list[object]]:
    """The llama-server arguments that choose the synthetic model's own chat template, or Qwen's."""
    return {"ours": [], "real": ["--chat-template-file", qwen_template]}


@pytest.fixture(scope="session", params=["ours", "real"])
def template(request: pytest.FixtureRequest) -> str:
    """Runs a test once for each key of `templates`."""
    return request.param


@pytest.fixture(scope="session")
def vectors() -> Path:
    if directory := os.environ.get("AMBIENT_TEST_VECTORS"):
        return Path(directory)
    pytest.skip("AMBIENT_TEST_VECTORS is not set")


@pytest.fixture(scope="session")
def serve(
    cli: Path, cpu_build: dict[str, Any], lasting_env: dict[str, str], tmp_path_factory: pytest.TempPathFactory
) -> Callable[..., AbstractContextManager[Server]]:
    def launch(*args: object, env: dict[str, str] | None = None) -> AbstractContextManager[Server]:
        # The home lasts, and one test's instructions must not warm the next one's server.
        cache = f"--set=cache_dir={tmp_path_factory.mktemp('cache')}"
        arguments = ["--server", cpu_build["server"], cache, *map(str, args)]
        # With a card's costs, the drafts do not depend on this machine's pace.
        variables = lasting_env | {"AMBIENT_DRAFT_COSTS": "1=4,32=8,step=0.25"} | (env or {})
        return serving(cli, "launch", arguments, variables, tmp_path_factory.mktemp("server") / "log")

    return launch
