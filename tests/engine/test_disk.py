"""What outlives a restart, and that damage, a full disk or a kill loses only cache."""

import os
import random
import resource
import signal
import struct
import subprocess
import time
from contextlib import suppress

import pytest

from support.agents import Chat
from support.room import Room
from support.sandbox import wait_until
from support.turns import (
    CHAT,
    anonymous_mib,
    ask,
    assert_like_cold,
    await_cache,
    ordinary_turn,
    process_of,
    prompt_tokens,
)

INSTRUCTION_WORDS = 300


def room(seed=1):
    return Room(seed, INSTRUCTION_WORDS, history_lines=12)


def files(folder):
    return sorted(folder.glob("*/*"))


def share_instructions(server):
    """Two rooms go on from them in different ways, which gets them written. Returns what the first reused."""
    reused = [ask(server, room(seed))["timings"]["cache_n"] for seed in (1, 2)]
    await_cache(server)
    return reused[0]


def is_on_disk(folder, tokens):
    with suppress(FileNotFoundError):
        return any(struct.pack(f"<{len(tokens)}i", *tokens) in file.read_bytes() for file in files(folder))
    return True


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "prefix-cache"


@pytest.fixture
def start(quick_server, cache):
    return lambda *arguments, **settings: quick_server("", *arguments, cache_dir=cache, **settings)


def test_only_instructions_outlive_a_restart_unless_the_profile_asks(start, cache):
    speaker = room()
    with start(cache_disk="conversations") as server:
        ask(server, speaker)
        ordinary_turn(server, speaker)
        tokens = prompt_tokens(server, speaker)
        await_cache(server)
    history = struct.pack("<16i", *tokens[-100:-84])
    assert any(history in file.read_bytes() for file in files(cache))
    with start(cache_disk="conversations") as server:
        assert_like_cold(server, speaker, ordinary_turn(server, speaker))
    with start() as server:
        warm = ask(server, speaker)
        assert INSTRUCTION_WORDS < warm["timings"]["cache_n"] < INSTRUCTION_WORDS + 16
        assert_like_cold(server, speaker, warm)
        await_cache(server)
    assert [file.suffix for file in files(cache)].count(".state") == 1
    assert not any(history in file.read_bytes() for file in files(cache))
    assert all(path.stat().st_mode & 0o077 == 0 for path in [cache, *cache.rglob("*")])


def test_nothing_is_written_when_it_is_off_and_prune_clears_what_was(start, cache, cli):
    def prune():
        environment = os.environ | {"AMBIENT_ENGINE_HOME": str(cache.parent)}
        subprocess.run([cli, "prune"], env=environment, check=True, capture_output=True)
        return files(cache)

    with start(cache_disk="off") as server:
        share_instructions(server)
    assert not cache.exists()
    with start() as server:
        share_instructions(server)
        assert prune() != [], "a running server keeps its cache"
    assert prune() == []


def test_what_other_settings_made_is_a_miss(start):
    yarn = ["--rope-scaling", "yarn", "--rope-scale", 2, "--yarn-orig-ctx"]
    others = [["--cache-type-k", "q8_0", "--cache-type-v", "q8_0"], ["--rope-freq-base", 5000]]
    others += [["--rope-freq-base", 5000.001], [*yarn, 32768], [*yarn, 32769]]
    for arguments in [[], *others]:
        with start(*arguments) as server:
            assert share_instructions(server) == 0, arguments
    with start() as server:
        assert ask(server, room())["timings"]["cache_n"] > INSTRUCTION_WORDS


def test_a_system_message_that_one_conversation_has_to_itself_is_not_written(start, cache):
    with start() as server:
        for stamp in range(6):
            chat = Chat(1, 5, INSTRUCTION_WORDS)
            chat.messages[0]["content"] += f" It is 12:0{stamp}."
            for _ in range(2):
                ask(server, chat)
                ask(server, chat)
                chat.speak()
        await_cache(server)
        assert files(cache) == []
        chat.edit(1)
        ask(server, chat)
        await_cache(server)
        assert [file.suffix for file in files(cache)].count(".state") == 1


@pytest.mark.parametrize(
    ("arguments", "settings"),
    [([], {"cache_disk": "off"}), (["--cache-type-k", "q8_0", "--cache-type-v", "q8_0"], {})],
    ids=["off", "another type"],
)
def test_conversations_go_when_a_server_starts_with_other_settings(start, cache, arguments, settings):
    with start(cache_disk="conversations") as server:
        share_instructions(server)
        history = prompt_tokens(server, room())[-100:-84]
        with start(*arguments, **settings):
            assert is_on_disk(cache, history), "a running server keeps its own"
    with start(*arguments, **settings):
        assert files(cache) == []


