"""What a template appends for the model's turn, which the engine finds without rendering the history again."""

import subprocess
from urllib.error import HTTPError

import pytest

from support.conversations import conversations

START = "{% for m in messages %}{{ m.content if m.content is string }}{% endfor %}"
ASKS = "{%- if add_generation_prompt %}"


def test_it_is_the_one_that_the_whole_history_gives(engine_server, templates, template):
    def prompts(disable):
        found = []
        with engine_server(disable, *templates[template], context=4096, drafter=False, speculation="none") as server:
            for request in conversations(24):
                try:
                    reply = server.post("/v1/chat/completions", request | {"max_tokens": 1, "verbose": True})
                    found.append(reply["__verbose"]["generation_settings"]["generation_prompt"])
                except HTTPError as refusal:
                    found.append(refusal.code)
        return found

    once = prompts("")
    assert once == prompts("render") and len({each for each in once if isinstance(each, str)}) > 1


@pytest.fixture(scope="module")
def is_fixed(program):
    judge = program("programs/generation_prompt.cpp")
    return lambda source: (
        subprocess.run([judge], input=source, text=True, capture_output=True, check=True).stdout == "1"
    )


def test_qwens_template_is_rendered_once(is_fixed, qwen_template):
    assert is_fixed(qwen_template.read_text())


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (START + ASKS + "{{ 'messages' if tools else 'b' }}{% endif %}", True),
        (START + ASKS + "{{ messages | length }}{% endif %}", False),
        (START + ASKS + "it's {{ last_role }} 's{% endif %}", False),
        (START + "{% if messages %}" + ASKS + "{{ 'a' }}{% endif %}{% endif %}", False),
        (START + "{% if messages %}{% elif add_generation_prompt %}{{ 'a' }}{% endif %}", False),
        (START + "{% if messages and add_generation_prompt %}{{ 'a' }}{% endif %}", False),
        (START + "{% set enable_thinking = messages[1] %}" + ASKS + "{{ enable_thinking }}{% endif %}", False),
        (ASKS + "{{ 'a' }}{% endif %}" + START, False),
        (START, False),
    ],
)
def test_an_end_that_may_depend_on_the_history_is_not_shortened(is_fixed, source, expected):
    assert is_fixed(source) == expected
