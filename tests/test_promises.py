"""Holds today's code against the released code itself, taken from the repository's history."""

import ast
import os
import re
import subprocess
import sys

import pytest

from gofer import Agent, Session, tool
from gofer.stores import open_store
from gofer.testing import ScriptedModel, call
from tests.support import needs, stores
from tests.test_public_api import SNAPSHOT

RELEASES = ["9d71aea"]
PROGRAMS = sorted((needs.ROOT / "tests" / "released_programs").glob("*.py"))
# Nobody types the label of a command's positional argument.
RELABELLED = {"$ gofer chat agent": "$ gofer chat words"}
OLD_PROGRAM = """
import asyncio, sys
import gofer
from gofer import Agent, Session, tool
from gofer.testing import ScriptedModel, call

assert not hasattr(gofer, "workflow"), "this is not the released code"

@tool(approval=True)
def refund(order: str) -> str:
    return f"Refunded {order}."

def reply(request):
    last = request.messages[-1]
    return last.text if last.role == "tool" else call("refund", order=last.text)

async def main(url, id, order):
    session = Session(Agent(ScriptedModel(reply, repeat=True), tools=[refund]), id, url)
    for question in await session.pending():
        await session.approve(question.id)
        print((await session.resume()).text)
    print((await session.run(order)).status, len(await session.messages()))
    print(*(info.status for info in await session.store.sessions(search=order)))

asyncio.run(main(*sys.argv[1:]))
"""


def git(*arguments):
    done = subprocess.run(["git", "-C", needs.ROOT, *arguments], capture_output=True)
    if done.returncode:
        needs.lacking("It needs a git clone with the project's whole history.")
    return done.stdout


@pytest.fixture(params=RELEASES)
def released(request, tmp_path):
    """Runs the old program on the old code."""
    archive = git("archive", request.param, "src")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive, check=True)

    def run(*arguments, program=OLD_PROGRAM):
        return output_of(program, *arguments, PYTHONPATH=str(tmp_path / "src"))

    return run


def output_of(program, *arguments, **variables):
    command = [sys.executable, "-c", program, *arguments]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_a_released_program_prints_what_it_did(released, path):
    program = path.read_text()
    then = released(program=program)
    assert then
    assert output_of(program) == then


@tool(approval=True)
def refund(order: str) -> str:
    return f"Refunded {order}."


def reply(request):
    last = request.messages[-1]
    return last.text if last.role == "tool" else call("refund", order=last.text)


@pytest.mark.parametrize("kind", stores.DATABASES)
async def test_released_and_current_code_take_turns_on_one_session(released, kind):
    url = stores.new(kind)
    agent = Agent(ScriptedModel(reply, repeat=True), tools=[refund])
    assert released(url, "old", "alpha") == ["waiting 2", "waiting"]
    session = await Session.load("old", url, agent=agent)
    await session.approve((await session.pending())[0].id)
    assert (await session.resume()).text == "Refunded alpha."
    await session.run("beta")
    assert released(url, "old", "gamma") == ["Refunded beta.", "waiting 10", "waiting"]
    assert (await session.pending())[0].arguments == {"order": "gamma"}
    await open_store(url).close()


@pytest.mark.parametrize("kind", stores.DATABASES)
async def test_released_code_goes_on_in_a_store_that_current_code_made(released, kind):
    url = stores.new(kind)
    agent = Agent(ScriptedModel(reply, repeat=True), tools=[refund])
    await Session(agent, "new", url, user="ann", meta={"tenant": "acme"}).run("alpha")
    assert released(url, "new", "beta") == ["Refunded alpha.", "waiting 6", "waiting"]
    (info,) = await open_store(url).sessions(meta={"tenant": "acme"})
    assert (info.id, info.status) == ("new", "waiting")
    await open_store(url).close()


def parameters(text):
    """Those that may be given by position, and each name with its default or None."""
    found = ast.parse(f"def f({text}): ...").body[0].args
    positional = [each.arg for each in (*found.posonlyargs, *found.args)]
    defaults = [None] * (len(positional) - len(found.defaults)) + found.defaults + found.kw_defaults
    names = [*positional, *(each.arg for each in found.kwonlyargs)]
    named = {
        name: value and ast.unparse(value) for name, value in zip(names, defaults, strict=True)
    }
    return positional, named | {"*": "..."} if found.vararg else named, found.kwarg is not None


def still_offered(old, new):
    """Whether every use of the old line of the list is a use of the new one."""
    before, after = (re.fullmatch(r"(.*?)\((.*)\)", line) for line in (old, new))
    if not (before and after):
        is_route = old.split()[0] in ("GET", "POST", "DELETE")
        same_route = is_route and old.split()[:2] == new.split()[:2]
        return old == new or (same_route and set(old.split()) <= set(new.split()))
    if before[1] != after[1]:
        return False
    (old_order, old_named, old_open), (order, named, is_open) = map(
        parameters, (before[2], after[2])
    )
    return (
        order[: len(old_order)] == old_order
        and old_named.items() <= named.items()
        and all(named[name] is not None for name in named.keys() - old_named.keys())
        and is_open >= old_open
    )


@pytest.mark.parametrize(
    ("new", "offered"),
    [
        ("f(a, b=1, c=2, *, d=3)", True),
        ("f(a, b=2)", False),
        ("f(a, c=2, b=1)", False),
        ("f(a, b=1, *, c)", False),
        ("async f(a, b=1)", False),
    ],
)
def test_the_comparison_tells_an_addition_from_a_break(new, offered):
    assert still_offered("f(a, b=1)", new) is offered


@pytest.mark.parametrize("release", RELEASES)
def test_everything_that_was_released_is_still_offered(release):
    now = SNAPSHOT.read_text().splitlines()
    then = git("show", f"{release}:tests/public_api.txt").decode().splitlines()
    changed = {RELABELLED.get(line, line) for line in then} - set(now)
    assert [old for old in changed if not any(still_offered(old, new) for new in now)] == []
