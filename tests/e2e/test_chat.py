"""`chat`, against a scripted server and the real one."""

import json
import os
import pty
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.sandbox import free_port, write

TIMINGS = {"prompt_n": 7, "prompt_ms": 20.2, "predicted_n": 3, "predicted_per_second": 123.44}
END = [{"choices": [{"delta": {}, "finish_reason": "stop"}], "timings": TIMINGS}, "[DONE]"]


def says(text, field="content"):
    return {"choices": [{"delta": {field: text}}]}


class Scripted(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"data": [{"id": "listed"}]}')

    def do_POST(self):
        self.server.requests.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.end_headers()
        for event in self.server.replies.pop(0):
            if isinstance(event, threading.Event):
                event.wait(60)
            else:
                self.wfile.write(f"data: {event if isinstance(event, str) else json.dumps(event)}\r\n\r\n".encode())


@pytest.fixture
def scripted():
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.requests, server.replies, server.url = [], [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def chat(sandbox, text, *args):
    command = sandbox.command("chat", *args)
    return subprocess.run(command, input=text, env=sandbox.env, capture_output=True, text=True, timeout=300)


def start(sandbox, server, stdin=subprocess.PIPE):
    pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(sandbox.command("chat", "--url", server.url), env=sandbox.env, bufsize=0, **pipes)


def contents(server):
    return [[message["content"] for message in request["messages"]] for request in server.requests]


def test_the_conversation_is_kept_and_thinking_and_speed_stay_out_of_the_answers(sandbox, scripted):
    scripted.replies = [[says("hm", "reasoning_content"), says("你"), says("好"), *END]]
    scripted.replies += [[says(word), *END] for word in ("two", "three")]
    typed = "\ufeffone\r\n\r\nfirst \\\r\nsecond\n/new\nagain"
    result = chat(sandbox, typed, "--url", f"{scripted.url}/v1/", "--system", "Be brief.", "--think")

    speed = "[3 tokens at 123.4 tokens/s; 7 new prompt tokens in 20 ms; "
    assert (result.returncode, result.stdout) == (0, "你好\ntwo\nthree\n")
    assert result.stderr.startswith(f"thinking: hm\n{speed}") and result.stderr.count(speed) == 3
    opening = ["Be brief.", "one"]
    assert contents(scripted) == [opening, [*opening, "你好", "first \nsecond"], ["Be brief.", "again"]]
    request = scripted.requests[1]
    assert (request["model"], request["chat_template_kwargs"]) == ("listed", {"enable_thinking": True})
    assert request["messages"][2] == {"role": "assistant", "content": "你好", "reasoning_content": "hm"}


def test_words_show_as_they_come_and_a_closed_output_ends_the_chat_quietly(sandbox, scripted):
    go_on = threading.Event()
    scripted.replies = [[says("early"), go_on, says("late"), *END]]
    with start(sandbox, scripted) as process:
        process.stdin.write(b"one\ntwo\n")
        assert process.stdout.read(100) == b"early"
        process.stdout.close()
        go_on.set()
        assert (process.wait(60), process.stderr.read(), len(scripted.requests)) == (0, b"", 1)


def test_control_characters_are_spelled_out_wherever_they_come(sandbox, scripted):
    pieces = [says("\x1b]0;title\x07", "reasoning_content"), says("\x1b"), says("[2J\x9b\x08")]
    scripted.replies = [[*pieces, {"error": {"message": "\x1b[H"}}]]
    result = chat(sandbox, "one\n", "--url", scripted.url)
    assert result.stdout == "\\u{1b}[2J\\u{9b}\\u{8}\n"
    assert "title" in result.stderr and "[H" in result.stderr and not set(result.stderr) & set("\x1b\x07")


def test_at_a_terminal_a_failed_turn_is_dropped_and_the_chat_goes_on(sandbox, scripted):
    scripted.replies = [[says("half")], [says("whole"), *END]]
    keyboard, terminal = pty.openpty()
    with start(sandbox, scripted, stdin=terminal) as process:
        os.write(keyboard, b"one\ntwo\n\x04")
        answers, remarks = process.communicate(timeout=60)
    os.close(keyboard)
    os.close(terminal)
    assert (process.returncode, answers, contents(scripted)) == (0, b"half\nwhole\n", [["one"], ["two"]])
    assert b"did not end with [DONE]" in remarks and remarks.count(b"\n> ") == 3


def test_no_server_and_an_endless_message_are_named(sandbox, scripted):
    error = sandbox.fails("chat", "--port", free_port())
    assert "no server answers at" in error and "ambient-engine up" in error
    result = chat(sandbox, "x" * (2 << 20), "--url", scripted.url)
    assert result.returncode == 1 and "longer than 1 MiB" in result.stderr and not scripted.requests


def test_the_real_server_is_found_with_its_key_and_its_refusals_are_explained(sandbox, serve, tiny_model):
    key, wrong = (write(sandbox.root / name, f"{name}-key\n") for name in ("right", "wrong"))
    options = ("--model", tiny_model("ptq1_0") / "target.gguf", "--api-key-file", key, "--set", "context=512")
    with serve(*options, "--", "--n-predict", 8, env={"AMBIENT_ENGINE_HOME": str(sandbox.home)}):
        result = chat(sandbox, "Hello\nGo on\n")
        assert result.returncode == 0 and result.stdout.strip(), result.stderr
        assert result.stderr.count("[8 tokens at ") == result.stderr.count("cut short") == 2

        error = sandbox.fails("chat", "--api-key-file", wrong)
        assert "another API key" in error and "--api-key-file" in error
        result = chat(sandbox, "word " * 2000)
        assert result.returncode == 1 and "no longer fits" in result.stderr and "/new" in result.stderr
