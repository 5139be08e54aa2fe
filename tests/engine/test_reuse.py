"""How many tokens the store spares: for rooms, chats and tool loops, against upstream, and through saved slots."""

import random
from pathlib import Path
from urllib.error import HTTPError

import pytest

from support.agents import Chat, ToolLoop
from support.room import Room
from support.turns import CHAT, ask, assert_like_cold, await_cache, common_start, ordinary_turn, prompt_tokens


def processed(server, speaker, **fields):
    return server.post(CHAT, speaker.request(max_tokens=1, **fields))["timings"]["prompt_n"]


def wasted(server, speaker, change):
    """The unchanged tokens that are read again after a change."""
    before = prompt_tokens(server, speaker)
    change()
    after = prompt_tokens(server, speaker)
    return processed(server, speaker) - (len(after) - common_start(before, after))


@pytest.mark.parametrize(("count", "slots", "disable"), [(3, 2, ""), (4, 1, ""), (3, 2, "rooms")])
def test_rooms_outnumber_slots(quick_server, count, slots, disable):
    with quick_server(disable, slots=slots) as server:
        rooms = [Room(seed, 300, history_lines=20) for seed in range(1, count + 1)]
        for room in rooms:
            processed(server, room)
        assert max(wasted(server, room, room.speak) for room in 3 * rooms) <= 16
        assert server.metrics()["prompt_tokens_loaded_total"] > 1000


def test_a_base_prompt_is_held_once(quick_server):
    with quick_server() as server:
        sizes = [0]
        for seed in (1, 2):
            processed(server, Room(seed, 8000, history_lines=2))
            await_cache(server)
            sizes.append(server.metrics()["cache_host_bytes"])
    assert sizes[2] - sizes[1] < sizes[1] / 4


def test_without_a_host_cache_a_room_is_copied_from_a_slot_or_read_again(quick_server):
    with quick_server(slots=2, cache_ram_mib=0) as server:
        rooms = [Room(seed, 300, history_lines=20) for seed in (1, 2, 3)]
        cold, *later = [processed(server, room) for room in rooms]
        assert max(later) < cold - 300 and 300 < wasted(server, rooms[0], rooms[0].speak) < cold - 300
        assert server.metrics()["cache_host_bytes"] == 0


def test_a_replaced_tool_result_is_read_from_its_own_start(quick_server):
    with quick_server() as server:
        loop = ToolLoop(1, 200)
        processed(server, loop)
        assert max(wasted(server, loop, loop.speak) for _ in range(14)) <= 4
        assert wasted(server, loop, lambda: loop.edit(1 + 2 * 9)) <= 16
        assert wasted(server, loop, loop.interrupt) <= 4
        loop.keeps_thoughts = False
        for change in (loop.interrupt, loop.speak, loop.speak):
            wasted(server, loop, change)
        assert wasted(server, loop, loop.interrupt) <= 4, "the template drops the thinking since the user's message"


def test_a_chat_that_sends_its_reply_back_reads_only_the_new_message(quick_server):
    with quick_server() as server:
        chat = Chat(1, 150)
        processed(server, chat)
        before = prompt_tokens(server, chat)
        assert wasted(server, chat, chat.speak) == 0 and prompt_tokens(server, chat)[: len(before)] == before


@pytest.mark.parametrize("turn_by_turn", [True, False])
def test_an_edit_in_the_middle_is_read_from_its_own_message(quick_server, turn_by_turn):
    with quick_server() as server:
        chat = Chat(1, 150)
        for _ in range(6):
            if turn_by_turn:
                processed(server, chat)
            chat.speak()
        processed(server, chat)
        assert wasted(server, chat, lambda: chat.edit(9)) <= 8


def test_a_reply_that_is_sent_back_outlives_its_slot(quick_server):
    request = {"prompt": list(range(300, 400)), "n_predict": 40, "ignore_eos": True, "return_tokens": True}
    with quick_server() as server:
        request["prompt"] += [*server.post("/completion", request)["tokens"], 500]
        processed(server, Chat(1, 20))
        assert server.post("/completion", request)["timings"]["prompt_n"] == 2


