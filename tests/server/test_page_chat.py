"""Daily use of the chat in the web page."""

import base64
import re

from gofer import Agent, Media, Message, Reply, Session
from gofer.errors import GoferError, Overloaded
from gofer.testing import ScriptedModel, call
from tests.server.browser import button, expect, poll, say

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
HAND_OVER = """([kind, name, type, bytes]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], name, { type }));
  const how = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
  const event = kind === "paste" ? new ClipboardEvent(kind, how) : new DragEvent(kind, how);
  document.querySelector("textarea").dispatchEvent(event);
}"""


async def test_files_are_attached_pasted_and_dropped_and_open_later(serve, browse):
    model = ScriptedModel("Seen.")
    page = await browse(
        await serve(Agent(model, name="a"), token="a-token-for-tests", max_body=9000)
    )
    files = [
        ("a.png", "image/png", PNG),
        ("b.txt", "text/plain", b"b"),
        ("c.png", "image/png", bytes(9000)),
    ]
    picked = [{"name": name, "mimeType": kind, "buffer": data} for name, kind, data in files]
    await page.locator("input[type=file]").set_input_files(picked)
    await expect(page.get_by_text("b.txt is not a PNG")).to_contain_text("c.png is too large")
    await page.evaluate(HAND_OVER, ["paste", "d.png", "image/png", list(PNG)])
    await page.evaluate(HAND_OVER, ["drop", "e.pdf", "application/pdf", list(b"%PDF-1.4")])
    await expect(page.locator(".attached > span")).to_have_count(3)
    await button(page, "Send").click()
    await expect(page.get_by_text("Seen.")).to_be_visible()
    await expect(page.locator(".attached > span")).to_have_count(0)
    assert model.requests[0].messages[0].parts == (
        Media("image/png", PNG, name="a.png"),
        Media("image/png", PNG, name="d.png"),
        Media("application/pdf", b"%PDF-1.4", name="e.pdf"),
    )
    await page.reload()
    await button(page, "a.png").click()
    await expect(page.get_by_role("dialog").locator("img")).to_be_visible()
    await page.keyboard.press("Escape")
    async with page.context.expect_page() as opened:
        await button(page, "e.pdf").click()
    await (tab := await opened.value).wait_for_url("blob:**", wait_until="commit")
    assert await tab.evaluate("document.contentType") == "application/pdf"
    await page.evaluate("Object.defineProperty(navigator, 'pdfViewerEnabled', { value: false })")
    async with page.expect_download() as download:
        await button(page, "e.pdf").click()
    assert (await (await download.value).path()).read_bytes() == b"%PDF-1.4"


async def test_what_is_typed_after_a_click_lands_in_the_field(serve, browse, echo, typist):
    page = await browse(await serve(echo, typist.agent))
    box = page.get_by_label("Message")
    await page.get_by_text("typist").click()
    await page.keyboard.type("in a/b")
    await expect(box).to_have_value("in a/b")
    await button(page, "Send").click()
    await page.keyboard.type("next in line", delay=15)
    await expect(page.locator(".title")).to_contain_text("typist")
    await expect(box).to_have_value("next in line")
    await button(page, "Stop").click()
    await page.keyboard.type(" in")
    await page.locator(".bubble").click()
    await page.keyboard.type("n")
    await expect(box).to_have_value("next in line inn")


async def test_a_message_sent_during_an_answer_is_queued_behind_it(serve, browse, typist):
    page = await browse(await serve(typist.agent))
    log = page.get_by_role("log")
    await say(page, "Q1")
    await typist.type("A1")
    await expect(log).to_have_text("Q1A1")
    await say(page, "Q2")
    await expect(log).to_have_text("Q1A1queuedQ2")
    await typist.type(None, "A2")
    await expect(log).to_have_text("Q1A1Q2A2")
    await typist.type(None)
    await page.reload()
    await expect(page.locator(".turns")).to_have_text("Q1A1Q2A2")


async def test_a_failure_a_refusal_and_silence_are_named_and_can_be_retried(serve, browse):
    refusal = Reply(Message.assistant(), "refusal")
    model = ScriptedModel(GoferError("It is down."), refusal, *[Reply.of("")] * 3, "At last.")
    model._may_answer_empty = False  # as a real model
    page = await browse(await serve(Agent(model, name="a")))
    await say(page, "Hi")
    for status, why in ("failed", "It is down."), ("refused", "filtered"), ("failed", "empty"):
        await expect(page.get_by_role("status")).to_have_text(status)
        await expect(page.locator(".ending").last).to_contain_text(why)
        await button(page, "Retry").click()
    await expect(page.get_by_role("status")).to_have_text("done")
    await expect(page.get_by_text("At last.")).to_be_visible()
    await expect(button(page, "Retry")).to_have_count(0)


