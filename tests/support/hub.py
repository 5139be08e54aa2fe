"""A file server on loopback that misbehaves to order."""

import hashlib
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


@dataclass
class Request:
    target: str
    start: int
    authorization: str | None
    time: float


class Exchange(BaseHTTPRequestHandler):
    server: "Hub"

    def do_GET(self) -> None:
        self.start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        self.server.requests.append(Request(self.path, self.start, self.headers["Authorization"], time.monotonic()))
        self.file = self.server.files.get(urlsplit(self.path).path)
        behaviour = self.server.script.pop(0) if self.server.script else self.server.default
        with suppress(ConnectionError):
            behaviour(self)

    do_HEAD = do_GET

    def answer(
        self, code: int, body: bytes, headers: dict[str, str], sent: int | None = None, pause: float = 0
    ) -> None:
        self.send_response(code)
        for name, value in {"Content-Length": str(len(body)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        body = memoryview(body)[: 0 if self.command == "HEAD" else sent]
        for offset in range(0, len(body), 1 << 16):
            self.wfile.write(body[offset : offset + (1 << 16)])
            time.sleep(pause)

    def log_message(self, *_: object) -> None:
        pass


Behaviour = Callable[[Exchange], None]


def serve(sent: int | None = None, start: int | None = None, body: bytes | None = None, pause: float = 0) -> Behaviour:
    """Send the file, or `body` in its place, from `start` whatever was asked, and hang up after `sent` bytes."""

    def behave(exchange: Exchange) -> None:
        whole = exchange.file if body is None else body
        first = exchange.start if start is None else start
        if whole is None:
            exchange.answer(404, b"", {})
        elif first == 0:
            exchange.answer(200, whole, {}, sent, pause)
        else:
            content_range = {"Content-Range": f"bytes {first}-{len(whole) - 1}/{len(whole)}"}
            exchange.answer(206, whole[first:], content_range, sent, pause)

    return behave


def status(code: int, headers: dict[str, str] | None = None) -> Behaviour:
    return lambda exchange: exchange.answer(code, b"<html>no</html>", headers or {})


def resolve(commit: str, cdn: str) -> Behaviour:
    """Answer as the hub does for a large file: with its commit, digest and size, and a redirect to the same path."""

    def behave(exchange: Exchange) -> None:
        if exchange.file is None:
            return exchange.answer(404, b"", {"X-Error-Code": "EntryNotFound"})
        digest = hashlib.sha256(exchange.file).hexdigest()
        facts = {"X-Repo-Commit": commit, "X-Linked-Etag": f'"{digest}"', "X-Linked-Size": str(len(exchange.file))}
        exchange.answer(302, b"Found", facts | {"ETag": f'"{"0" * 64}"', "Location": cdn + exchange.path})

    return behave


class Hub(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Exchange)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files: dict[str, bytes] = {}
        self.script: list[Behaviour] = []
        self.default = serve()
        self.requests: list[Request] = []


@contextmanager
def running_hub() -> Iterator[Hub]:
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=(0.02,), daemon=True).start()
        yield hub
        hub.shutdown()
