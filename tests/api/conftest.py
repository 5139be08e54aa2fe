"""Servers on the tiny model, and the official clients."""

from contextlib import contextmanager

import pytest
from apis import APIS, SERVER_BUDGET
from wire import Watched


@pytest.fixture(scope="session")
def serve_tiny(serve, slim_model):
    settings = ["--model", slim_model, "--set=alias=demo", "--set=speculation=none", "--set=context=8192"]
    return lambda *args, env=None: serve(*settings, "--", "--threads", 1, *args, env=env)


@pytest.fixture(scope="module")
def server(serve_tiny, qwen_template):
    """With the real template, and a budget that the model's thought of 24 words overruns."""
    with serve_tiny("--chat-template-file", qwen_template, "--reasoning-budget", SERVER_BUDGET) as running:
        yield running


@pytest.fixture(params=APIS)
def api(request, server):
    return APIS[request.param](server.url)


@pytest.fixture(scope="module")
def watch(serve_tiny, qwen_template, tmp_path_factory):
    """Starts a server with the real template, whose prompts a test can read."""

    @contextmanager
    def start(*args):
        folder = tmp_path_factory.mktemp("prompts")
        with serve_tiny("--chat-template-file", qwen_template, "--log-prompts-dir", folder, *args) as running:
            yield Watched(running, folder)

    return start


@pytest.fixture(scope="module")
def watched(watch):
    with watch() as running:
        yield running


@pytest.fixture(scope="session")
def closing_tokens(upstream):
    """With which the server ends a thought. Later trees put a line break before the tag."""
    return 2 if upstream == "current" else 1
