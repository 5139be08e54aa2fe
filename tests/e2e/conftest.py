from collections.abc import Iterator
from pathlib import Path

import pytest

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
