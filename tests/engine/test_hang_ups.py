"""A client that hangs up loses its slot."""

import json
import time
from operator import ne

import pytest

from support.room import Room
from support.server import DIRECT


@pytest.mark.parametrize(("disable", "freed"), [("", True), ("hang-ups", False)])
def test_a_slot_is_freed_while_others_keep_the_server_answering(engine_server, upstream, disable, freed):
    endless = json.dumps({"prompt": "the", "n_predict": 1000, "ignore_eos": True}).encode()
    with engine_server(disable) as server:
        with pytest.raises(TimeoutError):
            DIRECT.open(server.url + "/completion", endless, timeout=0.3)
        deadline = time.monotonic() + (0.5 if upstream == "current" else 2)  # that tree looks once a second
        while (busy := server.get("/slots")[0]["is_processing"]) and time.monotonic() < deadline:
            time.sleep(0.05)
    assert busy != freed


def test_the_call_after_a_hang_up_gets_the_same_slot(engine_server):
    chat, room = "/v1/chat/completions", Room(1, instruction_words=40, history_lines=4, line_words=4)
    endless = json.dumps(room.request(max_tokens=500, ignore_eos=True)).encode()
    with engine_server(slots=2, drafter=False, speculation="none") as server:

        def slot_of_a_call():
            return server.post(chat, room.request(max_tokens=1, verbose=True))["__verbose"]["id_slot"]

        slots = [slot_of_a_call()]
        for attempt in range(16):
            with pytest.raises(TimeoutError):
                DIRECT.open(server.url + chat, endless, timeout=0.2 + attempt / 200)
            slots.append(slot_of_a_call())
    # It is a race, which a busy machine may lose now and then. A wait of 20 ms loses more than half.
    assert sum(map(ne, slots, slots[1:])) <= 3, slots
