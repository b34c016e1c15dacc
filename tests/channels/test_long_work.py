"""Workflows, timers, background calls and handoffs in a chat, and what a chat can choose."""

import asyncio
import contextlib
from typing import Literal

from gofer import Agent, Compactor, Context, Runner, configure, providers, tool, workflow
from gofer.channels import ChannelHost
from gofer.errors import Unreachable
from gofer.stores import MemoryStore
from gofer.testing import ScriptedModel, call
from tests.channels.test_host import Wire, echo, hosting, refund, settled
from tests.support.chats import until


@contextlib.asynccontextmanager
async def serving(*agents, store=None, **options):
    wire = Wire(agent=agents[0].name, **options)
    async with (
        Runner(agents, store, grace=0, sweep_seconds=0.05) as runner,
        ChannelHost(runner, [wire], sweep_seconds=0.02, grace=0),
    ):
        yield wire


async def test_a_workflow_gets_the_bare_message_and_asks_in_the_chat():
    @workflow
    async def order(item: str, context: Context) -> str:
        size = await context.ask("Which size?", output=Literal["S", "L"])
        return f"{item} {size} {await context.call(refund)}"

    async with serving(order) as wire:
        assert await wire.ask("shirt") == "Which size?\nAnswer with one of: S, L"
        assert "That failed" in await wire.ask("XL")
        assert "May I run `refund`?" in await wire.ask("L")
        assert await wire.ask("/approve") == "shirt L paid"


async def test_a_timers_answer_comes_to_the_chat_after_a_restart():
    @workflow
    async def tea(kind: str, context: Context) -> str:
        await context.sleep(1.5)
        return f"The {kind} is ready."

    store = MemoryStore()
    async with serving(tea, store=store) as first:
        await first.say("sencha")
        await until(lambda: store.sessions(status="waiting"))
    async with serving(tea, store=store) as second:
        await until(lambda: second.sent)
    assert first.sent + second.sent == ["The sencha is ready."]


async def test_status_says_until_when_a_timer_runs_and_stop_ends_it():
    @workflow
    async def nap(why: str, context: Context) -> None:
        await context.sleep(3600)

    async with serving(nap, store=(store := MemoryStore())) as wire:
        await wire.say("tired")
        await until(lambda: store.sessions(status="waiting"))
        assert (await wire.ask("/status")).startswith("Waiting until ")
        assert await wire.ask("/stop") == "Stopped."


async def test_a_background_calls_result_comes_back_while_the_chat_goes_on():
    go = asyncio.Event()

    @tool(background=True)
    async def dig() -> str:
        await go.wait()
        return "gold"

    async with hosting(call("dig"), "Digging.", echo, tools=[dig]) as (host, wire):
        assert await wire.ask("dig") == "Digging."
        assert await wire.ask("still there?") == "still there?"
        go.set()
        await settled(host)
    assert len(wire.sent) == 3 and wire.sent[2].endswith("gold")


async def test_a_handoff_holds_for_the_next_messages_and_a_restart():
    billing = Agent(ScriptedModel("Billing here.", repeat=True), name="billing")
    model = ScriptedModel(call("transfer_to_billing"), "Triage here.")
    triage, store = Agent(model, name="triage", handoffs=[billing]), MemoryStore()
    async with serving(triage, store=store) as wire:
        assert await wire.ask("my bill") == "Billing here."
        await until(lambda: store.sessions(status="done"))
    async with serving(triage, store=store) as wire:
        await wire.say("and the next?")
        await until(lambda: len(billing.model.requests) == 2 and wire.sent)
        await wire.say("/status")
        await until(lambda: "`billing`" in wire.sent[-1])
        await wire.ask("/new")
        assert await wire.ask("hello") == "Triage here."


async def test_each_message_carries_its_time_and_leaves_the_prefix_alone():
    configure(tools={"reminders": {"timezone": "Europe/Berlin"}})
    model = ScriptedModel("OK", repeat=True)
    async with serving(Agent(model, name="bot", instructions="Help.")) as wire:
        await wire.ask("one", sent=1893456000)
        await wire.ask("/timezone GMT+8")
        await wire.ask("two", sent=1893456060, thread="")
    first, second = model.requests
    assert first.messages[0].text == "[Tue 2030-01-01 01:00 CET, Europe/Berlin]\none"
    assert second.messages[-1].text == "[Tue 2030-01-01 08:01 UTC+08:00]\ntwo"
    assert (second.system, second.messages[0]) == (first.system, first.messages[0])


async def test_model_changes_who_answers_in_one_chat_until_it_is_changed_back():
    providers.register("other", lambda name: ScriptedModel(f"I am {name}."))
    agent, store = Agent(ScriptedModel("Own.", repeat=True), name="bot"), MemoryStore()
    async with serving(agent, store=store, users=["ann", "*"]) as wire:
        assert "may not change" in await wire.ask("/model other:big", user="bob")
        assert "Unknown provider" in await wire.ask("/model nobody:big")
        assert "The model is" in await wire.ask("/model other:big")
    async with serving(agent, store=store) as wire:
        await wire.say("who?")
        await until(lambda: "I am big." in wire.sent)
        await wire.ask("/model default")
        assert await wire.ask("who?") == "Own."


async def test_compact_replaces_the_conversation_by_a_summary():
    model = ScriptedModel("Words. " * 300, repeat=True)
    compactor = Compactor(model=ScriptedModel("They chatted.", repeat=True))
    async with serving(
        Agent(model, name="bot", compactor=compactor), store=(store := MemoryStore())
    ) as wire:
        assert "nothing to shorten" in await wire.ask("/compact")
        for number in range(6):
            await wire.ask(f"Message {number}")
        await until(lambda: store.sessions(status="done"))
        assert "shortened" in await wire.ask("/compact")
        await wire.ask("And now?")
    assert "They chatted." in str(model.requests[-1].messages)


async def test_a_failure_that_the_runner_retries_is_told_once_and_not_as_final():
    outage = Unreachable("No route.")
    outage.retryable = False  # as after a provider's own attempts
    model = ScriptedModel(outage, outage, "Back again.")
    async with serving(Agent(model, name="bot")) as wire:
        await wire.say("hi")
        await until(lambda: wire.sent[1:])
    assert wire.sent == ["I will try again by myself. For now: No route.", "Back again."]
