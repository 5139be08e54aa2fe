"""Requests as they are on the wire, with any headers and any body."""

import http.client
import json
from dataclasses import dataclass


@dataclass
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def message(self):
        """Of an error. Ollama's is only its text."""
        error = self.json["error"]
        return error if isinstance(error, str) else error["message"]


def send(server, path, body=None, headers=None, method=None):
    """A body that is a list or a dict goes as JSON, and an iterator in chunks."""
    if isinstance(body, dict | list):
        body = json.dumps(body)
    connection = http.client.HTTPConnection("127.0.0.1", server.port, timeout=120)
    try:
        method = method or ("GET" if body is None else "POST")
        data = body.encode() if isinstance(body, str) else body
        connection.request(method, path, data, {"Content-Type": "application/json"} | (headers or {}))
        response = connection.getresponse()
        return Answer(response.status, response.headers, response.read())
    finally:
        connection.close()
