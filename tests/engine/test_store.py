"""The store with every copy deferred until it is awaited, as on a card: alone under the sanitizers, and in a server."""

import re
import subprocess

import pytest

from support.room import Room
from support.sandbox import wait_until
from support.turns import CHAT, anonymous_mib, ask, assert_like_cold, await_cache, ordinary_turn

COUNT_WALKS = "-Wl,--wrap=_ZNK14llama_kv_cache9get_cellsEi"


@pytest.fixture(scope="module")
def run_case(program, slim_model, tmp_path_factory):
    """Returns the kinds of event that occurred."""

    def run(case, seed=1, sanitizer="address"):
        binary = program("programs/store_property.cpp", f"-fsanitize={sanitizer}", "-g1", COUNT_WALKS)
        # GCC 12's sanitizers fail to start where the kernel spreads addresses widely.
        command = ["setarch", "-R", binary, slim_model, case, str(seed), tmp_path_factory.mktemp("disk")]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=300)
        assert result.returncode == 0, result.stdout + result.stderr[-6000:]
        return {line.split("=")[0] for line in result.stdout.splitlines() if not line.endswith("=0")}

    return run


@pytest.fixture(scope="module")
def on_card(program, quick_server):
    card = program("programs/deferred_copies.cpp", "-shared", "-fPIC")
    return lambda *arguments, env, **settings: quick_server(
        "", *arguments, env={"LD_PRELOAD": str(card)} | env, **settings
    )


def room(seed=1):
    return Room(seed, 300, history_lines=6)


def locked_mib(server):
    return max(map(int, re.findall(r"card: locked (\d+) MiB", server.log)), default=0)


@pytest.mark.parametrize(("sanitizer", "seeds"), [("address", (2, 3)), ("thread", (1,))])
def test_any_history_restores_the_bits_that_were_decoded(run_case, sanitizer, seeds):
    happened = [run_case("history", seed, sanitizer) for seed in seeds]
    assert set.union(*happened) == {"reuses", "loads", "spills", "full", "restarts"}


def test_a_blob_waits_for_its_own_copy(run_case):
    run_case("transfer")


def test_a_checkpoint_that_fails_to_load_gives_way_to_the_next_shorter(run_case):
    run_case("unfit")


def test_a_long_context_leaves_its_slot_in_linear_time(run_case):
    run_case("long")


@pytest.mark.parametrize(("arguments", "passes"), [([], 1), (["--kv-unified"], 0)], ids=["apart", "unified"])
def test_a_copy_runs_beside_one_round_at_most(on_card, arguments, passes):
    with on_card(*arguments, env={"MOST_PASSES": str(passes)}, slots=2, device_checkpoints=2) as server:
        rooms = [room(seed) for seed in (1, 2, 3)]
        for speaker in rooms:
            server.post(CHAT, speaker.request(max_tokens=40, ignore_eos=True))
        assert_like_cold(server, rooms[0], ordinary_turn(server, rooms[0]))
        assert server.metrics()["prompt_tokens_loaded_total"] > 0
        assert ("a copy runs beside a pass" in server.log) == bool(passes)


def test_the_budget_bounds_the_states_of_eight_slots(on_card):
    budget, slab = 16, 8
    with on_card(env={}, slots=8, device_checkpoints=0, cache_ram_mib=budget, cache_disk="off") as server:
        rooms = [room(seed) for seed in range(1, 9)]
        for speaker in rooms:
            ask(server, speaker)
        await_cache(server)
        seen = server.metrics()
        assert seen["checkpoint_spills_total"] > budget + slab, "each takes a block of 1 MiB"
        assert seen["checkpoints"] << 20 <= seen["cache_host_bytes"] <= budget << 20
        assert budget <= locked_mib(server) <= budget + slab
        assert_like_cold(server, rooms[-1], ordinary_turn(server, rooms[-1]))


def test_a_sleeping_server_gives_its_memory_back_and_wakes_with_what_the_disk_kept(on_card):
    with on_card("--sleep-idle-seconds", 2, env={}, device_checkpoints=0) as server:
        for seed in range(1, 51):
            server.post(CHAT, Room(seed, 300, history_lines=1).request(max_tokens=1))
        awake, cache = anonymous_mib(server), server.metrics()["cache_host_bytes"] >> 20
        assert cache > 128
        wait_until(lambda: server.get("/props")["is_sleeping"] and anonymous_mib(server) <= awake - cache, seconds=30)
        assert 300 < ask(server, room(51))["timings"]["cache_n"] < 316


@pytest.mark.parametrize(
    ("env", "locked", "warnings"), [({"LOCKABLE_MIB": "8"}, 8, 1), ({"GGML_CUDA_NO_PINNED": "1"}, 0, 0)]
)
def test_memory_that_is_not_locked_still_serves(on_card, env, locked, warnings):
    with on_card(env=env, device_checkpoints=0) as server:
        rooms = [room(seed) for seed in (1, 2, 3)]
        for speaker in rooms:
            ask(server, speaker)
        assert_like_cold(server, rooms[0], ordinary_turn(server, rooms[0]))
        assert server.metrics()["cache_host_bytes"] > 16 << 20
        assert (locked_mib(server), server.log.count("locks no more memory")) == (locked, warnings)
