"""A client that hangs up loses its slot."""

import json
import time

import pytest

from support.server import DIRECT


@pytest.mark.parametrize(("disable", "freed"), [("", True), ("hang-ups", False)])
def test_a_slot_is_freed_while_others_keep_the_server_answering(engine_server, disable, freed):
    endless = json.dumps({"prompt": "the", "n_predict": 1000, "ignore_eos": True}).encode()
    with engine_server(disable) as server:
        with pytest.raises(TimeoutError):
            DIRECT.open(server.url + "/completion", endless, timeout=0.3)
        deadline = time.monotonic() + 2
        while (busy := server.get("/slots")[0]["is_processing"]) and time.monotonic() < deadline:
            time.sleep(0.05)
    assert busy != freed
