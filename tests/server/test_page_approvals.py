"""An approval in the web page means exactly what was shown."""

import asyncio
import shlex
from dataclasses import dataclass
from typing import Literal

from gofer import Agent, Context, Session, ToolResult, tool, workflow
from gofer.testing import ScriptedModel, call
from tests.server.browser import button, double_click, expect, poll, say
from tests.support.command import gofer
from tests.support.vendors import vendors  # noqa: F401


async def answers(api, path):
    return [event for event in await api.get(f"{path}/log") if event["type"] == "call_answered"]


async def test_a_double_click_approves_one_call(serve, browse, cashier, paid):
    @tool(approval=True, effect="read")
    async def look(n: int) -> str:
        """Look."""
        return "Seen"

    calls = ["A line.\n\n" * 80, call("look", n=1), call("look", n=2)]
    api = await serve(cashier, Agent(ScriptedModel(calls, "Done"), name="a", tools=[look]))
    for _ in range(3):
        await api.begin("cashier", "Refund")
    page = await browse(api, "#/inbox")
    for left, pause in (2, 150), (1, 400):
        await double_click(page, button(page, "Approve").first, pause)
        await expect(page.locator(".card")).to_have_count(left)
        await expect(button(page, "Approve").first).to_be_enabled()
        assert len(await api.get("/api/pending")) == left
    path = await api.begin("a", "Look")
    page = await browse(api, path)
    await expect(page.locator(".prose p")).to_have_count(80)
    await double_click(page, button(page, "Approve").last, 300)
    await expect(page.locator(".card")).to_have_count(1)
    await expect(button(page, "Approve")).to_be_enabled()
    assert len(await answers(api, path)) == 1


async def test_arguments_are_edited_and_typed_text_is_never_dropped(serve, browse):
    paid = []

    @tool(approval=True)
    async def refund(order: int, cents: int) -> str:
        """Pay back."""
        paid.append((order, cents))
        return "Paid"

    order = 2**62 + 1  # JavaScript's numbers would round it
    model = ScriptedModel(call("refund", order=order, cents=900), "Done")
    api = await serve(Agent(model, name="a", tools=[refund]))
    page = await browse(api, path := await api.begin("a", "Refund"))
    await expect(page.locator(".card dd").first).to_have_text(str(order))
    await page.get_by_label("Reason").press("Enter")
    await page.get_by_label("Reason").fill("Only 500")
    await button(page, "Approve").click()
    await expect(page.locator(".card")).to_contain_text("goes only with Reject")
    await button(page, "Edit").click()
    for text, problem in ("five", "cents must be JSON"), ('"five"', "Bad arguments for refund"):
        await page.get_by_label("cents").fill(text)
        await button(page, "Approve as edited").click()
        await expect(page.locator(".card")).to_contain_text(problem)
    assert await answers(api, path) == []
    await page.get_by_label("cents").fill("500")
    await button(page, "Approve as edited").click()
    await expect(page.get_by_role("status")).to_have_text("done")
    await expect(page.get_by_text("as edited")).to_contain_text("Approved refund")
    assert paid == [(order, 500)]


async def test_a_diff_says_when_its_file_has_changed(serve, browse, tmp_path):
    (file := tmp_path / "a.txt").write_text("old\n")
    model = ScriptedModel(call("write", path="a.txt", content="new\n"), "Done")
    api = await serve(Agent(model, name="a", tools=["write"], approval=True))
    page = await browse(api, await api.begin("a", "Write"))
    warning = page.get_by_text("The file has changed")
    await expect(page.locator(".removed")).to_have_text("-old")
    await expect(warning).to_be_hidden()
    file.write_text("someone else's work\n")
    await poll(page)
    await expect(warning).to_be_visible()
    file.unlink()
    await page.goto(f"{api.url}/#/inbox")
    await page.reload()
    await expect(warning).to_be_visible()


async def test_other_questions_stay_with_their_text_while_one_runs(serve, browse):
    @tool(approval=True, effect="read")
    async def slow() -> str:
        """Take long."""
        await asyncio.Event().wait()

    @tool(effect="read")
    async def ask(topic: str) -> ToolResult:
        """Ask."""
        return ToolResult.needs_input(f"Which {topic}?")

    model = ScriptedModel([call("slow"), call("ask", topic="size"), call("ask", topic="colour")])
    api = await serve(Agent(model, name="a", tools=[slow, ask]))
    await api.begin("a", "Go")
    page = await browse(api, "#/inbox")
    await page.get_by_label("Your answer").last.fill("Teal")
    await button(page, "Approve").click()
    await expect(page.locator(".card")).to_have_count(2)
    await expect(page.get_by_label("Your answer").last).to_have_value("Teal")


