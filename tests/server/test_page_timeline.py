"""The timeline, forks and usage in the web page, and what workflows add to it."""

import asyncio
import re
from decimal import Decimal

from gofer import Agent, Context, Message, Reply, Usage, tool, workflow
from gofer.errors import GoferError
from gofer.messages import Citation, Text
from gofer.testing import ScriptedModel, call, skip_time
from tests.server.browser import button, double_click, expect, say


async def test_rows_add_up_and_usage_shows_the_same_total(serve, browse):
    def reply(part):
        return Reply.of(part, usage=Usage(12_345, 67))

    model = ScriptedModel(*map(reply, [call("scout", task="Go"), "Found", "Done"]))
    model.name = "anthropic:claude-sonnet-4-5"
    api = await serve(Agent(model, name="boss", tools=[Agent(model, name="scout")]))
    page = await browse(api, f"{await api.begin('boss', 'Go')}/timeline")
    await expect(page.locator(".totals")).to_contain_text("37,035 in · 201 out")
    costs = [Decimal(text[1:]) for text in await page.locator(".cost").all_inner_texts() if text]
    await expect(page.locator(".totals span").last).to_have_text(f"${sum(costs)}")
    show = "async (times) => times.map((await import('./page/dom.js')).seconds)"
    assert await page.evaluate(show, [61, 88, 259_201]) == ["1 min 1 s", "1 min 28 s", "3 d 1 s"]
    await page.get_by_role("link", name="Usage").click()
    await expect(page.locator(".usage tbody tr")).to_have_text(
        [f"boss37,035201${sum(costs)}", re.compile(r"\d{4}-\d\d-\d\dboss37,035")]
    )


async def test_a_double_click_makes_one_fork_which_can_be_told_apart(serve, browse, echo):
    api = await serve(echo)
    page = await browse(api, await api.begin("echo", "Hi"))
    await double_click(page, button(page, "Fork from here"), 200)
    await expect(page.get_by_text("A fork. Open the original")).to_be_visible()
    fork, _ = await api.get("/api/sessions")
    await expect(page.locator(".session").first).to_contain_text(f"fork · {fork['id'][-4:]}")


async def test_a_fork_among_parallel_calls_shows_nothing_that_came_later(serve, browse):
    scouting, finish = asyncio.Event(), asyncio.Event()

    @tool(effect="read")
    async def look() -> str:
        """Look."""
        scouting.set()
        await finish.wait()
        return "Seen"

    def priced(*steps):
        model = ScriptedModel(*(Reply.of(*step, usage=Usage(1000, 10)) for step in steps))
        model.name = "anthropic:claude-sonnet-4-5"
        return model

    scout = Agent(priced([call("look")], ["Later"]), name="scout", tools=[look])

    @tool(effect="read")
    async def glance() -> str:
        """End once the sub-agent is at work."""
        await scouting.wait()
        return "Glanced"

    calls = [call("scout", task="Go"), call("glance")]
    api = await serve(Agent(priced(calls, ["Done"]), name="boss", tools=[scout, glance]))
    path = await api.begin("boss")
    async with api.follow(path) as read_until:
        await api.post(f"{path}/messages", text="Go")
        await read_until("tool_ended")
        finish.set()
        await read_until("run_ended")
    page = await browse(api, f"{path}/timeline")
    await expect(page.locator(".totals")).to_contain_text("4,000 in")
    row = page.locator(".step", has=page.locator(".tool-step", has_text="glance"))
    await button(row, "Fork from here").click()
    await expect(page.locator(".state").first).to_have_text("cut")
    await page.get_by_role("link", name="Timeline").click()
    await expect(page.locator(".run h2 .chip")).to_have_text("cut")
    await expect(page.locator(".tool-step .what")).to_have_text(
        ["toolscoutcut", "toollookcut", "toolglance"]
    )
    await expect(page.locator(".model-step")).to_have_count(2)
    await expect(page.locator(".totals")).to_contain_text("2,000 in · 20 out$0.0063")


async def test_a_failed_model_call_has_a_row_with_its_reason(serve, browse):
    api = await serve(Agent(ScriptedModel(GoferError("It is down.")), name="a"))
    page = await browse(api, f"{await api.begin('a', 'Hi')}/timeline")
    row = page.locator(".model-step[data-state=failed]")
    await expect(row.locator(".hint")).to_have_text("failed: It is down.")
    await row.locator("summary").click()
    await expect(row.locator(".output")).to_have_text("It is down.")


async def test_a_workflow_shows_its_steps_timer_and_signal(serve, browse, echo, stack):
    @workflow
    async def order(item: str, context: Context) -> str:
        """Take an order."""
        await context.call(echo, item)
        await context.sleep(3 * 86_400)
        return await context.wait("signed")

    api = await serve(order)
    page = await browse(api, path := await api.begin("order", "Pears"))
    await expect(page.locator(".steps .state").last).to_contain_text("sleeps until")
    stack.enter_context(skip_time(3 * 86_400))
    await api.post(f"{path}/resume", wait=True)
    await expect(page.locator(".steps .state").last).to_have_text("waits for signed")
    await api.post(f"{path}/signals", name="signed", value="By Ann")
    await expect(page.locator(".turns .prose")).to_have_text("By Ann")
    await page.get_by_role("link", name="Timeline").click()
    kinds = ["tool", "step", "model", "timer", "signal", "signal"]
    await expect(page.locator(".kind")).to_have_text(kinds)
    await expect(page.locator(".timer-step .time")).to_contain_text("3 d")


async def test_a_handoff_a_background_call_and_sources_are_shown(serve, browse):
    @tool(background=True, approval=True)
    async def refund() -> str:
        """Pay back."""
        return "Paid"

    sources = Citation("https://a.example/terms", "Terms"), Citation("javascript:void(0)", "Bad")
    cited = Reply(Message("assistant", (Text("It is under way."),), citations=sources))
    model = ScriptedModel(call("transfer_to_billing"), call("refund"), cited, "Hello.")
    billing = Agent(model, name="billing", tools=[refund])
    page = await browse(await serve(Agent(model, name="triage", handoffs=[billing])))
    await say(page, "Refund")
    await expect(page.get_by_text("Handed over to billing")).to_be_visible()
    await expect(page.locator(".title .hint")).to_have_text("billing")
    await expect(page.locator(".state").last).to_have_text("waiting in the background")
    await expect(page.locator(".sources li")).to_have_text(["Terms", "Bad"])
    await expect(page.locator(".sources a")).to_have_text(["Terms"])
    await expect(page.get_by_role("status")).to_have_text("waiting")
    await say(page, "Hi")
    await expect(page.get_by_text("Hello.")).to_be_visible()
    await expect(button(page, "Approve")).to_be_visible()
    await page.get_by_role("link", name="Timeline").click()
    await expect(page.locator(".handoff-step")).to_contain_text("billing")
    await expect(page.locator(".wait-step")).to_contain_text("in the background")
