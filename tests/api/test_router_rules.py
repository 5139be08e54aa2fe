"""What the router lets through, and where to: HAProxy before servers that only note their requests."""

import json
import os
import shutil
import socket
import struct
import subprocess
import threading
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import BaseRequestHandler, UDPServer

import pytest

from support.sandbox import Sandbox, free_port, is_listening, wait_until, write


class Engine(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.check_hosts.add(self.headers["Host"])
        self.answer(200)

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.seen.append(self.headers)
        if self.path == "/reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            os.close(self.connection.detach())
        if self.path in ("/reset", "/close"):
            self.close_connection = True
        else:
            self.answer(self.server.status)

    def answer(self, status):
        body = str(self.server.server_port).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class NameServer(BaseRequestHandler):
    """Once its server `knows`, every name is 127.0.0.1."""

    def handle(self):
        query, channel = self.request
        question = query[12 : query.index(0, 12) + 5]
        has_answer = self.server.knows and question.endswith(b"\0\1\0\1")
        header = query[:2] + struct.pack(">5H", 0x8180 if self.server.knows else 0x8183, 1, has_answer, 0, 0)
        answer = struct.pack(">3HIH4B", 0xC00C, 1, 1, 1, 4, 127, 0, 0, 1)
        channel.sendto(header + question + has_answer * answer, self.client_address)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def run(stack, server):
    stack.enter_context(server)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    stack.callback(server.shutdown)
    return server


@pytest.fixture
def engines(stack):
    servers = [ThreadingHTTPServer(("127.0.0.1", 0), Engine) for _ in range(2)]
    for server in servers:
        server.seen, server.check_hosts, server.status = [], set(), 200
        server.address = f"127.0.0.1:{server.server_port}"
    return [run(stack, server) for server in servers]


@pytest.fixture
def names(stack):
    server = UDPServer(("127.0.0.1", 0), NameServer)
    server.knows = False
    return run(stack, server)


@pytest.fixture
def sandbox(cli, tmp_path):
    return Sandbox(cli, tmp_path)


@pytest.fixture
def route(sandbox, stack, engines, names):
    haproxy = shutil.which("haproxy", path=os.environ["PATH"] + ":/usr/sbin") or pytest.skip("haproxy is not installed")

    def start(*options, servers=None, listen="127.0.0.1"):
        port, servers = free_port(), servers or [engine.address for engine in engines]
        text = sandbox.ok("router", *servers, "--listen", f"{listen}:{port}", *options).stdout
        # Neither HAProxy nor the C library may ask this machine's name server.
        text = text.replace("parse-resolv-conf", f"nameserver test 127.0.0.1:{names.server_address[1]}")
        command = [haproxy, "-f", write(sandbox.root / "haproxy.cfg", text)]
        process = stack.enter_context(subprocess.Popen(command, env={"RES_OPTIONS": "attempts:0"}))
        stack.callback(process.terminate)
        wait_until(lambda: is_listening(port) or process.poll() is not None)
        return stack.enter_context(closing(HTTPConnection("127.0.0.1", port, timeout=20)))

    return start


def post(client, body="{}", path="/", **headers):
    client.request("POST", path, body.encode(), {name.replace("_", "-"): value for name, value in headers.items()})
    response = client.getresponse()
    response.text = response.read().decode()
    return response


@pytest.mark.parametrize(
    "texts", [("开灯", "关灯"), ("😀", "😁"), ('C:\\users\\"é"', "a/é"), ("开" * 10**5, "关" * 10**5)], ids=range(4)
)
@pytest.mark.parametrize("is_escaped", [True, False])
def test_a_conversation_stays_however_its_text_is_written(route, texts, is_escaped):
    def answerer(*turns):
        messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]
        body = json.dumps({"messages": messages}, ensure_ascii=is_escaped)
        return post(client, body.replace("/", "\\/") if is_escaped else body).text

    client = route()
    homes = [{answerer(text, *["好", "再"] * turn) for turn in range(4)} for text in texts]
    assert [len(home) for home in homes] == [1, 1] and homes[0] != homes[1]


def test_a_name_that_does_not_resolve_at_the_start_is_resolved_later(route, engines, names):
    client = route(servers=[f"late.test:{engines[0].server_port}"])
    assert post(client).status == 503
    names.knows = True
    wait_until(lambda: post(client).status == 200, seconds=15)


@pytest.mark.parametrize("death", ["/close", "/reset"])
def test_a_request_that_ends_a_server_reaches_no_other(route, engines, death):
    client = route()
    assert post(client).status == 200
    response = post(client, path=death)
    assert sum(len(engine.seen) for engine in engines) == 2
    assert (response.status, response.headers["x-should-retry"]) == (502, "false")
    assert json.loads(response.text)["error"]["type"] == "server_error"


def test_a_server_is_asked_by_its_own_address_also_when_another_is_loading(route, engines):
    client, engines[0].status = route(), 503
    for name in ("a", "b"):
        response = post(client, Host="localhost:1", Origin="http://localhost:1", X_Conversation_Id=name)
        assert response.text == str(engines[1].server_port)
    wait_until(lambda: all(engine.check_hosts for engine in engines))
    for engine in engines:
        assert {headers["Host"] for headers in engine.seen} == engine.check_hosts == {engine.address}
        assert not any("Origin" in headers or "X-Conversation-Id" in headers for headers in engine.seen)


def test_foreign_hosts_and_origins_are_refused(route, engines):
    client = route()
    for host in ("evil.test", "localhost.evil.test", "127.0.0.1.evil.test:80", "evillocalhost"):
        assert post(client, Host=host).status == post(client, Host=host, Origin=f"http://{host}").status == 403
    for origin in ("http://evil.test", "null", "http://localhost:2", "http://localhost", "http://a,localhost:1"):
        response = post(client, Host="localhost:1", Origin=origin)
        assert response.status == 403 and "--allow" in json.loads(response.text)["error"]["message"]
    assert not any(engine.seen for engine in engines)
    for host in ("LocalHost", "chat.localhost:8000", "127.0.0.1:8000", "192.168.1.2", "[::1]:8000"):
        assert post(client, Host=host).status == post(client, Host=host, Origin=f"http://{host}").status == 200


def test_a_router_for_other_machines_takes_any_host_but_no_foreign_origin(route):
    client = route(listen="0.0.0.0")
    assert post(client, Host="box.lan:8000", Origin="http://box.lan:8000").status == 200
    assert post(client, Host="box.lan:8000", Origin="http://evil.test").status == 403


def test_listed_hosts_and_origins_pass(route, engines):
    client = route("--allow", "Chat.lan", "--allow", "https://app.test:3000/", servers=[engines[0].address])
    assert post(client, Host="chat.lan:443", Origin="https://chat.lan:443").status == 200
    assert post(client, Origin="https://app.test:3000").status == 200
    assert [headers["Origin"] for headers in engines[0].seen] == [None, "https://app.test:3000"]
    for headers in ({"Origin": "https://app.test"}, {"Origin": "https://chat.lan"}, {"Host": "app.test:3000"}):
        assert post(client, **headers).status == 403


@pytest.mark.parametrize("text", ["", "*", "a b", "a#", "$HOME", "a\n    option httplog", "http://a/b", "@SERVERS@"])
def test_what_is_allowed_cannot_add_to_the_configuration(sandbox, text):
    assert "--allow takes a host" in sandbox.fails("router", "127.0.0.1:1", "--allow", text)