async def test_the_command_on_a_gofer_runs_card_finds_it(serve, browse, echo, vendors, tmp_path):  # noqa: F811
    vendors.script(call("write", path="a.txt", content="new\n"))
    store = "sqlite:///my sessions.db"
    flags = "--model", "claude-sonnet-4-5", "--mode", "ask_before_changes", "--store", store
    ran = await asyncio.to_thread(gofer, "run", "the-developer", "Write", *flags)
    assert ran.returncode == 3, ran.stderr
    page = await browse(await serve(echo, store=store), "#/inbox")
    _, *arguments = shlex.split(await page.locator(".command code").inner_text())
    await expect(button(page, "Approve")).to_have_count(0)
    (elsewhere := tmp_path / "elsewhere").mkdir()
    resumed = await asyncio.to_thread(gofer, *arguments, cwd=elsewhere)
    assert resumed.returncode == 3, resumed.stderr  # it would ask, at a terminal
    assert "gofer approve" in resumed.stderr


async def test_the_inbox_tells_of_a_long_list_an_outage_and_a_sign_out(serve, browse, cashier):
    signed_in = ["ann"]
    api = await serve(cashier, user=lambda request: next(iter(signed_in), None))
    for _ in range(103):
        await Session(cashier, store=api.runner.store, user="ann", meta={"runner": "gofer"}).run(
            "Go"
        )
    page = await browse(api, "#/inbox", token=None)
    await expect(page.get_by_text("More sessions wait than the 100 shown")).to_be_visible()
    await page.locator(".inbox").get_by_text("Show more").click()
    await expect(page.locator(".card")).to_have_count(103)
    await page.route("**/api/**", lambda route: route.abort())
    await poll(page)
    await expect(page.get_by_text("The server cannot be reached. The inbox")).to_be_visible()
    await expect(page.locator(".cards[inert]")).to_have_count(1)
    await page.unroute("**/api/**")
    await poll(page)
    await expect(page.get_by_text("The server cannot be reached")).to_be_hidden()
    signed_in.clear()
    await poll(page)
    await expect(page.get_by_text("Your sign-in has ended")).to_be_visible()
    await expect(page.locator(".card")).to_have_count(0)


async def test_the_inbox_says_when_it_has_not_searched_far_enough(
    serve, browse, cashier, monkeypatch
):
    monkeypatch.setattr("gofer.server._inbox._PAGE", 1)
    monkeypatch.setattr("gofer.server._inbox.MAX_REFUSALS", 1)
    api = await serve(
        cashier, user=lambda request: "ann", authorize=lambda _, __, info: info.user == "cleo"
    )
    for user in "cleo", *["bob"] * 12, "cleo", "bob", "bob":
        session = Session(cashier, store=api.runner.store, user=user, meta={"runner": "gofer"})
        await session.run("Go")
    page = await browse(api, "#/inbox", token=None)
    await expect(page.get_by_text("Older sessions have not been searched")).to_be_visible()
    await expect(page.locator(".card")).to_have_count(1)
    await page.locator(".inbox").get_by_text("Show more").click()
    await expect(page.locator(".card")).to_have_count(2)
    await expect(page.locator(".inbox").get_by_text("Show more")).to_be_hidden()


async def test_a_customer_sees_the_card_and_staff_get_the_buttons(serve, browse, cashier, paid):
    api = await serve(
        cashier,
        user=lambda request: request.headers.get("x-user"),
        authorize=lambda user, action, info: (
            action == "read" or (action == "answer") == (user == "ann")
        ),
    )
    path = await api.with_headers(**{"x-user": "cleo"}).begin("cashier", "Refund")
    cleo = await browse(api, path, token=None, extra_http_headers={"x-user": "cleo"})
    await expect(cleo.locator(".card")).to_contain_text("Someone else must answer this.")
    await expect(cleo.locator(".card h2")).to_have_text("refund needs approval")
    ann = await browse(api, "#/inbox", token=None, extra_http_headers={"x-user": "ann"})
    await expect(ann.locator(".from")).to_contain_text("cleo")
    await button(ann, "Approve").click()
    await expect(cleo.get_by_text("by ann")).to_have_text('Approved refund {"order":7} by ann')
    await expect(cleo.get_by_text("Result: Paid 7.")).to_be_visible()


async def test_always_says_what_it_grants_and_a_grant_is_revoked(serve, browse, tmp_path):
    writes = [call("write", path=f"docs/{name}.md", content="x") for name in "abc"]
    model = ScriptedModel(writes[0], writes[1], "Written.", writes[2])
    api = await serve(Agent(model, name="a", tools=["write"], approval=True))
    page = await browse(api, path := await api.begin("a", "Write"))
    await double_click(page, button(page, "Always"), 200)
    await expect(page.locator(".grant code").first).to_have_text("write(docs/a.md)")
    assert await answers(api, path) == []
    await page.locator(".grant", has_text="write(docs/*)").click()
    await expect(page.get_by_text("Written.")).to_be_visible()
    await expect(page.locator(".grants")).to_contain_text("docs/")
    assert (await api.post(f"{path}/fork"))["grants"] == []
    await button(page, "Revoke").click()
    await expect(page.locator(".grants p")).to_have_count(0)
    await say(page, "Again")
    await expect(page.locator(".card")).to_contain_text("docs/c.md")
    assert sorted(file.name for file in (tmp_path / "docs").iterdir()) == ["a.md", "b.md"]


