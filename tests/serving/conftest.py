from collections.abc import Callable
from pathlib import Path

import pytest
from rig import Rig


@pytest.fixture(scope="session")
def weightless_models(output_of: Callable[..., str], tmp_path_factory: pytest.TempPathFactory) -> Path:
    root = tmp_path_factory.mktemp("models")
    for size, tensor_type in [("27b", "ptq1_0"), ("9b", "pq2_0"), ("tiny", "q2_0")]:
        output_of("synth", "--size", size, "--type", tensor_type, "--headers-only", "--out", root / size)
    return root


@pytest.fixture
def rig(cli: Path, tmp_path: Path, weightless_models: Path) -> Rig:
    return Rig(cli, tmp_path, weightless_models)