def test_an_erased_conversation_leaves_the_disk_at_once_with_what_was_edited(start, cache, tmp_path):
    chat = Chat(1, 100)
    chat.speak()
    with start(cache_disk="conversations") as server:
        ask(server, chat)
        tokens = prompt_tokens(server, chat)
        first, edited = tokens[:16], tokens[-40:-24]
        await_cache(server)
    # Any write takes so much of this limit that the next is minutes away.
    with start("--slot-save-path", tmp_path, cache_disk="conversations", cache_disk_mib=4) as server:
        before = files(cache)
        chat.edit(1)
        ask(server, chat)
        wait_until(lambda: set(files(cache)) - set(before))
        assert is_on_disk(cache, edited)
        server.post("/slots/0?action=erase", {})
        wait_until(lambda: not is_on_disk(cache, first), seconds=20)


def test_what_the_host_has_no_room_for_stays_on_the_disk(start, cache):
    with start(cache_disk="conversations") as server:
        share_instructions(server)
    written = files(cache)
    with start(cache_disk="conversations", cache_ram_mib=4) as server:
        await_cache(server)
        assert 0 < server.metrics()["checkpoints"] < [file.suffix for file in written].count(".state")
        # These push out whatever was loaded.
        for seed in range(8):
            server.post("/completion", {"prompt": [300 + seed] * 24, "n_predict": 1})
    assert set(written) <= set(files(cache))
    with start(cache_disk="conversations") as server:
        for seed in (1, 2):
            ordinary_turn(server, room(seed))


def test_a_damaged_file_is_a_miss_and_is_written_again(start, cache):
    rng = random.Random(1)
    harms = [
        (".state", lambda data: data[:24] + b"\xff" * 8 + data[32:]),  # a length
        (".state", lambda data: data[:-99] + bytes([data[-99] ^ 1]) + data[-98:]),
        (".page", lambda data: data[: len(data) // 2]),
        (".page", lambda data: rng.randbytes(len(data))),
    ]
    for kind, harm in [(None, None), *harms]:
        for file in [file for file in files(cache) if file.suffix == kind][:1]:
            file.write_bytes(harm(file.read_bytes()))
        with start() as server:
            assert share_instructions(server) == 0
            assert ("passing over" in server.log) == bool(harm)


def test_a_disk_that_takes_no_more_loses_only_the_cache(start, cache):
    with start() as server:
        resource.prlimit(process_of(server), resource.RLIMIT_FSIZE, (100_000, 100_000))
        speaker = room()
        share_instructions(server)
        assert_like_cold(server, speaker, ordinary_turn(server, speaker))
        assert server.log.count("cannot write the cache") == 1
    assert not [file for file in files(cache) if file.suffix != ".page"]


def test_a_server_that_is_killed_while_it_writes_loses_only_the_cache(start, cache):
    rng, speaker, reused = random.Random(1), room(), []
    for _ in range(6):
        with start(cache_disk="conversations", cache_disk_mib=1 << 20) as server:
            warm, process = ask(server, speaker), process_of(server)
            reused.append(warm["timings"]["cache_n"])
            if reused[-1]:
                assert_like_cold(server, speaker, warm)
            await_cache(server)
            speaker.edit_notes()
            speaker.start[-1]["content"] += f" {rng.random()}"
            before = files(cache)
            server.post(CHAT, speaker.request(max_tokens=1))
            while files(cache) == before:
                pass
            time.sleep(rng.random() / 1000)
            os.kill(process, signal.SIGKILL)
            assert "passing over" not in server.log or "damaged" not in server.log
    assert min(reused[1:]) > INSTRUCTION_WORDS


def test_memory_and_disk_stay_within_their_budgets_over_many_turns(start, cache):
    budgets = {"cache_ram_mib": 48, "cache_disk_mib": 2, "device_checkpoints": 4, "checkpoints": 9}
    rooms, readings = [Room(seed, 60, history_lines=6, line_words=3) for seed in range(1, 9)], []
    with start(slots=2, cache_disk="conversations", **budgets) as server:
        for turn in range(400):
            speaker = rooms[turn % 8]
            speaker.speak()
            if len(speaker.history) > 12:
                speaker.trim()
            server.post(CHAT, speaker.request(max_tokens=1))
            if turn % 50 == 49:
                seen = server.metrics()
                assert seen["cache_host_bytes"] <= 48 << 20 and seen["checkpoints_device"] <= 4
                with suppress(FileNotFoundError):
                    assert sum(file.stat().st_size for file in files(cache)) <= 2 << 20
                readings.append(anonymous_mib(server))
    assert 1 << 20 < sum(file.stat().st_size for file in files(cache)) <= 2 << 20
    assert readings[-1] <= readings[3] + 20, readings