async def test_arabic_and_hebrew_run_right_to_left_everywhere(serve, browse, echo):
    text = "Python هي لغة برمجة"
    answer = f"{text}\n\n- שלום world שלום\n- Hi\n\nThe word שלום means peace."
    model = ScriptedModel(call("echo", task=text), answer)
    page = await browse(await serve(Agent(model, name="a", tools=[echo])))
    await page.get_by_label("Message").fill(text)
    await expect(page.get_by_label("Message")).to_have_css("direction", "rtl")
    await page.keyboard.press("Enter")
    parts = ".prose li >> nth=0", ".prose > p >> nth=0", ".bubble", ".tool .hint", "h1 bdi"
    for part in *parts, ".session > .hint":
        await expect(page.locator(part)).to_have_css("direction", "rtl")
    await expect(page.locator(".prose li").last).to_have_css("text-align", "right")
    await expect(page.locator(".prose > p").last).to_have_css("direction", "ltr")


async def test_a_search_shows_a_snippet_and_a_long_chat_opens_at_the_match(serve, browse, echo):
    api = await serve(echo)
    session = await api.runner.session(agent="echo")
    for turn in range(120):
        await session.run("Where is the STRASSE key kept?" if turn == 30 else f"Turn {turn}")
    page = await browse(api)
    await page.get_by_label("Search sessions").fill("key strasse")
    await expect(page.locator(".snippet")).to_have_text("Where is the STRASSE key kept?")
    await page.locator(".session").click()
    await expect(page.locator(".prose p:not(.plain)")).to_have_count(120)
    await expect(page.locator(".bubble", has_text="STRASSE")).to_be_in_viewport()
    assert await page.evaluate("[...CSS.highlights.get('match')].join()") == "STRASSE,key"


async def test_the_browser_skips_most_of_a_long_chat(serve, browse, echo):
    api = await serve(echo)
    session = Session(echo, store=api.runner.store, meta={"runner": "gofer"})
    for turn in range(300):
        await session.run(f"Turn {turn}")
    page = await browse(api, session.id)
    await expect(page.get_by_text("You said: Turn 299")).to_be_in_viewport()
    drawn = "nodes => nodes.filter(n => n.checkVisibility({contentVisibilityAuto: true})).length"
    assert await page.locator(".said").count() == 300
    assert await page.locator(".said").evaluate_all(drawn) <= 100


async def test_an_old_link_signs_nobody_out_and_there_is_a_sign_out(serve, browse, echo):
    api = await serve(echo)
    page = await browse(api)
    await page.goto(f"{api.url}/#token=from-last-week")
    await expect(page.get_by_text("That link's token is no longer valid.")).to_be_visible()
    await page.reload()
    await page.get_by_label("Message").fill("Private")
    await button(page, "Sign out").click()
    await page.get_by_label("Token").fill("a-token-for-tests")
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("Message")).to_have_value("")


async def test_each_user_has_their_own_drafts(serve, browse, echo):
    users = ["ann"]
    page = await browse(await serve(echo, user=lambda request: users[-1]), token=None)
    await page.get_by_label("Message").fill("Ann's draft")
    for user, draft in ("bob", ""), ("ann", "Ann's draft"):
        users.append(user)
        await poll(page)
        await expect(page.locator("#account")).to_have_text(user)
        await expect(page.get_by_label("Message")).to_have_value(draft)


async def test_the_page_recovers_when_the_server_is_back(serve, browse, echo):
    api = await serve(echo)
    await api.begin("echo", "One")
    page = await browse(api)
    await page.locator(".session").wait_for()
    await page.route("**/api/**", lambda route: route.abort())
    await say(page, "Two")
    await expect(page.get_by_text("Not sent. The server cannot be reached.")).to_be_visible()
    await page.locator(".session").click()
    await expect(page.get_by_text("Trying again")).to_be_visible()
    await page.unroute("**/api/**")
    await expect(page.get_by_text("You said: One")).to_be_visible()
    await page.get_by_role("link", name="New chat").click()
    await expect(page.get_by_label("Message")).to_have_value("Two")


async def test_stop_keeps_the_text_so_far_and_the_model_knows_it(serve, browse, typist):
    api = await serve(typist.agent)
    page = await browse(api, path := await api.begin("typist"))
    await say(page, "Count")
    await typist.type("One, two")
    await button(page, "Stop").click()
    await expect(page.get_by_role("status")).to_have_text("cancelled")
    await page.reload()
    await expect(page.locator(".turns .reply")).to_have_text("One, twoStopped in mid-answer")
    session = await api.runner.session(path.rpartition("/")[2])
    assert any("One, two" in message.text for message in await session.messages())
    await button(page, "Retry").click()
    await typist.type("One, two, three", None)
    await expect(page.locator(".turns .reply")).to_have_text("One, two, three")


async def test_a_retry_of_the_model_shows_its_reason_and_wait_also_after_a_reload(serve, browse):
    model = ScriptedModel(Overloaded("It is overloaded.", status=529, retry_after=50))
    page = await browse(await serve(Agent(model, name="a")))
    await say(page, "Hi")
    notice = re.compile(r"overloaded.*\s+Trying again in \d+ s")
    await expect(page.get_by_role("log")).to_contain_text(notice)
    await page.reload()
    await expect(page.get_by_role("log")).to_contain_text(notice)
