"""The web page, in Chromium."""

import asyncio

from gofer import Agent, Session, ToolResult, tool
from gofer.testing import ScriptedModel, call
from tests.server.browser import DOUBLE_CLICK_MS, button, expect

PHONE = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}


async def test_a_chat_streams_and_a_reload_in_mid_answer_loses_nothing(serve, browse, typist, echo):
    page = await browse(await serve(echo, typist.agent))
    assert "token" not in page.url
    await page.get_by_text("typist").click()
    await page.get_by_label("Message").fill("Tell me")
    await page.keyboard.press("Enter")
    await typist.type("It is **bo", "ld** and")
    await expect(page.locator(".live strong")).to_have_text("bold")
    await page.get_by_label("Message").fill("A draft")
    await page.reload()
    await expect(page.locator(".live")).to_have_text("It is bold and")
    await expect(page.get_by_label("Message")).to_have_value("A draft")
    await typist.type(" whole.", None)
    await expect(page.get_by_role("status")).to_have_text("done")
    await expect(page.get_by_role("log")).to_have_text("Tell meIt is bold and whole.")
    await button(page, "Send").click()
    await typist.type("Never mind")
    await button(page, "Stop").click()
    await expect(page.get_by_role("status")).to_have_text("cancelled")


async def test_under_a_prefix_it_signs_in_by_hand_and_survives_a_lost_stream(listen, browse, echo):
    from starlette.applications import Starlette
    from starlette.routing import Mount

    from gofer import Runner
    from gofer.server import create_app

    inner = create_app(Runner([echo]), token="a-token-for-tests")
    api = await listen(Starlette(routes=[Mount("/agents", inner)]), inner, "/agents")
    path = await api.begin("echo", "One")
    page = await browse(api, path)
    await page.evaluate("localStorage.clear()")
    await page.reload()
    for token, shown in ("wrong", "The token is wrong."), ("a-token-for-tests", "You said: One"):
        await page.get_by_label("Token").fill(token)
        await page.keyboard.press("Enter")
        await expect(page.get_by_text(shown)).to_be_visible()
    await page.route("**/events?*", lambda route: route.abort())
    await page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    await expect(page.get_by_role("status")).to_have_text("reconnecting")
    await api.post(f"{path}/messages", text="Two", wait=True)
    await page.unroute("**/events?*")
    await expect(page.get_by_role("log")).to_have_text("OneYou said: OneTwoYou said: Two")


async def test_from_the_keyboard_a_diff_is_approved_and_sessions_are_searched(
    serve, browse, echo, tmp_path
):
    (tmp_path / "a.txt").write_text("old\n")
    model = ScriptedModel(call("write", path="a.txt", content="new\u202e\n"), "Written.")
    api = await serve(Agent(model, name="w", tools=["write"], approval="ask_before_changes"), echo)
    await api.begin("w", "Change it")
    await api.begin("echo", "Pears")
    page = await browse(api)
    await expect(page.locator("#count")).to_have_text("1")
    await page.keyboard.press("Escape")
    await page.keyboard.press("i")
    await expect(page.locator(".removed")).to_have_text("-old")
    await expect(page.locator(".added")).to_have_text("+new\\u{202e}")
    await expect(button(page, "Approve")).to_be_enabled()
    for _ in range(20):
        if await page.evaluate("document.activeElement.textContent") != "Approve":
            await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    await expect(page.locator(".session[data-state=done]")).to_have_count(2)
    assert (tmp_path / "a.txt").read_text() == "new\u202e\n"
    await page.keyboard.press("Escape")
    await page.keyboard.press("/")
    await page.keyboard.type("written")
    await expect(page.locator(".session")).to_have_count(1)
    await page.keyboard.press("ArrowDown")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("log")).to_contain_text("Written.")


async def test_on_a_dark_phone_a_question_is_answered_and_nothing_overflows(serve, browse):
    async def ask(topic: str) -> ToolResult:
        return ToolResult.needs_input("Which colour?")

    wide = "w" * 300
    model = ScriptedModel(call("ask", topic=wide), f"{wide}\n```\n{wide}\n```\n|{wide}|\n|-|")
    api = await serve(Agent(model, name="a", tools=[ask]))
    await api.begin("a", wide)
    page = await browse(api, color_scheme="dark", **PHONE)
    assert (
        await page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(21, 24, 25)"
    )
    await button(page, "Sessions").tap()
    await page.locator(".session").tap()
    await page.get_by_label("Your answer").fill("Teal")
    await button(page, "Answer").tap()
    await expect(page.get_by_text("Answered ask Which colour? → Teal")).to_be_visible()
    overflow = "[...document.querySelectorAll('html, .scroll')].map(node => node.scrollWidth)"
    await page.locator("table").wait_for()
    assert await page.evaluate(overflow) == [360, 360]
    await page.get_by_role("link", name="Timeline").tap()
    await page.locator(".run").wait_for()
    assert await page.evaluate(overflow) == [360, 360]


async def test_the_timeline_nests_a_sub_agent_and_any_point_forks(serve, browse, echo):
    model = ScriptedModel(call("echo", task="Hi"), "First", "Second")
    model.name = "anthropic:claude-sonnet-4-5"
    api = await serve(Agent(model, name="boss", tools=[echo]))
    path = await api.begin("boss", "Delegate")
    page = await browse(api, f"{path}/timeline")
    await expect(page.locator(".totals")).to_contain_text("30 in · 15 out")
    await expect(page.locator(".nested .model-step")).to_contain_text("You said: Hi")
    await expect(page.locator(".cost").first).to_have_text("$0.000105")
    await button(page, "Fork from here").nth(1).click()
    await expect(page.get_by_text("A fork. Open the original")).to_be_visible()
    await page.get_by_label("Message").fill("Again")
    await page.keyboard.press("Enter")
    await expect(page.locator(".turns .prose")).to_have_text("Second")
    await page.wait_for_timeout(DOUBLE_CLICK_MS)
    await button(page, "Edit in a fork").first.click()
    await expect(page.get_by_label("Message")).to_have_value("Delegate")
    await expect(page.locator(".bubble")).to_have_count(0)
    page.on("dialog", lambda dialog: asyncio.ensure_future(dialog.accept()))
    await button(page, "Delete session").click()
    await expect(page.locator(".session")).to_have_count(2)


async def test_text_from_models_tools_and_users_stays_text(serve, browse):
    @tool(effect="read")
    def show(text: str) -> str:
        """Show."""
        return text

    markup = '<img src="/seen.png"><script>document.title = "ran"</script>'
    answer = f"{markup}\n\n![a chart](http://127.0.0.1/seen.png) [press](javascript:void(0))"
    agent = Agent(ScriptedModel(call("show", text=markup), answer), name="a", tools=[show])
    api = await serve(agent)
    session = Session(agent, store=api.runner.store)
    await session.run(markup)
    page = await browse(api, session.id)
    await page.locator(".tool summary").click()
    for part in ".bubble", ".tool .output", ".turns .prose p >> nth=0":
        await expect(page.locator(part)).to_have_text(markup)
    await expect(page.locator("main img, main script")).to_have_count(0)
    await expect(page.locator(".prose a")).to_have_text(["Image: a chart"])
    await expect(page.get_by_text("Here it can only be read")).to_be_visible()
    async with api.request("GET", "/") as response:
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]
