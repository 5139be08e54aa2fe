"""Two real servers behind HAProxy, as `router` configures it."""

import os
import shutil
import signal
import subprocess
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest

from support.room import WIRES, RoomWithTool
from support.sandbox import free_port, is_listening, wait_until, write
from support.server import Server, serving

CHAT = "/v1/chat/completions"
NAMES = ("first", "second")


@pytest.fixture
def router(built, slim_model):
    """Each server's model has a name of its own, so a reply says where it came from."""
    haproxy = shutil.which("haproxy", path=os.environ["PATH"] + ":/usr/sbin") or pytest.skip("haproxy is not installed")
    with ExitStack() as stack:
        for name in NAMES:
            settings = ["--set", f"alias={name}", "--set", "slots=2", "--set", "context=8k", "--", "--threads", "1"]
            arguments = ["--model", str(slim_model), *settings]
            stack.enter_context(serving(built.cli, "launch", arguments, built.env, built.root / name))
        port = free_port()
        configuration = write(built.root / "haproxy.cfg", built.ok("router", "--listen", f"127.0.0.1:{port}").stdout)
        process = stack.enter_context(subprocess.Popen([haproxy, "-f", configuration]))
        stack.callback(process.terminate)
        wait_until(lambda: is_listening(port))
        yield Server(f"http://127.0.0.1:{port}", process, configuration)


def call(router, room):
    """Which server answered, and how many of the prompt's tokens it read."""
    room.speak()
    reply = router.post(CHAT, room.request(**WIRES["plain"] | {"max_tokens": 4}))
    return reply["model"], reply["timings"]["prompt_n"]


def test_rooms_stay_on_their_servers_and_survive_the_death_of_one(built, router):
    rooms = [RoomWithTool(seed, instruction_words=300, history_lines=30) for seed in (1, 2, 3, 4)]
    homes = [call(router, room)[0] for room in rooms]
    assert sorted(homes) == sorted(2 * NAMES)
    # An order in which dealing the calls out in turn would move every room.
    for index in (1, 0, 3, 2, 0, 0, 1, 3, 3, 2):
        server, read = call(router, rooms[index])
        new_text = "\n".join([rooms[index].history[-1], "[/HISTORY]", "[CURRENT INPUT]", rooms[index].current])
        new_tokens = len(router.post("/tokenize", {"content": new_text})["tokens"])
        assert server == homes[index] and read <= new_tokens + 24, "the template adds a few around a message"

    [doomed] = [server for server in built.json("status")["servers"] if server["model"] == "first"]
    os.kill(doomed["launched"]["pid"], signal.SIGKILL)
    wait_until(lambda: not is_listening(urlsplit(doomed["url"]).port))
    assert [call(router, room)[0] for room in rooms] == 4 * ["second"]


def test_other_clients_stay_by_their_name_or_their_first_message(router):
    def answerer(path, body):
        with router.stream(path, body | {"max_tokens": 2}) as events:
            first = next(events)
        return first.get("model") or first["message"]["model"]

    def chat(*texts):
        roles = ("user", "assistant")
        return {"messages": [{"role": roles[at % 2], "content": text} for at, text in enumerate(texts)]}

    for path, turns in [
        (CHAT, [chat("one"), chat("one", "yes", "more")]),
        (CHAT, [chat(text) | {"prompt_cache_key": "agent"} for text in ("two", "three")]),
        ("/v1/messages", [chat([{"type": "text", "text": "four"}], *rest) for rest in ([], ["yes", "more"])]),
    ]:
        assert len({answerer(path, body) for body in turns}) == 1
    assert {answerer(CHAT, chat(text)) for text in ("five", "six")} == set(NAMES)


@pytest.mark.parametrize("host", ["a b", "a'b", "a$HOME", "a\n    option httplog"])
def test_a_servers_name_cannot_add_to_the_configuration(built, host):
    result = built.run("router", f"{host}:8080")
    assert result.returncode in (1, 2) and result.stdout == ""
