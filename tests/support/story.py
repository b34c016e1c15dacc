"""A seeded conversation that can be taken up at any point, and what must be true at its end.

It has three messages, parallel calls of every effect, approvals, questions and sub-agents. Every
call has a label, which its tool writes to a ledger.
"""

import asyncio
import os
import random
from collections import Counter
from functools import cached_property

from gofer import Agent, Context, Model, Reply, Session, ToolResult, Usage, tool
from gofer import events as ev
from gofer.messages import ToolCall, ToolOutput

CHANGES = ("pay", "refund", "wire")


class Ledger:
    """Side effects, in a file that outlives the process."""

    def __init__(self, path):
        self.path = path
        self.path.touch()

    def add(self, *words):
        file = os.open(self.path, os.O_WRONLY | os.O_APPEND)
        os.write(file, f"{' '.join(words)}\n".encode())
        os.close(file)

    def lines(self):
        return [tuple(line.split()) for line in self.path.read_text().splitlines()]


def check_history(messages):
    """As vendors do: every call has its result in the next message, and nothing else has one."""
    asked = []
    for message in messages:
        answered = [part.call_id for part in message.parts if isinstance(part, ToolOutput)]
        assert answered == asked, f"{asked} were answered with {answered}"
        asked = [call.id for call in message.tool_calls]
    assert not asked


def check_pairs(events):
    starts = Counter(e.call_id for e in events if isinstance(e, ev.ToolStarted))
    ends = Counter(e.call_id for e in events if isinstance(e, ev.ToolEnded))
    replies = [e.message for e in events if isinstance(e, ev.ModelReplied)]
    asked = Counter(call.id for reply in replies for call in reply.tool_calls)
    steps = Counter(e.call_id for e in events if isinstance(e, ev.ToolStarted) and e.parent)
    assert starts == ends == asked + steps
    assert set(starts.values()) <= {1}
    assert [event.seq for event in events] == list(range(1, len(events) + 1))


class Teller(Model):
    """Keeps no state: the history alone says where the story is."""

    def __init__(self, story):
        self.story = story

    async def complete(self, request):
        check_history(request.messages)
        await self.story.pause()
        last = max(n for n, message in enumerate(request.messages) if message.role == "user")
        task = request.messages[last].text
        turn = sum(message.role == "assistant" for message in request.messages[last:])
        turns = self.story.plan(task)
        parts = turns[turn] if turn < len(turns) else [f"{task} is done"]
        return Reply.of(*parts, usage=Usage(10, 1))


class Story:
    def __init__(self, seed, ledger, *, tasks=3):
        self.seed, self.ledger = seed, ledger
        self.tasks = [f"task{n}" for n in range(tasks)]

    @cached_property
    def agent(self):
        tools = [self._tool("look", effect="read"), self._tool("put", effect="idempotent")]
        tools += [self._tool("pay"), self._tool("ask", effect="read")]
        tools += [self._tool(name, approval=True) for name in ("refund", "wire")]
        helper = Agent(Teller(self), name="helper", tools=tools)
        return Agent(Teller(self), name="teller", tools=[*tools, helper])

    async def pause(self):
        await asyncio.sleep(0)

    def _tool(self, name, **options):
        async def work(label: str, context: Context):
            await self.pause()
            self.ledger.add(name, label, context.call_key)
            await self.pause()
            return ToolResult.needs_input("Which?") if name == "ask" else label

        return tool(work, name=name, description=name, **options)

    def plan(self, task):
        """The calls of each turn. Ids repeat from turn to turn, as some models' do."""
        chance = random.Random(f"{self.seed} {task}")
        names = ["look", "put", "ask", *CHANGES] + ([] if "." in task else ["helper"] * 2)
        turns = []
        for turn in range(chance.randint(1, 2)):
            picked = enumerate(chance.choices(names, k=chance.randint(1, 3)))
            turns.append([_call(n, name, f"{task}.{turn}.{n}") for n, name in picked])
        return turns

    async def tell(self, store, id="story", accepted=lambda task: None):
        """Do whatever is left of the story, as a client that knows only the log would."""
        self.session = session = Session(self.agent, id, store)
        for task in self.tasks:
            if await session.status() != "new":
                await self._settle(session)
            await session.send(task, key=task)
            accepted(task)
        return await self._settle(session)

    async def _settle(self, session):
        while (result := await session.resume()).status == "waiting":
            question = result.pending[-1]
            if question.kind == "input":
                await session.answer(question.id, "That one")
            elif question.name == "wire":
                await session.reject(question.id, "No")
            else:
                await session.approve(question.id)
        return result

    async def check(self, store, id="story"):
        """Returns how many calls ended as unknown."""
        session = await Session.load(id, store)
        events = await session.events()
        assert [e.text for e in events if isinstance(e, ev.UserMessage)] == self.tasks
        answers = [e.text for e in events if isinstance(e, ev.RunEnded) and e.status == "done"]
        assert answers == [f"{task} is done" for task in self.tasks]
        check_history(await session.messages())
        children = [await store.read(info.id) for info in await store.sessions(parent=id)]
        spent = sum(isinstance(e, ev.Spent) for e in events)
        assert spent == sum(isinstance(e, ev.ModelReplied) for log in children for e in log)
        lines = self.ledger.lines()
        assert len(set(lines)) == len({line[:2] for line in lines}), "a call's key changed"
        ran = Counter(label for _, label, _ in lines)
        unknown = sum(self._check_calls(log, ran) for log in (events, *children))
        assert not ran, f"effects that no log knows: {ran}"
        return unknown

    def _check_calls(self, events, ran):
        check_pairs(events)
        calls = {e.call_id: e.arguments for e in events if isinstance(e, ev.ToolStarted)}
        ends = [e for e in events if isinstance(e, ev.ToolEnded)]
        for end in ends:
            times = ran.pop(calls[end.call_id].get("label"), 0)
            if end.name == "helper":
                assert end.text == f"{calls[end.call_id]['task']} is done"
            elif end.name == "wire":
                assert (end.outcome, times) == ("denied", 0)
            elif end.name in CHANGES:
                assert (end.outcome, times) in {("completed", 1), ("unknown", 0), ("unknown", 1)}
            elif "given up" not in end.text:  # as it is when every attempt is killed
                assert end.outcome == "completed" and times >= 1
        return sum(end.outcome == "unknown" for end in ends)


def _call(n, name, label):
    return ToolCall(f"call_{n}", name, {"task" if name == "helper" else "label": label})
