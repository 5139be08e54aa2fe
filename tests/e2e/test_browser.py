"""llama.cpp's own page, made with npm and compiled in, holds a conversation in Chromium."""

import json
import shutil
import subprocess
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from support.sandbox import write
from support.server import serving

pytestmark = pytest.mark.optional

ANSWER = '[aria-label="Assistant message with actions"]'
KEY = "a-key-for-the-test"
# Notes each text that the last answer's paragraphs have had.
WATCH = """selector => {
    window.seen = new Set();
    const note = () => {
        const paragraphs = [...document.querySelectorAll(selector)].at(-1)?.querySelectorAll("p") ?? [];
        window.seen.add([...paragraphs].map(paragraph => paragraph.textContent).join(" "));
    };
    new MutationObserver(note).observe(document.body, {subtree: true, childList: true, characterData: true});
}"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, timeout=300_000)


@pytest.fixture(scope="module")
def server_with_page(cli, lasting_env, cpu_recipe):
    if not shutil.which("npm"):
        pytest.skip("npm is not installed")
    command = [cli, *cpu_recipe]
    return subprocess.check_output(command, env=lasting_env | {"AMBIENT_ENGINE_PAGE": "on"}, text=True).strip()


def say(page, text):
    """Types a message, and returns the request that the page made once its reply has ended."""
    page.locator("textarea").fill(text)
    with page.expect_request_finished(lambda request: request.url.endswith("/v1/chat/completions")) as finished:
        page.locator("button[type=submit]").click()
    return json.loads(finished.value.post_data)


@pytest.mark.parametrize("has_key", [False, True], ids=["open", "with-key"])
def test_the_page_holds_a_streamed_conversation(
    cli, lasting_env, server_with_page, smollm2, browser, tmp_path, has_key
):
    arguments = ["--server", server_with_page, "--model", str(smollm2), "--set", "context=2048"]
    arguments += ["--api-key-file", str(write(tmp_path / "key", KEY))] * has_key
    arguments += ["--", "--temp", "0", "--n-predict", "32"]
    with serving(cli, "launch", arguments, lasting_env, tmp_path / "log") as server, browser.new_page() as page:
        page.set_default_timeout(180_000)
        page.goto(server.url)
        if has_key:
            page.get_by_role("button", name="Enter API Key").click()
            page.locator("#api-key-input").fill(KEY)
            page.keyboard.press("Enter")
        page.locator("textarea").wait_for()
        page.evaluate(WATCH, ANSWER)

        assert say(page, "What is the capital of France?")["stream"]
        page.locator(ANSWER).first.get_by_text("Paris").first.wait_for()
        second = say(page, "And what is the capital of Italy?")
        page.locator(ANSWER).nth(1).get_by_text("Rome").first.wait_for()
        page.screenshot(path=tmp_path / "page.png")
        seen = [text for text in page.evaluate("[...window.seen]") if text]

    assert [message["role"] for message in second["messages"]][-3:] == ["user", "assistant", "user"]
    assert "Paris" in second["messages"][-2]["content"]
    assert any(later != text and later.startswith(text) for text in seen for later in seen), seen


@pytest.fixture
def chat_server(cli, lasting_env, server_with_page, smollm2, tmp_path):
    arguments = ["--server", server_with_page, "--model", str(smollm2), "--set=context=2048", "--set=slots=2"]
    with serving(
        cli, "launch", [*arguments, "--", "--temp", "0", "--n-predict", "32"], lasting_env, tmp_path / "log"
    ) as server:
        yield server


def test_two_tabs_on_one_conversation_each_show_their_own_reply(chat_server, browser):
    with browser.new_context() as context:
        context.set_default_timeout(180_000)
        first, second = context.new_page(), context.new_page()
        first.goto(chat_server.url)
        say(first, "Hello.")
        second.goto(first.url)
        second.locator(ANSWER).first.wait_for()
        for tab, country in ((first, "France"), (second, "Italy")):
            tab.locator("textarea").fill(f"What is the capital of {country}?")
        for tab in (first, second):
            tab.locator("button[type=submit]").click()
        for tab, own, other in ((first, "Paris", "Rome"), (second, "Rome", "Paris")):
            tab.locator(ANSWER).last.get_by_text(own).first.wait_for()
            assert other not in tab.locator(ANSWER).last.inner_text()


# What a page can try: a read, a request that needs no permission, and a form.
ATTEMPTS = """async url => {
    const body = JSON.stringify({prompt: "hello", n_predict: 4});
    const headers = {"Content-Type": "application/json"};
    const outcome = request => request.then(reply => reply.ok ? "read" : reply.type, () => "refused");
    const outcomes = [
        await outcome(fetch(url + "/props")),
        await outcome(fetch(url + "/completion", {method: "POST", body, headers})),
        await outcome(fetch(url + "/completion", {method: "POST", body, mode: "no-cors"})),
    ];
    document.body.innerHTML = `<iframe name=sink></iframe><form method=post enctype=text/plain target=sink
        action="${url}/completion"><input name='{"prompt":"hello","n_predict":4,"rest":"' value='"}'></form>`;
    const loaded = new Promise(resolve => document.querySelector("iframe").onload = resolve);
    document.querySelector("form").submit();
    await loaded;
    return outcomes;
}"""


@pytest.mark.parametrize("is_allowed", [False, True])
def test_a_page_of_another_origin_reads_and_generates_only_if_allowed(
    cli, lasting_env, server_with_page, smollm2, browser, tmp_path, is_allowed
):
    write(tmp_path / "site/index.html", "<body></body>")
    files = partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with ThreadingHTTPServer(("127.0.0.1", 0), files) as site, browser.new_page() as page:
        Thread(target=site.serve_forever, daemon=True).start()
        origin = f"http://localhost:{site.server_port}"
        arguments = ["--server", server_with_page, "--model", str(smollm2), "--set=context=2048"]
        arguments += [f"--set=allow={origin}"] * is_allowed
        with serving(cli, "launch", arguments, lasting_env, tmp_path / "log") as server:
            before = server.metrics("llamacpp")["tokens_predicted_total"]
            page.goto(origin)
            outcomes = page.evaluate(ATTEMPTS, server.url)
            generated = server.metrics("llamacpp")["tokens_predicted_total"] - before
        site.shutdown()
    assert outcomes == ["read" if is_allowed else "refused"] * 2 + ["opaque"]
    assert generated == (3 * 4 if is_allowed else 0)
