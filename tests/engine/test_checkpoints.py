"""Checkpoints, the device pool and several slots, on a real server."""

import base64
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.other_models import as_mixture, projector
from support.room import Room
from support.turns import CHAT, ask, assert_alike, assert_like_cold, common_start, ordinary_turn, prompt_tokens

STATE_MAGIC, APPENDIX_MARK = b"\x01SMA", b"AMSLOT\x00"


def room(seed=1, lines=4):
    return Room(seed, instruction_words=40, history_lines=lines, line_words=4)


@pytest.mark.parametrize("slots", [1, 2, 3])
@pytest.mark.parametrize("pool", [0, 1, 16])
def test_rooms_keep_their_slots_and_a_restored_one_matches_a_cold_run(engine_server, pool, slots):
    with engine_server(slots=slots, device_checkpoints=pool) as server:
        rooms = [room(seed) for seed in range(1, slots + 1)]
        firsts = [ask(server, speaker)["timings"]["cache_n"] for speaker in rooms]
        assert firsts[0] == 0 and all(cached > 40 for cached in firsts[1:]), "later rooms copy the base prompt"
        warm = [ordinary_turn(server, speaker) for speaker in rooms][-1]
        seen = server.metrics()
        assert seen["checkpoints_device"] <= seen["checkpoints_device_capacity"] == pool
        assert seen["checkpoint_hits_total"] == 2 * slots - 1 and seen["checkpoint_misses_total"] == 0
        assert pool == 16 or seen["checkpoint_spills_total"] > 0
        assert_like_cold(server, rooms[-1], warm)


@pytest.mark.parametrize(
    ("disable", "template"), [("", "ours"), ("", "real"), ("state", "real")], ids=["ours", "real", "between batches"]
)
def test_no_event_reprocesses_the_base_prompt(engine_server, templates, template, disable):
    with engine_server(disable, *templates[template], checkpoints=5) as server:
        speaker = room(lines=6)
        ask(server, speaker)
        for _ in range(4):
            ordinary_turn(server, speaker)
        assert ask(server, speaker)["timings"]["prompt_n"] == 4, "an exact repeat"

        for event in (speaker.trim, speaker.fall_silent, speaker.edit_notes):
            before = prompt_tokens(server, speaker)
            event()
            warm = ask(server, speaker)
            assert warm["timings"]["cache_n"] >= common_start(before, prompt_tokens(server, speaker)) - 32 > 40
        assert_like_cold(server, speaker, warm)


@pytest.mark.parametrize("event", [Room.trim, Room.edit_notes])
def test_a_revised_history_leaves_the_other_room_its_cache(engine_server, folded_slim, event):
    with engine_server(model=folded_slim, slots=2) as server:
        other, revised = room(1), room(2, lines=21)
        ask(server, other)
        ask(server, revised)
        event(revised)
        warm = ask(server, revised)
        ordinary_turn(server, other)
        assert_like_cold(server, revised, warm)


def test_an_ordinary_turn_is_one_decode(engine_server):
    with engine_server() as server:
        speaker = room()
        ask(server, speaker)
        before = server.metrics("llamacpp")["n_decode_total"]
        speaker.speak()
        ask(server, speaker, max_tokens=1)
        assert server.metrics("llamacpp")["n_decode_total"] == before + 1


def test_a_checkpoint_is_left_where_prompts_diverge(engine_server):
    with engine_server() as server:
        start = list(range(300, 400))
        replies = [
            server.post("/completion", {"prompt": start + [end] * 20, "n_predict": 1}) for end in (500, 501, 502)
        ]
        assert [reply["timings"]["cache_n"] for reply in replies] == [0, 0, 100]
        assert server.metrics()["prompt_tokens_reprocessed_total"] == 100


def test_the_host_cache_brings_a_conversation_back_with_its_checkpoints(engine_server):
    with engine_server(device_checkpoints=2) as server:
        speaker = room()
        ask(server, speaker)
        server.post(CHAT, {"messages": [{"role": "user", "content": "something else"}], "max_tokens": 1})
        assert_like_cold(server, speaker, ordinary_turn(server, speaker))


def test_a_saved_slot_continues_in_another(engine_server, tmp_path):
    with engine_server("", "--slot-save-path", tmp_path, slots=2) as server:
        request = {"prompt": list(range(300, 330)), "n_predict": 6, "temperature": 0, "return_tokens": True}
        request["prompt"] += server.post("/completion", request | {"id_slot": 0})["tokens"] + [400, 401, 402, 403, 404]
        server.post("/slots/0?action=save", {"filename": "slot"})
        server.post("/slots/1?action=restore", {"filename": "slot"})
        restored, original = (server.post("/completion", request | {"id_slot": slot}) for slot in (1, 0))
        assert restored["timings"]["cache_n"] > 30 and restored["tokens"] == original["tokens"]


