"""Slots that are restored from files: those of earlier releases, damaged ones, and the conversations involved."""

import struct
from io import BytesIO
from urllib.error import HTTPError

import pytest

from support.agents import Chat
from support.room import Room
from support.turns import ask, assert_like_cold, ordinary_turn

MARK, BLOCK = b"AMSLOT\0", 1 << 20


def standard_hash(data):
    """What std::hash gives for bytes in libstdc++, which is MurmurHash64A."""
    factor, mask, whole = 0xC6A4A7935BD1E995, (1 << 64) - 1, len(data) // 8 * 8
    value = 0xC70F6907 ^ len(data) * factor & mask
    for (word,) in struct.iter_unpack("<Q", data[:whole]):
        word = word * factor & mask
        value = (value ^ (word ^ word >> 47) * factor & mask) * factor & mask
    if data[whole:]:
        value = (value ^ int.from_bytes(data[whole:], "little")) * factor & mask
    value = (value ^ value >> 47) * factor & mask
    return value ^ value >> 47


def chained(pieces, value=0):
    for piece in pieces:
        value = standard_hash(struct.pack("<QQ", value, standard_hash(piece)))
    return value


def blocks(data):
    return [data[start : start + BLOCK] for start in range(0, len(data), BLOCK)]


def sample_of(path):
    data = path.read_bytes()
    starts = [(len(data) - 1024) * i // 1024 for i in range(1025)]
    return chained([data[start : start + 1024] for start in starts], len(data))


def number(value):
    return struct.pack("<Q", value)


def as_version_1(whole, weights, adapter=None):
    """The file as 8e4ab3c wrote it: the same fields, with the standard library's hash for every sum and name."""
    upstream, ours = whole.split(MARK)
    rest = BytesIO(ours[1 + 2 * 8 :])
    fields = [MARK + b"\1", number(sample_of(weights)), number(chained(blocks(upstream)))]

    def count():
        fields.append(rest.read(8))
        return int.from_bytes(fields[-1], "little")

    def adapters():
        key = rest.read(int.from_bytes(rest.read(8), "little"))
        key = key and b"%d*%s" % (sample_of(adapter), key.partition(b"*")[2])
        fields.extend([number(len(key)), key])

    def elements(size=1):
        fields.append(rest.read(size * count()))

    adapters()
    elements()  # the drafter's cache
    for _ in range(count()):
        adapters()
        elements(4)
        assert count() == 0, "there are no images"
        fields.extend(rest.read(size) for size in (8, 4, 4))
        elements()
        elements()
        fields.extend(blocks(rest.read(count())))
    return upstream + b"".join(fields) + number(chained(fields)) + rest.read()[8:]


def room(seed=1):
    return Room(seed, 40, 4, line_words=4)


def act(server, action, slot=0):
    return server.post(f"/slots/{slot}?action={action}", {"filename": "slot"})


@pytest.fixture
def start(quick_server, tmp_path):
    return lambda **settings: quick_server("", "--slot-save-path", tmp_path, **settings)


@pytest.mark.parametrize("adapted", [False, True])
def test_a_slot_of_version_1_keeps_its_checkpoints(engine_server, slim_model, target, adapter, tmp_path, adapted):
    model, arguments = (target, ["--lora", adapter]) if adapted else (slim_model, [])
    settings = {"model": model, "drafter": False, "speculation": "none"}
    with engine_server("", "--slot-save-path", tmp_path, *arguments, **settings) as server:
        speaker, file = Room(1, 4, 1, line_words=1), tmp_path / "slot"
        tokens = ask(server, speaker)["timings"]["prompt_n"]
        act(server, "save")
        act(server, "erase")
        file.write_bytes(as_version_1(file.read_bytes(), model, adapter))
        assert act(server, "restore")["n_read"] == file.stat().st_size
        assert ask(server, speaker)["timings"]["cache_n"] == tokens - 4


def test_a_slot_without_an_appendix_goes_on_from_its_end(start, tmp_path):
    """f54661c wrote upstream's part alone."""
    request = {"prompt": list(range(300, 360)), "n_predict": 1, "temperature": 0, "n_probs": 3}
    longer, file = request | {"prompt": list(range(300, 370))}, tmp_path / "slot"
    with start() as server:
        server.post("/completion", request)
        act(server, "save")
        live = server.post("/completion", longer)
        act(server, "erase")
        file.write_bytes(file.read_bytes().split(MARK)[0])
        act(server, "restore")
        restored = server.post("/completion", longer)
    assert restored["timings"]["cache_n"] == 60
    assert restored["completion_probabilities"] == live["completion_probabilities"]


def test_damage_is_found_before_upstream_reads_its_part(start, tmp_path):
    def refusal(data):
        file.write_bytes(data)
        with pytest.raises(HTTPError, match="400") as refused:
            act(server, "restore")
        return refused.value.read().decode()

    with start() as server:
        speaker, file = room(), tmp_path / "slot"
        ask(server, speaker)
        act(server, "save")
        whole = file.read_bytes()
        ours, cells = whole.index(MARK), 12 + 4 * int.from_bytes(whole[8:12], "little")
        places = [*range(12), *range(cells, cells + 40), *range(cells, ours, ours // 40), *range(ours, ours + 8)]
        for at in places:
            assert "damaged" in refusal(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]), at
        for end in (*range(0, ours, ours // 40), ours - 99, ours - 1, ours + 3, ours + 99):
            refusal(whole[:end])
        assert_like_cold(server, speaker, ordinary_turn(server, speaker))


def test_a_restored_conversation_keeps_its_slot_from_a_new_chat(start):
    with start(slots=2, cache_ram_mib=0) as server:
        speaker = room()
        ask(server, speaker, id_slot=0)
        act(server, "save")
        act(server, "erase")
        restored = act(server, "restore")["n_restored"]
        ask(server, Chat(1, 20))
        assert act(server, "save")["n_saved"] == restored


def test_the_conversation_that_a_restore_replaces_stays_in_the_store(start):
    with start() as server:
        saved = room()
        ask(server, saved)
        act(server, "save")
        request = {"prompt": list(range(300, 400)), "n_predict": 40, "ignore_eos": True, "return_tokens": True}
        request["prompt"] += [*server.post("/completion", request)["tokens"], 500]
        act(server, "restore")
        assert server.post("/completion", request)["timings"]["prompt_n"] == 2
        ordinary_turn(server, saved)
