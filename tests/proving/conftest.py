import pytest
from yard import Yard


@pytest.fixture
def yard(cli, tmp_path, tiny_model):
    return Yard(cli, tmp_path, tiny_model("ptq1_0"))
