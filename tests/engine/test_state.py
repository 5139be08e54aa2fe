"""The recurrent memory's property test; programs/state_property.cpp says what it does."""

import subprocess

import pytest


@pytest.mark.parametrize(("seed", "pool"), [(1, 0), (2, 1), (3, 16)])
def test_any_history_gives_the_bits_of_a_straight_replay(program, target, seed, pool):
    command = [program("programs/state_property.cpp"), target, str(seed), "120", str(pool)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr[-2000:]
    happened = {line.split("=")[0] for line in result.stdout.splitlines() if not line.endswith("=0")}
    assert happened >= {"checks", "copies", "loads", "refusals", "restores", "rollbacks", "shared decodes", "spills"}