@pytest.mark.parametrize(("kinds", "slots"), [("rrr", 2), ("cc", 1), ("tt", 1), ("rrct", 2)])
def test_no_trace_costs_more_than_upstreams_placement(quick_server, kinds, slots):
    def total(disable):
        rng = random.Random(kinds)
        make = {"r": lambda n: Room(n, 200, 8), "c": lambda n: Chat(n, 30), "t": lambda n: ToolLoop(n, 30)}
        speakers = [make[kind](number + 1) for number, kind in enumerate(kinds)]
        changes = ("trim", "fall_silent", "edit_notes", "edit_anywhere", "interrupt")
        with quick_server(disable, slots=slots) as server:
            tokens = 0
            for speaker in rng.choices(speakers, k=30):
                rare = [getattr(speaker, name) for name in changes if hasattr(speaker, name)]
                (speaker.speak if rng.random() < 0.8 else rng.choice(rare))()
                tokens += processed(server, speaker)
            return tokens

    ours, upstreams = total(""), total("checkpoints")
    print(ours, upstreams)
    assert ours <= upstreams


def test_each_scale_of_an_adapter_has_its_own_cache(engine_server, adapter):
    with engine_server("", "--lora", adapter, drafter=False, speculation="none") as server:
        speaker, halved = Room(1, 10, 1, line_words=2), {"lora": [{"id": 0, "scale": 0.5}]}
        first, other = ask(server, speaker), ask(server, speaker, **halved)
        again = ask(server, speaker)
        assert other["timings"]["cache_n"] == 0 < first["timings"]["prompt_n"] / 2 < again["timings"]["cache_n"]
        assert_like_cold(server, speaker, again)


def test_a_full_unified_cache_gives_its_rooms_to_the_host(quick_server):
    with quick_server("", "--kv-unified", "--ctx-size", 1024, slots=2) as server:
        rooms = [Room(seed, 40, history_lines=22) for seed in (1, 2)]
        assert min(processed(server, room) for room in rooms) > 512
        warm = [ordinary_turn(server, room) for room in rooms]
        assert_like_cold(server, rooms[1], warm[1])


def test_an_erased_slot_is_forgotten(quick_server, tmp_path):
    with quick_server("", "--slot-save-path", tmp_path, cache_dir=tmp_path / "cache") as server:
        room = Room(1, 300, 4)
        cold = processed(server, room)
        processed(server, Room(2, 300, 4))
        await_cache(server)
        assert list(tmp_path.glob("cache/*/*"))
        server.post("/slots/0?action=erase", {})
        await_cache(server)
        assert list(tmp_path.glob("cache/*/*")) == [] and processed(server, room) == cold


def test_a_saved_slot_gives_the_reuse_of_a_live_one(engine_server, folded_slim, target, tmp_path):
    def refusal(server):
        with pytest.raises(HTTPError) as refused:
            server.post("/slots/0?action=restore", {"filename": "slot"})
        return refused.value.read().decode()

    room, file = Room(1, 40, 4, line_words=4), Path(tmp_path, "slot")
    with engine_server("draft-length", "--slot-save-path", tmp_path, model=folded_slim) as server:
        ask(server, room)
        assert server.post("/slots/0?action=save", {"filename": "slot"})["n_written"] == file.stat().st_size
        room.speak()
        live = ask(server, room, max_tokens=16)["timings"]
    whole = file.read_bytes()
    with engine_server("draft-length", "--slot-save-path", tmp_path, model=folded_slim) as server:
        for at in (len(whole) // 20, len(whole) // 2):
            file.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
            assert "damaged" in refusal(server)
        file.write_bytes(whole)
        assert server.post("/slots/0?action=restore", {"filename": "slot"})["n_read"] == len(whole)
        warm = ask(server, room, max_tokens=16)
        assert all(warm["timings"][key] == live[key] > 0 for key in ("cache_n", "draft_n_accepted"))
        assert_like_cold(server, room, warm)
    other = tmp_path / "other.gguf"
    other.write_bytes(folded_slim.read_bytes()[:-4096] + bytes(4096))
    with engine_server("", "--slot-save-path", tmp_path, model=other, drafter=False, speculation="none") as server:
        assert "other weights" in refusal(server)
