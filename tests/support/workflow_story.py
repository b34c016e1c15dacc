"""The story as a workflow: steps side by side, an agent, a model's program, and every wait."""

import asyncio
import contextlib
from collections import Counter
from functools import cached_property

from gofer import Agent, Context, Session, workflow
from gofer import events as ev
from gofer.errors import StepFailed
from gofer.testing import ScriptedModel, call
from tests.support.story import CHANGES, Story, check_history, check_pairs

PROGRAM = """
import asyncio

async def quietly(change):
    try:
        await change
    except RuntimeError:  # a crash has cut it
        pass

await asyncio.gather(quietly(pay(label="{0}.a")), quietly(refund(label="{0}.b")))
"""


class WorkflowStory(Story):
    def __init__(self, seed, ledger, *, tasks=1):
        super().__init__(seed, ledger, tasks=tasks)

    @cached_property
    def agent(self):
        look, pay = self._tool("look", effect="read"), self._tool("pay")
        refund = self._tool("refund", approval=True)

        def write_code(request):
            last = request.messages[-1]
            return "ok" if last.role == "tool" else call("code", source=PROGRAM.format(last.text))

        coder = Agent(ScriptedModel(write_code, repeat=True), tools=["code", pay, refund])

        @workflow
        async def branch(label: str, change: str, context: Context) -> None:
            for step in (look, {"pay": pay, "refund": refund}[change]):
                with contextlib.suppress(StepFailed):
                    await context.call(step, f"{label}.{step.name}")

        @workflow
        async def order(task: str, context: Context) -> str:
            await asyncio.gather(
                context.call(branch, f"{task}.0", "pay"),
                context.call(branch, f"{task}.1", "refund"),
                context.call(coder, task),
            )
            await context.sleep(0.01)
            return f"{await context.wait('task')} is {await context.ask('And?')}"

        return Agent(workflow=order)

    async def _settle(self, session):
        while (result := await session.resume()).status == "waiting":
            if result.signals:
                task = [e.text for e in await session.events() if isinstance(e, ev.UserMessage)][-1]
                await session.signal("task", task, key=task)
            elif not result.pending:
                await asyncio.sleep(0.005)
            elif (question := result.pending[-1]).kind == "input":
                await session.answer(question.id, "done")
            else:
                await session.approve(question.id)
        return result

    async def check(self, store, id="story"):
        """Returns how many steps ended as unknown."""
        session = await Session.load(id, store)
        logs = [await session.events()]
        answers = [e.text for e in logs[0] if isinstance(e, ev.RunEnded) and e.status == "done"]
        assert answers == [f"{task} is done" for task in self.tasks]
        check_history(await session.messages())
        logs += [await store.read(info.id) for info in await store.sessions(parent=id)]
        ran = Counter(label for name, label, _ in self.ledger.lines() if name in CHANGES)
        outcomes = Counter()
        for log in logs:
            check_pairs(log)
            starts = {e.call_id: e.arguments for e in log if isinstance(e, ev.ToolStarted)}
            for end in (e for e in log if isinstance(e, ev.ToolEnded) and e.name in CHANGES):
                times = ran.pop(starts[end.call_id]["label"], 0)
                assert (end.outcome, times) in {("completed", 1), ("unknown", 0), ("unknown", 1)}
                outcomes[end.outcome] += 1
        assert not ran and outcomes.total() == 4 * len(self.tasks)
        return outcomes["unknown"]


def story_for(seed, ledger, tasks):
    """Every third story is a workflow."""
    return (WorkflowStory if seed % 3 == 2 else Story)(seed, ledger, tasks=tasks)
