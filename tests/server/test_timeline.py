"""Timelines of forks and failures, as the API gives them."""

import asyncio

import pytest

from gofer import Agent, tool
from gofer.errors import GoferError
from gofer.testing import ScriptedModel, call


def rows(runs):
    """Every row, with those of steps and sub-agents."""
    for holder in runs:
        for step in holder["steps"]:
            yield step
            yield from rows([step])
            for child in step["subagents"]:
                yield from rows(child["runs"])


def priced(*steps):
    model = ScriptedModel(*steps)
    model.name = "anthropic:claude-sonnet-4-5"
    return model


async def test_a_fork_at_any_event_shows_only_what_had_happened(serve):
    @tool(effect="read")
    async def look(seconds: float) -> str:
        """Look."""
        await asyncio.sleep(seconds)
        return "Seen"

    scout = Agent(priced(call("look", seconds=0.03), "Later"), name="scout", tools=[look])
    calls = [call("scout", task="Go"), call("look", seconds=0.01), call("look", seconds=0.1)]
    api = await serve(Agent(priced(calls, "Done"), name="boss", tools=[scout, look]))
    path = await api.begin("boss", "Go")
    log = await api.get(f"{path}/log")
    for event in log[2:]:
        fork = await api.post(f"{path}/fork", at=event["seq"])
        [run] = (await api.get(f"/api/sessions/{fork['id']}/timeline"))["runs"]
        steps, cut = [*rows([run])], event["at"] + 1e-6
        assert all(step["start"] + step["duration"] <= cut for step in [run, *steps])
        assert run["cost"] == pytest.approx(sum(step["cost"] or 0 for step in steps))
        kept = log[: event["seq"]]
        billed = sum(each["usage"]["input_tokens"] for each in kept if "usage" in each)
        assert run["usage"].get("input_tokens", 0) == billed
        ended = sum(each["type"] == "tool_ended" for each in kept)
        assert [step["outcome"] for step in run["steps"]].count("completed") == ended


async def test_a_fork_of_a_waiting_session_waits_from_its_own_start(serve, cashier):
    api = await serve(cashier)
    fork = await api.post(f"{await api.begin('cashier', 'Refund')}/fork")
    path = f"/api/sessions/{fork['id']}"
    await api.post(f"{path}/answers", id=fork["pending"][0]["id"], action="approve", wait=True)
    before, after = (await api.get(f"{path}/timeline"))["runs"]
    assert [step["outcome"] for step in before["steps"]] == ["tool_calls", "cut"]
    assert [step["outcome"] for step in after["steps"]] == ["approved", "completed", "end"]
    assert after["start"] == fork["created"]


async def test_a_failed_model_call_has_a_row(serve):
    api = await serve(Agent(priced(GoferError("It is down.")), name="a"))
    [run] = (await api.get(f"{await api.begin('a', 'Hi')}/timeline"))["runs"]
    [step] = run["steps"]
    assert (step["kind"], step["outcome"], step["output"]) == ("model", "failed", "It is down.")
