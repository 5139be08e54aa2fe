"""A thought leaves the answer its tokens and its stop strings."""

import pytest
from apis import APIS, HELLO, Messages
from dictation import CHAT, token_of
from wire import said

CONTEXT = 8192
THINK = {"chat_template_kwargs": {"enable_thinking": True}}


@pytest.fixture(scope="module")
def boundless(serve_tiny, qwen_template):
    """As the profile `agent`: no budget of its own."""
    with serve_tiny("--chat-template-file", qwen_template, "--reasoning-budget", -1, "--n-predict", 120) as server:
        yield server


def some_word(server):
    return " " + server.post("/completion", {"prompt": "hello", "n_predict": 4, "temperature": 0})["content"].split()[1]


def endless(server):
    """The model would repeat one word for ever, so each word is one token."""
    return {"logit_bias": [[token_of(server, some_word(server)), 1000]]}


def words_of(server, messages=HELLO, **fields):
    message = server.post(CHAT, {"messages": messages} | endless(server) | fields)["choices"][0]["message"]
    return len(message.get("reasoning_content", "").split()), len(message["content"].split())


@pytest.mark.parametrize("budget", [0, 1, 2, 7])
def test_a_budget_is_the_tokens_that_the_model_thinks(server, budget):
    thought, answer = words_of(server, **THINK, thinking_budget_tokens=budget, max_tokens=30)
    assert thought == budget and answer > 0


def test_a_thought_that_the_reply_continues_is_closed_too(server):
    begun = said("assistant", "") | {"reasoning_content": "one two three four five six"}
    thought, answer = words_of(server, [*HELLO, begun], **THINK, thinking_budget_tokens=2, max_tokens=30)
    assert thought <= 6 + 2 and answer > 0


@pytest.mark.parametrize("name", APIS)
@pytest.mark.parametrize("effort", ["low", "medium", "max"])
@pytest.mark.parametrize("limit", [6, 200])
def test_every_effort_and_limit_leaves_an_answer(boundless, name, effort, limit):
    reply = APIS[name](boundless.url).ask(effort=effort, limit=limit, **endless(boundless))
    assert len(reply.text.split()) >= limit // 4 - 1 and reply.text


def test_the_efforts_rise_without_a_budget_of_the_servers(boundless, closing_tokens):
    lengths = [words_of(boundless, reasoning_effort=effort)[0] for effort in ("low", "medium", "high")]
    assert lengths == [30, 60, 90 - closing_tokens]


def test_a_budget_over_the_limit_leaves_an_answer(server):
    thinking = {"type": "enabled", "budget_tokens": 199}
    assert Messages(server.url).ask(limit=200, thinking=thinking, **endless(server)).text


def test_the_end_of_the_context_leaves_an_answer(boundless):
    messages = [said("user", some_word(boundless) * (CONTEXT - 160))]
    thought, answer = words_of(boundless, messages, **THINK, max_tokens=4000)
    assert thought > answer > 5


def test_the_levels_of_the_chat_page_rise_and_ambient_keeps_its_budget(serve_tiny, qwen_template, closing_tokens):
    with serve_tiny("--chat-template-file", qwen_template) as server:
        page = THINK | {"reasoning_control": True}
        levels = [page | {"thinking_budget_tokens": budget} for budget in (512, 2048, 8192)] + [page]
        thoughts, answers = zip(*(words_of(server, **level) for level in levels), strict=True)
        assert thoughts == (512, 2048, *[3072 - closing_tokens] * 2) and min(answers) > 1000
        advice = [server.post("/apply-template", {"messages": HELLO} | level)["prompt"] for level in levels[2:]]
        assert ["Think long" in prompt for prompt in advice] == [False, True]
        assert words_of(server, **THINK, max_tokens=400)[0] == 220


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", APIS)
def test_stop_strings_act_on_the_answer_alone(server, name, stream):
    def ask(*stops):
        stop = {"stop_sequences" if name == "messages" else "stop": stops}
        return APIS[name](server.url).ask(effort="medium", limit=60, stream=stream, temperature=0, **stop)

    free = ask()
    assert " " in free.thought and " " in free.text.strip()
    stopped = ask(" ", "think>", "\n\n")
    assert (stopped.thought, stopped.text) == (free.thought, free.text.split()[0])
