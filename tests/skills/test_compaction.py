"""A skill that is in use outlasts the shortening of the history."""

import pytest

from gofer import Agent, Compactor, Session
from gofer.skills import Skill
from gofer.skills._tools import as_message
from gofer.testing import ScriptedModel, call

RULE = "Write dates as day.month.year. " * 8


def step(n: int) -> str:
    """Do one part."""
    return f"Part {n}. " * 30


async def last_request(skill, first, *steps):
    work = [["Thinking. " * 120, call("step", n=n)] for n in range(14)]
    model, notes = ScriptedModel(*steps, *work, "Done."), ScriptedModel("Notes.", repeat=True)
    compactor = Compactor(window=4000, model=notes)
    session = Session(Agent(model, tools=[step], skills=[skill], compactor=compactor))
    await session.run(first)
    await session.run("Go on.")
    assert notes.requests
    return "".join(message.text for message in model.requests[-1].messages)


@pytest.mark.parametrize(("body", "kept"), [(RULE, RULE), (RULE * 20, "Load it again")], ids="ab")
async def test_a_loaded_skill_is_kept_or_named(body, kept):
    skill = Skill("style", "A method.", body)
    assert (await last_request(skill, "Hi.", call("skill", name="style"), "Ok.")).count(kept) == 1


async def test_a_skill_that_the_user_called_is_kept():
    skill = Skill("style", "A method.", f"Start. {RULE * 3}For $1.", manual=True)
    assert f"{RULE * 3}For Ann." in await last_request(skill, as_message(skill, "Ann"), "Ok.")
