"""Each generating request leaves a record that says where its time went, and the queue has an order and a bound."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.raw_http import send
from support.records import await_record, await_waiting, logged_records, occupied, records
from support.room import Room
from support.sandbox import wait_until
from support.server import DIRECT
from support.turns import CHAT, process_of

PHASES = ("prepare_ms", "wait_ms", "restore_ms", "prompt_ms", "predicted_ms", "send_ms")
SHORT = {"prompt": "it is", "n_predict": 2, "ignore_eos": True}
LIMIT = 3


@pytest.fixture(scope="module")
def server(quick_server):
    with quick_server(queue_limit=LIMIT, ubatch=128) as running:
        yield running


def chat(text, **fields):
    return {"messages": [{"role": "user", "content": text}], "max_tokens": 4, "ignore_eos": True} | fields


def record_of(server, answer):
    return await_record(server, id=answer.headers["X-Request-Id"])


def test_the_ledger_the_order_and_the_adapters_turns_keep_their_promises(program):
    result = subprocess.run([program("programs/ledger_property.cpp", "-O1")], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_the_reply_the_log_the_route_and_the_manual_agree_and_hold_no_text(server):
    answer = send(server, CHAT, chat("xylophone", priority=-2))
    timings, record = answer.json["timings"], record_of(server, answer)
    assert (record["route"], record["status"], record["outcome"], record["priority"]) == (CHAT, 200, "length", -2)
    assert timings["request_id"] == record["id"] and abs(record["at"] - time.time()) < 60
    same = ("cache_n", "prompt_n", "predicted_n", "cache_miss", "first_token_ms", *PHASES[:4])
    assert {name: timings[name] for name in same} == {name: record[name] for name in same}
    assert record["first_token_ms"] < timings["total_ms"] <= record["total_ms"]
    wait_until(lambda: record in logged_records(server))
    assert "xylophone" not in server.log + json.dumps(records(server))
    manual = (Path(__file__).parents[2] / "docs/monitoring.md").read_text()
    assert list(json.loads(re.search(r"```json\n(.*?)```", manual, re.S)[1])) == list(record)


def timed(server, request):
    """Milliseconds on an open connection, with the reply's id."""
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)
    connection.connect()
    start = time.perf_counter()
    connection.request("POST", CHAT, json.dumps(request).encode())
    response = connection.getresponse()
    response.read()
    return 1000 * (time.perf_counter() - start), response.headers["X-Request-Id"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_records_times_add_up_to_the_clients_within_5_ms_and_would_not_without_the_wait(server, stream):
    # A busy machine only ever adds to the client's time, so the closest of several tries is the one to judge.
    for attempt in range(20):
        with ThreadPoolExecutor(1) as threads, occupied(server):
            turn = threads.submit(timed, server, chat(f"turn {attempt}", stream=stream))
            await_waiting(server, 1)
            time.sleep(0.05)
        measured, name = turn.result()
        record = await_record(server, id=name)
        assert sum(record[phase] for phase in PHASES) == pytest.approx(record["total_ms"], abs=1e-6)
        assert measured - (record["total_ms"] - record["wait_ms"]) > 50 and record["wait_ms"] > 50
        if abs(measured - record["total_ms"]) < 5:
            return
    pytest.fail(f"the client measured {measured} ms, against {record}")


def test_a_record_says_why_the_prompt_was_read(server):
    def miss(request):
        record = record_of(server, send(server, CHAT, request | {"max_tokens": 1}))
        return record["cache_miss"], record["shared_n"] - record["cache_n"]

    room = Room(1, instruction_words=900, history_lines=30)
    assert miss(room.request())[0] == "unseen"
    assert miss(room.request())[0] == "continued"
    room.edit_notes()
    assert miss(room.request())[0] == "changed"
    room.history.clear()
    room.start[0]["content"] = room.start[0]["content"][:-40]
    cause, known_in_vain = miss(room.request())
    assert cause == "no_checkpoint" and known_in_vain > 300
    assert miss(room.request(cache_prompt=False)) == ("disabled", 0)


def test_refusals_and_hang_ups_are_recorded_and_other_routes_are_not(server):
    before = record_of(server, send(server, "/completion", SHORT))["id"]
    server.post("/tokenize", {"content": "the"})
    for body in ("{", chat("a", priority="high"), chat("a", priority=1.5), chat("the " * 20000)):
        assert send(server, CHAT, body).status == 400
    with occupied(server), pytest.raises(TimeoutError):
        DIRECT.open(server.url + "/v1/completions", json.dumps(SHORT).encode(), timeout=0.2)

    def since():
        listed = records(server)
        return listed[[record["id"] for record in listed].index(before) + 1 :]

    wait_until(lambda: len(since()) >= 6)
    refused, left = since()[:4], {record["route"]: record for record in since()[4:]}
    assert {(record["status"], record["outcome"]) for record in refused} == {(400, "refused")} and len(since()) == 6
    waiter, holder = left["/v1/completions"], left["/completion"]
    assert (waiter["status"], waiter["outcome"]) == (499, "hung_up") and waiter["wait_ms"] > 100
    assert (holder["status"], holder["outcome"]) == (200, "hung_up") and holder["predicted_n"] > 0


def test_a_lower_priority_goes_first_and_a_full_queue_refuses_only_the_less_urgent(server):
    priorities = [1, 0, 1, -5, 0]
    with ThreadPoolExecutor(len(priorities)) as threads:
        with occupied(server):
            calls = []
            for priority in priorities:
                calls.append(threads.submit(send, server, "/completion", SHORT | {"priority": priority}))
                await_waiting(server, len(calls))
            refusal = send(server, CHAT, chat("a", stream=True))
        served = [record_of(server, call.result()) for call in calls]
    assert refusal.status == 429 and 1 <= int(refusal.headers["Retry-After"]) <= 60
    assert f"{LIMIT} requests" in refusal.message and record_of(server, refusal)["outcome"] == "busy"
    ended = [record["id"] for record in sorted(served, key=lambda it: 1000 * it["at"] + it["first_token_ms"])]
    assert [[record["id"] for record in served].index(name) for name in ended] == [3, 1, 4, 0, 2]


def test_a_waiting_request_that_fails_does_not_strand_the_next(server):
    with ThreadPoolExecutor(2) as threads:
        with occupied(server):
            unsound = threads.submit(send, server, "/completion", {"prompt": [10**7]})
            await_waiting(server, 1)
            sound = threads.submit(send, server, "/completion", SHORT)
            await_waiting(server, 2)
        assert (unsound.result().status, sound.result(timeout=20).status) == (400, 200)


def test_with_one_slot_a_hang_up_ends_a_prompt_within_a_micro_batch_or_two(server):
    long = {"prompt": [300 + index % 1000 for index in range(8000)], "return_progress": True, "priority": 7}
    with server.stream("/completion", long) as events:
        read = [next(events)["prompt_progress"]["processed"] for _ in range(3)]
    record = await_record(server, priority=7)
    assert read == [0, 128, 256] and record["outcome"] == "hung_up" and 256 <= record["prompt_n"] < 2048


def test_no_connection_of_a_burst_waits_for_a_thread(quick_server):
    with quick_server("", "--threads-http", 4, context=256) as server, ExitStack() as stack:
        # While it is stopped they pile up. Each silent one then holds a thread for five seconds.
        os.kill(process_of(server), signal.SIGSTOP)
        try:
            burst = [stack.enter_context(socket.create_connection(("127.0.0.1", server.port), 3)) for _ in range(5)]
            burst[-1].sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
        finally:
            os.kill(process_of(server), signal.SIGCONT)
        assert burst[-1].recv(12) == b"HTTP/1.1 200"


def test_choices_share_one_record(quick_server):
    with quick_server(slots=2, context=256) as server:
        answer = send(server, CHAT, chat("the lamp", n=2))
        record = record_of(server, answer)
    assert (record["predicted_n"], record["prompt_n"]) == (8, answer.json["usage"]["prompt_tokens"])


def test_status_names_the_cause_of_a_slow_turn(server, cli, lasting_env, output_of):
    with ThreadPoolExecutor(1) as threads, occupied(server, priority=-8):
        turn = threads.submit(send, server, CHAT, chat("the lamp"))
        slowest = max((record["first_token_ms"] or record["total_ms"] for record in records(server)), default=0)
        await_waiting(server, 1)
        time.sleep(0.1 + slowest / 1000)
    record, holder = record_of(server, turn.result()), await_record(server, priority=-8)
    status = ["status", "--url", server.url]
    recent = json.loads(output_of(*status, "--json"))["servers"][0]["recent"]
    assert recent["slowest"][0]["id"] == record["id"] and recent["wait_ms"]["max"] == record["wait_ms"]
    shown = output_of(*status)
    assert re.search(rf"{record['id']} {CHAT}, .*\n +waited .* behind {holder['id']}", shown), shown

    with subprocess.Popen([cli, *status, "--watch", "--json"], env=lasting_env, stdout=subprocess.PIPE) as watch:
        counts = (json.loads(line)["servers"][0]["recent"]["count"] for line in watch.stdout)
        first = next(counts)
        record_of(server, send(server, "/completion", SHORT))
        assert first + 1 in (next(counts), next(counts))
        watch.stdout.close()
        assert watch.wait(timeout=20) == 0
