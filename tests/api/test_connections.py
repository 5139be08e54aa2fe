"""A client that never retries can send its next request on the connection that it has."""

import http.client
import json
from contextlib import closing

import pytest

QUESTION = [{"role": "user", "content": "hello"}]
REQUESTS = {
    "/v1/chat/completions": {"messages": QUESTION, "max_tokens": 2},
    "/v1/messages": {"messages": QUESTION, "max_tokens": 2},
    "/v1/responses": {"input": QUESTION, "max_output_tokens": 2},
    "/completion": {"prompt": "hello", "n_predict": 2},
}


@pytest.mark.parametrize("path", REQUESTS)
def test_a_connection_outlives_a_streamed_reply(server, path):
    with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=60)) as connection:
        connection.connect()
        first = connection.sock
        for stream in (True, False, True, True):
            connection.request("POST", path, json.dumps(REQUESTS[path] | {"stream": stream}))
            response = connection.getresponse()
            assert response.status == 200 and response.read()
        assert connection.sock is first
