import asyncio
import traceback

import pytest

from gofer import Agent, GoferError, Session, tool
from gofer.testing import ScriptedModel, call
from tests.extensions.helpers import Desk, ends

SECRET = "sk-0123456789abcdef"


@pytest.fixture(autouse=True)
def known(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", SECRET)


def leak(*_):
    raise RuntimeError(f"refused {SECRET}")


async def test_instructions_replies_and_arguments_are_masked():
    model = ScriptedModel([f"It is {SECRET}", call("read", path=f"a\n{SECRET}")], SECRET)
    session = Session(Agent(model, instructions=f"Use {SECRET}", tools=Desk().tools))
    assert (await session.run("Go")).text == "[secret]"
    assert SECRET not in repr((await session.events(), model.requests))


async def test_a_logged_traceback_is_masked(caplog):
    model = ScriptedModel(call("read", path="a"), "Done")
    await Agent(model, tools=Desk().tools, hooks={"before_tool": leak}).run("Go", event_sink=leak)
    assert ["refused [secret]" in message for message in caplog.messages] == [True] * 3
    assert SECRET not in caplog.text


async def test_a_failure_keeps_its_cause_unless_that_holds_a_secret():
    with pytest.raises(GoferError) as leaking:
        await Agent(ScriptedModel(leak)).run("Go")
    assert SECRET not in "".join(traceback.format_exception(leaking.value))
    with pytest.raises(GoferError) as plain:
        await Agent(ScriptedModel(KeyError("plain"))).run("Go")
    assert isinstance(plain.value.__cause__, KeyError)


@pytest.mark.parametrize(
    ("text", "outcome"),
    [("port = 81\nlicence = [secret]\n", "denied"), ("return vaults[secret]", "completed")],
)
async def test_a_mask_is_not_written_over_its_secret(text, outcome):
    def show():
        return f"1\tport = 80\n2\tlicence = {SECRET}\n"

    model = ScriptedModel(call("show"), call("write", path="app.ini", text=text), "Done")
    result = await Agent(model, tools=[show, Desk().write]).run("Go")
    assert ends(result)[-1] == ("write", outcome)


async def test_a_secret_from_a_hook_reaches_the_tool_on_every_attempt_but_not_the_log():
    given = []

    @tool(effect="idempotent", approval=True)
    async def deploy(token: str = ""):
        given.append(token)
        if len(given) == 1:
            session.suspend()
            await asyncio.sleep(60)

    hooks = {"before_tool": lambda use: {"token": SECRET}}
    session = Session(Agent(ScriptedModel(call("deploy"), "Done."), tools=[deploy], hooks=hooks))
    await session.approve((await session.run("Go")).pending[0].id)
    with pytest.raises(GoferError, match="suspended"):
        await session.resume()
    assert ends(await session.resume()) == [("deploy", "completed")]
    assert given == [SECRET, SECRET]
    assert SECRET not in repr(await session.events())