def test_a_stale_recurrent_state_is_not_like_a_cold_run(engine_server, tmp_path):
    def saved(tokens):
        """The tokens and KV cache of a saved slot, and the recurrent state: a file as format 1 first had it."""
        server.post("/completion", {"prompt": tokens, "n_predict": 1, "cache_prompt": False})
        server.post("/slots/0?action=save", {"filename": "slot"})
        return (tmp_path / "slot").read_bytes().split(APPENDIX_MARK)[0].split(STATE_MAGIC)

    def resumed(attention, state):
        server.post("/slots/0?action=erase", {})
        (tmp_path / "slot").write_bytes(attention + STATE_MAGIC + state)
        server.post("/slots/0?action=restore", {"filename": "slot"})
        warm = ask(server, speaker)
        assert warm["timings"]["cache_n"] == len(start)
        return warm

    with engine_server("", "--slot-save-path", tmp_path, drafter=False, speculation="none") as server:
        speaker = room()
        start = prompt_tokens(server, speaker)[:-64]  # further from the end than an ordinary turn's checkpoint
        stale_states = [saved(start[:-missing])[1] for missing in (32, 4, 1)]
        attention, state = saved(start)
        cold = ask(server, speaker, cache_prompt=False)
        assert_alike(resumed(attention, state), cold)
        for stale in stale_states:
            warm = resumed(attention, stale)
            with pytest.raises(AssertionError, match="from the cold one"):
                assert_alike(warm, cold)


def test_several_choices_and_concurrent_rooms_answer_as_they_do_alone(engine_server):
    def text(reply):
        return [choice["message"]["content"] for choice in reply["choices"]]

    with engine_server(slots=3) as server:
        rooms = [room(seed, lines=seed) for seed in (1, 2, 3)]
        alone = [text(ask(server, speaker, max_tokens=10)) for speaker in rooms]
        with ThreadPoolExecutor(3) as threads:
            assert list(threads.map(lambda speaker: text(ask(server, speaker, max_tokens=10)), rooms)) == alone
        assert text(ask(server, rooms[0], max_tokens=10, n=3)) == 3 * alone[0]


def test_a_request_abandoned_inside_its_prompt_leaves_sound_checkpoints(engine_server):
    with engine_server(batch=32, ubatch=32) as server:
        speaker = room(lines=12)
        with server.stream(CHAT, speaker.request(return_progress=True)) as events:
            next(event for event in events if event.get("prompt_progress", {}).get("processed", 0) >= 96)
        speaker.trim()
        assert_like_cold(server, speaker, ask(server, speaker))


def test_checkpoints_work_under_an_adapter(engine_server, adapter):
    with engine_server("", "--lora", adapter) as server:
        speaker = room()
        ask(server, speaker)
        assert_like_cold(server, speaker, ordinary_turn(server, speaker))


def test_checkpoints_work_before_and_after_an_image(engine_server, tmp_path):
    def picture(seed):
        pixels = b"P6 128 96 255 " + random.Random(seed).randbytes(3 * 128 * 96)
        url = "data:image/x-portable-pixmap;base64," + base64.b64encode(pixels).decode()
        return [{"type": "text", "text": "[NOTES]"}, {"type": "image_url", "image_url": {"url": url}}]

    with engine_server("", "--image-max-tokens", 12, mmproj=projector(tmp_path / "mmproj.gguf", 1024)) as server:
        speaker = room()
        speaker.start[-1]["content"] = picture(1)
        first = ask(server, speaker)
        last_message = server.post("/tokenize", {"content": speaker.request()["messages"][-1]["content"]})["tokens"]
        speaker.speak()
        warm = ask(server, speaker, max_tokens=20)
        assert warm["timings"]["cache_n"] >= first["timings"]["prompt_n"] - len(last_message) - 48
        assert warm["timings"]["draft_n_accepted"] > 0
        assert_like_cold(server, speaker, warm)
        speaker.start[-1]["content"] = picture(2)
        assert_like_cold(server, speaker, ask(server, speaker))
        # Without a picture, the prompt does not pass through the projector's tokeniser.
        speaker.start[-1]["content"] = "[NOTES]"
        plain = ask(server, speaker)
        assert plain["timings"]["cache_n"] > 0
        assert_like_cold(server, speaker, plain)


def test_a_mixture_of_experts_gets_the_same_checkpoints(engine_server, tiny_model, tmp_path):
    model = as_mixture(tiny_model("q2_0") / "target.gguf", tmp_path / "mixture.gguf")
    with engine_server(model=model, drafter=False, speculation="none") as server:
        speaker = room()
        ask(server, speaker)
        assert_like_cold(server, speaker, ordinary_turn(server, speaker))


def test_the_prompt_is_still_shown_where_it_was_asked_for(engine_server):
    with engine_server() as server:
        assert server.post("/completion", {"prompt": "the room", "n_predict": 1})["prompt"] == "the room"
        assert "[CURRENT INPUT]" in ask(server, room(lines=0), verbose=True)["__verbose"]["prompt"]