async def test_a_plan_is_rendered_and_a_card_names_its_sub_agent(serve, browse):
    planner = ScriptedModel(call("propose_plan", plan="1. **Look**\n2. Write"))
    rules = {"always_ask": ["write"]}
    scribe = Agent(name="scribe", tools=["write"], approval=rules)
    boss = ScriptedModel(call("scribe", task="Go"), call("write", path="a", content="x"))
    api = await serve(
        Agent(planner, name="p", approval="plan"), Agent(boss, name="b", tools=[scribe])
    )
    await api.begin("p", "Plan")
    await api.begin("b", "Delegate")
    page = await browse(api, "#/inbox")
    asked, plan = page.locator(".card").first, page.locator(".card").last
    await expect(asked.locator("h2")).to_contain_text("sub-agent scribe")
    await expect(button(asked, "Always")).to_have_count(0)  # the rule would ask all the same
    await expect(plan.locator("li strong")).to_have_text("Look")
    await button(plan, "Always").click()
    await expect(plan.locator(".grant").last).to_contain_text("every call that changes things")


async def test_an_edited_write_stores_the_edited_text(serve, browse, tmp_path):
    (file := tmp_path / "a.txt").write_text("old\n")
    model = ScriptedModel(call("write", path="a.txt", content="new\n"), "Done")
    api = await serve(Agent(model, name="a", tools=["write"], approval=True))
    page = await browse(api, await api.begin("a", "Write"))
    await button(page, "Edit").click()
    await expect(page.locator(".preview")).to_have_count(0)  # it would no longer be true
    await page.get_by_label("content").fill("mine\n")
    await button(page, "Approve as edited").click()
    await expect(page.get_by_role("status")).to_have_text("done")
    assert file.read_text() == "mine\n"


async def test_a_card_of_a_fork_leads_to_its_original(serve, browse, cashier):
    api = await serve(cashier)
    await api.post(f"{(path := await api.begin('cashier', 'Refund'))}/fork")
    page = await browse(api, "#/inbox")
    await expect(page.locator(".card")).to_have_count(2)
    await expect(page.locator(".card").first).to_contain_text("This session is a fork")
    await page.get_by_role("link", name="Its original").click()
    assert page.url.endswith(path.removeprefix("/api/sessions"))


async def test_a_redirect_to_the_apps_login_page_is_an_ended_sign_in(listen, browse, cashier):
    from starlette.responses import RedirectResponse

    from gofer.server import create_app

    signed_in = ["ann"]

    def require_login(app):
        return lambda *call: (app if signed_in else RedirectResponse("/login"))(*call)

    app = create_app([cashier], user=lambda request: "ann")
    app.add_middleware(require_login)
    async with app.router.lifespan_context(app):
        await (api := await listen(app)).begin("cashier", "Refund")
        page = await browse(api, "#/inbox", token=None)
        await expect(page.locator(".card")).to_have_count(1)
        signed_in.clear()
        await poll(page)
        await expect(page.locator(".empty")).to_contain_text("has ended.Reload the page to sign in")
        await expect(page.locator(".card")).to_have_count(0)


@dataclass
class Parcel:
    street: str
    floor: int
    size: Literal["small", "large"]
    note: str | None = None


async def test_a_typed_question_is_a_form(serve, browse):
    given = []

    @workflow
    async def order(item: str, context: Context) -> None:
        """Take an order."""
        wrapped = await context.ask("Gift wrap?", output=bool)
        given.append((wrapped, await context.ask("Where to?", output=Parcel)))

    api = await serve(order)
    page = await browse(api, await api.begin("order", "Pears"))
    await page.get_by_label("Your answer").select_option("No")
    await button(page, "Answer").click()
    await expect(page.get_by_text("Answered")).to_have_text("Answered order Gift wrap? → false")
    await page.get_by_label("street").fill("12")
    await page.get_by_label("size").select_option("large")
    await page.get_by_label("floor").fill("two")
    await page.keyboard.press("Enter")
    await expect(page.locator(".card [role=alert]")).to_contain_text("floor")
    await page.get_by_label("floor").fill("2")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("status")).to_have_text("done")
    assert given == [(False, Parcel("12", 2, "large"))]
    await page.get_by_role("link", name="Timeline").click()
    hints = ["answered: Gift wrap?", "answered: Where to?"]
    await expect(page.locator(".wait-step .hint")).to_have_text(hints)
