"""llama.cpp's own page, made with npm and compiled in, holds a conversation in Chromium."""

import json
import shutil
import subprocess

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
