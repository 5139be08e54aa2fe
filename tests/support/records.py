"""A server's records of its requests, and a reply that keeps its slot busy."""

import json
from contextlib import contextmanager

from support.sandbox import wait_until

ENDLESS = {"prompt": "the", "n_predict": 15000, "ignore_eos": True}


def records(server):
    return server.get("/ambient/requests")["requests"]


def await_record(server, **fields):
    """The last with these fields. A slot may close it a moment after the client has its reply."""

    def matching():
        return [record for record in records(server) if fields.items() <= record.items()]

    wait_until(matching, seconds=20)
    return matching()[-1]


def logged_records(server):
    return [json.loads(line.split("request ", 1)[1]) for line in server.log.splitlines() if 'request {"id"' in line]


def await_waiting(server, count):
    wait_until(lambda: server.metrics("llamacpp")["requests_deferred"] == count, seconds=20)


@contextmanager
def occupied(server, priority=-9):
    """It is too urgent to be parked."""
    with server.stream("/completion", ENDLESS | {"priority": priority}) as events:
        next(events)
        yield
