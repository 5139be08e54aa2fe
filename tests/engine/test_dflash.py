"""DFlash drafters beside the engine's graph, journal and cache."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support.room import Room
from support.slim_model import slim
from support.turns import CHAT, await_cache

# The tiny drafter's window is 256 tokens, in a ring of 512 with this micro-batch. A room's prompt goes round that.
SETTINGS = {"context": 2048, "ubatch": 128, "draft_max": 7}
REPLY_TOKENS = 48


def room(seed):
    return Room(seed, instruction_words=400, history_lines=20)


def talk(server, speaker, **fields):
    reply = server.post(CHAT, speaker.request(temperature=0, max_tokens=REPLY_TOKENS, ignore_eos=True) | fields)
    return reply["choices"][0]["message"]["content"], reply["timings"]


def drafts(timings):
    return timings["draft_n"], timings["draft_n_accepted"]


def assert_drafts_are_of_use(timings):
    """Only a block's first draft can be right, and about every second is. Without the rotation none would be."""
    assert REPLY_TOKENS / 5 < timings["draft_n_accepted"] < timings["draft_n"] / 4


@pytest.fixture(scope="module", params=["dflash", "dflash2"])
def model(request, upstream, output_of, tmp_path_factory):
    if request.param == "dflash2" and upstream != "current":
        pytest.skip("DFlash2 needs --upstream current")
    folder = tmp_path_factory.mktemp(request.param)
    output_of("synth", "--size", "tiny", "--drafter", request.param, "--out", folder)
    return slim(folder / "target.gguf", folder / "slim.gguf")


@pytest.fixture(scope="module")
def start(engine_server, model):
    """Every round verifies a whole block, unless `disable` says otherwise."""
    return lambda disable="draft-block", *more, **keys: engine_server(disable, *more, model=model, **SETTINGS | keys)


@pytest.fixture(scope="module")
def plain(start):
    """For each of two rooms, the replies to its first two turns."""
    with start(speculation="none", drafter=False) as server:
        return {seed: two_turns(server, room(seed))[0] for seed in (1, 2)}


def two_turns(server, speaker):
    first = talk(server, speaker)
    speaker.speak()
    return tuple(zip(first, talk(server, speaker), strict=True))


def test_two_rooms_at_once_get_the_plain_texts_and_no_feature_is_off(start, plain):
    with start("", slots=2) as server, ThreadPoolExecutor() as pool:
        replies = dict(zip(plain, pool.map(lambda seed: talk(server, room(seed)), plain), strict=True))
        report = server.get("/ambient")
        assert server.metrics()["shared_passes_total"] > 0
    for seed, (text, timings) in replies.items():
        assert text == plain[seed][0] and timings["draft_n_accepted"] > REPLY_TOKENS / 5
    assert [feature for feature in report["features"] if feature["state"] == "off"] == []


def test_a_block_is_cut_to_the_drafts_that_pay(start, plain):
    with start("") as server:
        assert two_turns(server, room(1))[0] == plain[1]
        text, timings = talk(server, room(2))
    assert text == plain[2][0] and REPLY_TOKENS / 5 < timings["draft_n_accepted"] > timings["draft_n"] / 8


def test_a_room_that_returns_from_the_host_or_the_disk_drafts_as_if_it_had_stayed(start, plain, tmp_path):
    kept = {"cache_dir": tmp_path, "cache_disk": "conversations"}
    with start(cache_disk="off") as server:
        texts, (_, stayed) = two_turns(server, room(1))
    assert texts == plain[1] and stayed["cache_n"] > 512
    assert_drafts_are_of_use(stayed)

    speaker = room(1)
    with start(**kept) as server:
        talk(server, speaker)
        await_cache(server)
    speaker.speak()
    with start(**kept) as server:
        from_disk = talk(server, speaker)
    with start(cache_disk="off") as server:
        talk(server, room(1))
        talk(server, Room(3, instruction_words=40, history_lines=2))
        from_host = talk(server, speaker)
        assert server.metrics()["prompt_tokens_loaded_total"] > 256
    for text, timings in (from_disk, from_host):
        assert (text, timings["cache_n"], drafts(timings)) == (plain[1][1], stayed["cache_n"], drafts(stayed))


def test_a_checkpoint_that_the_window_has_left_behind_and_a_saved_slot_still_serve(start, plain, tmp_path):
    with start("draft-block", "--slot-save-path", tmp_path) as server:
        long = room(1)
        for _ in range(35):
            long.speak()
        talk(server, long, max_tokens=1)
        talk(server, Room(3, instruction_words=40, history_lines=2), max_tokens=1)
        text, timings = talk(server, room(1))
        assert timings["cache_n"] > 256 and text == plain[1][0]
        assert_drafts_are_of_use(timings)

        server.post("/slots/0?action=save", {"filename": "room"})
        server.post("/slots/0?action=erase", {})
        server.post("/slots/0?action=restore", {"filename": "room"})
        speaker = room(1)
        speaker.speak()
        text, timings = talk(server, speaker)
        assert timings["cache_n"] > 512 and text == plain[1][1]


@pytest.mark.parametrize("disable", ["matvec,draft-block", "all"])
def test_upstreams_products_get_the_rotation_too(start, disable):
    with start(disable) as server:
        assert_drafts_are_of_use(talk(server, Room(1, instruction_words=20, history_lines=2))[1])
