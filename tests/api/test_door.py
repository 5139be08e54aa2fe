"""Which pages, and which names for the server, are let in."""

import json
import socket

import pytest

from support.raw_http import send

REQUEST = {"prompt": "hello", "n_predict": 1}
SETTINGS = ["--set=speculation=none", "--set=context=512"]


def status(server, host=None, origin=None, **headers):
    given = {"Host": host, "Origin": origin, "Content-Type": "text/plain"} | headers
    return send(server, "/completion", REQUEST, {name: value for name, value in given.items() if value}).status


def as_own_page(server, host):
    return status(server, host, f"http://{host}")


def test_programs_and_the_servers_own_page_are_served(server):
    assert status(server) == 200
    for name in ("127.0.0.1", "localhost", "LOCALHOST.", "[::1]", "0.0.0.0", "chat.localhost"):
        assert as_own_page(server, f"{name}:{server.port}") == 200, name
    for name in ("gpu", "gpu.lan", "host.docker.internal"):
        assert (status(server, name), as_own_page(server, name)) == (200, 403), name


@pytest.mark.parametrize("origin", ["https://evil.example", "null", "http://localhost:1", "http://127.0.0.1"])
def test_another_page_is_refused_before_any_work(server, origin):
    before = server.metrics("llamacpp")["prompt_tokens_total"]
    for method, path in [("POST", "/completion"), ("OPTIONS", "/completion"), ("GET", "/props"), ("GET", "/")]:
        answer = send(server, path, REQUEST if method == "POST" else None, {"Origin": origin}, method)
        assert answer.status == 403 and "`allow`" in answer.message
        assert "Access-Control-Allow-Origin" not in answer.headers
    assert server.metrics("llamacpp")["prompt_tokens_total"] == before


@pytest.mark.parametrize("host", ["evil.example", "localhost.evil.example:80", "127.0.0.1.evil.example", "evillocal.a"])
def test_a_foreign_name_is_refused(server, host):
    assert (
        status(server, host) == as_own_page(server, host) == send(server, "/props", None, {"Host": host}).status == 403
    )


def test_another_page_may_link_to_the_server_but_not_embed_it(server):
    def fetched(mode):
        return send(server, "/health", None, {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Mode": mode}).status

    assert (fetched("navigate"), fetched("no-cors")) == (200, 403)


def test_the_body_of_a_refused_request_is_not_read_as_another_request(server):
    inner = f"POST /completion HTTP/1.1\r\nContent-Length: {len(json.dumps(REQUEST))}\r\n\r\n{json.dumps(REQUEST)}"
    foreign = "Host: localhost\r\nOrigin: http://evil.example"
    outer = f"POST /completion HTTP/1.1\r\n{foreign}\r\nContent-Length: {len(inner)}\r\n\r\n"
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        connection.sendall((outer + inner).encode())
        received = connection.makefile("rb").read()
    assert received.startswith(b"HTTP/1.1 403") and received.count(b"HTTP/1.1") == 1


def test_a_default_start_has_no_warning_about_security(server):
    assert "security" not in server.log and "CORS" not in server.log


def test_the_profile_lists_further_origins_and_names(serve, slim_model):
    listed = "--set=allow=https://Chat.example/, app://notes, gpu.example"
    with serve("--model", slim_model, *SETTINGS, listed) as server:
        for origin in ("https://chat.example", "app://notes"):
            for method in ("OPTIONS", "POST"):
                answer = send(server, "/completion", REQUEST, {"Origin": origin}, method)
                assert (answer.status, answer.headers["Access-Control-Allow-Origin"]) == (200, origin)
        assert status(server, "chat.example", "https://chat.example") == as_own_page(server, "gpu.example:81") == 200
        assert status(server, origin="http://chat.example") == status(server, origin="http://gpu.example") == 403


def test_a_star_lets_every_page_in_and_is_warned_of(serve, slim_model):
    with serve("--model", slim_model, *SETTINGS, "--set=allow=*") as server:
        assert status(server, "any.example", "https://other.example") == 200 and "security" in server.log


def test_a_server_for_other_machines_answers_programs_by_any_name(serve, slim_model):
    with serve("--model", slim_model, *SETTINGS, "--host", "0.0.0.0") as server:
        assert status(server, "gpu.example") == as_own_page(server, "gpu.lan:8080") == as_own_page(server, "gpu") == 200
        assert as_own_page(server, "evil.example") == status(server, origin="https://evil.example") == 403

        def read(host, **headers):
            return send(server, "/props", None, {"Host": host} | headers).status

        browser, node = {"Accept-Language": ""}, {"Accept-Language": "*", "Sec-Fetch-Mode": "cors"}
        assert read("gpu.example") == read("gpu.example", **node) == read("gpu.lan", **browser) == 200
        assert read("evil.example", **browser) == 403
