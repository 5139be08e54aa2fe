"""The whole path: the patched tree, built and launched by the command line, answers the official client."""

import json

import pytest
from openai import DefaultHttpxClient, OpenAI

from support.sandbox import wait_until
from support.server import DIRECT, serving

# With this template, llama.cpp's grammar constrains a boolean argument but not a string's enum.
SWITCH = {
    "type": "function",
    "function": {
        "name": "switch_light",
        "parameters": {
            "type": "object",
            "properties": {"on": {"type": "boolean"}},
            "required": ["on"],
        },
    },
}


def chat(server, question, **options):
    client = OpenAI(base_url=f"{server.url}/v1", api_key="none", http_client=DefaultHttpxClient(trust_env=False))
    messages = [{"role": "user", "content": question}]
    return client.chat.completions.create(model="demo", messages=messages, temperature=0, **options)


@pytest.fixture(scope="module")
def demo(cli, cpu_build, upstream, lasting_env, tmp_path_factory):
    with serving(
        cli, "up", ["--demo", "--upstream", upstream], lasting_env, tmp_path_factory.mktemp("demo") / "log"
    ) as server:
        wait_until(lambda: "until Ctrl-C" in server.log)
        yield server


def test_the_demo_reuses_the_build_chats_once_and_keeps_serving(demo, cpu_build):
    assert f"Already built: {cpu_build['id']}" in demo.log
    assert any(line.removeprefix("assistant: ") for line in demo.log.splitlines() if line.startswith("assistant: "))
    assert demo.get("/health") == {"status": "ok"}


def test_a_build_without_the_chat_page_says_why_at_its_address(demo):
    with DIRECT.open(demo.url, timeout=60) as response:
        assert response.headers.get_content_type() == "text/html"
        assert "AMBIENT_ENGINE_PAGE is off" in response.read().decode()


def test_a_completion_is_the_same_streamed_and_not(demo):
    whole = chat(demo, "Tell me a story.", max_tokens=24)
    chunks = list(chat(demo, "Tell me a story.", max_tokens=24, stream=True))
    assert whole.usage.completion_tokens == 24 and whole.timings["draft_n"] > 0
    assert len(chunks) > 2
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == whole.choices[0].message.content


def test_a_forced_tool_call_has_valid_arguments(demo):
    forced = {"tools": [SWITCH], "tool_choice": "required", "parallel_tool_calls": False}
    choice = chat(demo, "Light, please.", max_tokens=200, **forced).choices[0]
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, call.function.name) == ("tool_calls", "switch_light")
    assert json.loads(call.function.arguments) in ({"on": True}, {"on": False})


@pytest.mark.optional
def test_a_real_model_answers_sensibly(serve, smollm2):
    with serve("--model", smollm2, "--set", "context=2048") as server:
        answer = chat(server, "What is the capital of France?", max_tokens=32).choices[0].message.content
    print(answer)
    assert "Paris" in answer
