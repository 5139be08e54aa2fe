"""Property tests of the recurrent memory, its pool and the store of responses; the programs say what they do."""

import subprocess

import pytest


def cases_that_occurred(result):
    return {line.split("=")[0] for line in result.stdout.splitlines() if not line.endswith("=0")}


@pytest.mark.parametrize(("seed", "pool"), [(1, 0), (2, 1), (3, 16)])
def test_any_history_gives_the_bits_of_a_straight_replay(program, target, seed, pool):
    command = [program("programs/state_property.cpp"), target, str(seed), "120", str(pool)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr[-2000:]
    happened = cases_that_occurred(result)
    assert happened >= {"checks", "copies", "loads", "refusals", "restores", "rollbacks", "shared decodes", "spills"}


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_pool_gives_way_to_another_program_and_loses_nothing(program, seed):
    result = subprocess.run([program("programs/pool_property.cpp"), str(seed)], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert cases_that_occurred(result) == {"starved", "full", "spills"}


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_store_of_responses_keeps_what_was_used_last_within_its_bound(program, seed):
    command = [program("programs/response_store_property.cpp"), str(seed)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    assert cases_that_occurred(result) == {"hits", "evictions", "refusals"}
