"""Drives npm's clients, which front_end_clients.cjs holds, and agents that their tests share."""

import asyncio
import contextlib
import json
import os
import subprocess
from pathlib import Path

import pytest

from gofer import Agent, Context, Denied, Extension, Model, Reply, Runner, tool, workflow
from gofer.errors import Overloaded
from gofer.events import TextDelta, ThinkingDelta
from gofer.messages import Thinking
from gofer.testing import ScriptedModel, call
from tests.support import needs

PNG = "data:image/png;base64,AAEC"
PLACE = {"description": "Where the user is.", "parameters": {"type": "object", "properties": {}}}


def node_modules():
    return os.environ.get("GOFER_TEST_FRONT_ENDS") or needs.lacking(
        "GOFER_TEST_FRONT_ENDS is not set (see .ci/setup.d/frontends.sh)"
    )


@pytest.fixture(scope="module")
def node():
    command = [needs.program("node"), Path(__file__).with_name("front_end_clients.cjs")]
    environment = {**os.environ, "NODE_PATH": node_modules()}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen(command, env=environment, **pipes) as process:

        async def ask(*command):
            print(json.dumps(command), file=process.stdin, flush=True)
            reply = json.loads(await asyncio.to_thread(process.stdout.readline))
            assert "failure" not in reply, reply["failure"]
            return reply["value"]

        yield ask


class Browser:
    """One page with one client on it."""

    @classmethod
    async def open(cls, node, api, path, id="chat-1", messages=(), **options):
        self = cls()
        given = {"url": api.url + path, "headers": api.headers, "id": id, "messages": messages}
        self._node, self._number = node, await node("open", given | options)
        return self

    async def start(self, *args):
        await self._node("start", self._number, *args)

    async def until(self, text):
        await self._node("until", self._number, text)

    async def finish(self):
        view = await self._node("finish", self._number)
        assert view["warnings"] == []
        vars(self).update(view)

    async def run(self, *args):
        await self.start(*args)
        await self.finish()

    async def validate(self):
        await self._node("validate", self._number)


@contextlib.asynccontextmanager
async def process(connect, store, *agents):
    """A server's life, from its start to its stop."""
    from gofer.server import create_app
    from gofer.server._listen import bind, listening

    async with Runner(agents, store, grace=0) as runner:
        with bind("127.0.0.1", 0) as listener:
            async with listening(create_app(runner, token="a-token-for-tests"), listener):
                yield connect(f"http://127.0.0.1:{listener.getsockname()[1]}")


def calling(name, *calls, **options):
    """An agent that makes these calls for each message, and then repeats their results."""

    def step(request):
        last = request.messages[-1]
        return list(calls) if last.role == "user" else f"Result: {last.text}"

    return Agent(ScriptedModel(step, repeat=True), name=name, **options)


class Thinker(Model):
    async def stream(self, prompt):
        for delta in ThinkingDelta("Hm"), ThinkingDelta("m."), TextDelta("Fo"), TextDelta("ur."):
            yield delta
        yield Reply.of(Thinking("Hmm."), "Four.")


def guarded():
    def check_output(output):
        raise Denied("That stays private.")

    model = ScriptedModel("The code is 4417.", repeat=True)
    return Agent(model, name="guarded", hooks={"check_output": check_output})


def flaky():
    """Its first run fails in a way that only the runner tries again."""

    class Outage(Extension):
        order, is_over = -500, False

        async def around_model(self, run, request, proceed):
            if not self.is_over:
                self.is_over = True
                raise Overloaded("Too busy.")
            return await proceed(request)

    return Agent(ScriptedModel("Back again."), name="flaky", extensions=[Outage()])


def triage():
    billing = Agent(ScriptedModel("Billing here."), name="billing")
    return Agent(ScriptedModel(call("transfer_to_billing")), name="triage", handoffs=[billing])


def with_background_call():
    """The agent, and the event that lets its call end."""
    done = asyncio.Event()

    @tool(background=True)
    async def export() -> str:
        """Export."""
        await done.wait()
        return "42 rows"

    model = ScriptedModel(call("export"), "Started.", "Exported.", "Welcome.")
    return Agent(model, name="exporter", tools=[export]), done


async def until_done(api, id="chat-1"):
    session = await api.runner.session(id)
    async with asyncio.timeout(60):
        while await session.status() != "done":
            await asyncio.sleep(0.01)


@tool(approval=True)
async def publish(text: str) -> str:
    """Publish."""
    return f"Published {text}."


@workflow
async def release(topic: str, context: Context) -> str:
    """Ask twice, pause, and publish."""
    first, second = await context.ask("First word?"), await context.ask("Second word?")
    await context.sleep(0.05)
    return await context.call(publish, text=f"{first} {second}")
