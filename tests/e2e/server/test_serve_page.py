"""The chat page, in headless Chromium."""

import contextlib
import math
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import tekken_files
from common import HANG_SECONDS
from serving import CHAT, asking, serve

MARKUP = '<img src=x onerror="document.title=1"> <script>document.title=2</script> [a](javascript:f()) &amp;'
CODE = 'if a < b and "**" in c:\n\n    print("</pre>")'


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "Chromium is not installed; run scripts/setup --test"
    offline = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    expect.set_options(timeout=1000 * HANG_SECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=offline)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tekken_files.write_model(tmp_path_factory.mktemp("page"), context=1 << 17)


@pytest.fixture(scope="module")
def server(binary, model):
    with serve(binary, model, model, "--name", "<b>tiny</b>", scripted=True) as running:
        yield running


@contextlib.contextmanager
def visit(browser, server):
    """No script may fail, break the page's policy, or ask for anything from elsewhere."""
    problems = []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        context.set_default_timeout(1000 * HANG_SECONDS)
        page = context.new_page()
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda line: "Failed to load" in line.text or problems.append(line.text))
        page.on("request", lambda sent: sent.url.startswith(server.url) or problems.append(sent.url))
        page.goto(server.url)
        yield page
    assert problems == []


@pytest.fixture
def page(browser, server):
    server.script()
    with visit(browser, server) as opened:
        yield opened


def send(page, text):
    """Gives the body of the request."""
    page.get_by_label("Message").fill(text)
    with page.expect_request("**/*completions") as sent:
        page.keyboard.press("Enter")
    return sent.value.post_data_json


def finished_reply(page):
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    return page.locator(".reply").last


def test_what_a_model_or_a_user_writes_stays_text(page, server):
    server.script({"reply": f"# Title\n{MARKUP}\n\n- **bold** and `<i>` 🦀\n\n```python\n{CODE}\n```\nEnd"})
    send(page, MARKUP)
    reply = finished_reply(page)
    assert page.locator(".question").text_content() == MARKUP
    assert reply.locator(".text p").all_text_contents() == [MARKUP, "bold and <i> 🦀", "End"]
    assert reply.locator("h3, strong, code").all_text_contents() == ["Title", "bold", "<i>"]
    assert reply.locator("pre").text_content() == CODE
    assert page.locator("body :is(img, script, a, b, i)").count() == 0
    assert page.title() == "<b>tiny</b> · telquel"

    reply.locator("figure button").click()
    expect(reply.locator("figure button")).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == CODE


def test_hovering_shows_the_probabilities_that_the_route_gives(page, server):
    page.get_by_role("button", name="Settings").click()
    page.get_by_label("Temperature").fill("0")
    page.get_by_label("Most tokens").fill("9")
    server.script({"reply": "one and two and three and so on and on"})
    send(page, "Count")
    reply = finished_reply(page)
    expect(reply.locator(".figures")).to_have_text(
        re.compile(r"9 tokens · .*first after .* cut off at the limit")
    )

    answer = server.json(CHAT, asking(CHAT, "Count", max_tokens=1, logprobs=True, top_logprobs=5))
    (first,) = answer["choices"][0]["logprobs"]["content"]
    reply.locator(".token").first.hover()
    card = page.get_by_role("tooltip")
    assert card.locator(".chosen code").text_content() == first["token"]
    assert (
        card.locator("span").first.text_content()
        == f"{100 * math.exp(first['top_logprobs'][0]['logprob']):.1f}%"
    )


def test_turns_carry_the_history_and_settings_outlive_the_page(page, server):
    server.script({"reply": "Yes."})
    page.get_by_role("button", name="Settings").click()
    page.get_by_label("System prompt").fill("Be brief.")
    page.get_by_label("Top p").fill("0.5")
    page.get_by_label("Seed").fill("7")
    page.reload()
    send(page, "One?")
    finished_reply(page)
    body = send(page, "Two?")
    turns = [("system", "Be brief."), ("user", "One?"), ("assistant", "Yes."), ("user", "Two?")]
    assert [(message["role"], message["content"]) for message in body["messages"]] == turns
    assert (body["top_p"], body["seed"], "temperature" in body) == (0.5, 7, False)
    expect(finished_reply(page)).to_contain_text("prompt tokens cached")

    with page.expect_request("**/completions") as again:
        page.get_by_role("button", name="Again").click()
    assert again.value.post_data_json == body
    finished_reply(page)
    page.get_by_role("button", name="New chat").click()
    assert len(send(page, "Three?")["messages"]) == 2


def test_a_reply_streams_until_it_is_stopped(page, server):
    # At this pace, 60,000 tokens take ten minutes on any machine.
    server.script({"reply": "and on\n\n" * 30_000, "pause": 10})
    send(page, "Go on")
    expect(page.locator(".figures")).to_contain_text("tokens/s")
    expect(page.locator(".reply .text p").first).to_have_text("and on")
    page.get_by_role("button", name="Stop").click()
    reply = finished_reply(page)
    expect(reply.locator(".figures")).to_contain_text("stopped")
    expect(reply.locator(".text p").first).to_have_text("and on")
    assert server.await_idle()["generated_tokens_total"] < 60_000


def test_a_refused_message_is_explained_and_not_lost(page):
    page.get_by_label("Message").fill("Hello")
    page.route("**/completions", lambda route: route.continue_(post_data={"messages": 5}))
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("messages")
    expect(page.get_by_label("Message")).to_have_value("Hello")
    expect(page.locator(".question")).to_have_count(0)


def test_a_key_is_asked_for_and_a_base_model_continues_text(browser, binary, hub_model, tmp_path):
    model = hub_model("distilbert/distilgpt2")
    with serve(binary, model, tmp_path, "--api-key", "sesame") as server, visit(browser, server) as page:
        for key in ("wrong", "sesame"):
            page.get_by_label("API key").fill(key)
            page.keyboard.press("Enter")
            expect(page.get_by_role("alert")).to_have_count(int(key == "wrong"))
        expect(page.get_by_role("heading", level=2)).to_contain_text("continues")
        page.get_by_role("button", name="Settings").click()
        page.get_by_label("Most tokens").fill("2")
        assert send(page, "Monday, Tuesday, Wednesday,")["prompt"] == "Monday, Tuesday, Wednesday,"
        assert finished_reply(page).locator(".token").first.text_content() == " Thursday"


def test_only_the_pages_own_files_are_served(server):
    assert "default-src 'none'" in server.request("/").getheader("Content-Security-Policy")
    for path in ("/page/", "/page/missing.js", "/page/../config.json"):
        assert server.request(path).status == 404
