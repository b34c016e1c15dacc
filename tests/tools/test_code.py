import subprocess
import sys
from dataclasses import dataclass

import pytest

from gofer import Agent, Session, configure, tool
from gofer.testing import ScriptedModel, call, skip_time
from tests.support import needs
from tests.support.story import check_pairs


@dataclass
class Order:
    id: str
    cents: int


@pytest.fixture(autouse=True)
def monty():
    needs.module("pydantic_monty")


@pytest.fixture
def paid():
    return []


@pytest.fixture
def coder(paid):
    @tool(effect="read")
    def orders(customer: str, limit: int = 3) -> list[Order]:
        return [Order(f"{customer}{n}", n * 100) for n in range(limit)]

    @tool(name="shop.refund")
    def refund(order: str) -> str:
        if order == "bad":
            raise KeyError(order)
        paid.append(order)
        return "Paid."

    def coder(source, **options):
        model = ScriptedModel(
            lambda request: (
                request.messages[-1].text
                if request.messages[-1].role == "tool"
                else call("code", source=source)
            ),
            repeat=True,
        )
        return Agent(model, tools=["code", orders, refund], **options)

    return coder


async def test_a_program_calls_tools_and_gives_what_it_printed_and_its_last_value(coder):
    agent = coder(
        "import asyncio\nget = orders\n"
        "found = await asyncio.gather(*[get(customer=c) for c in 'ab'])\n"
        "print(len(found))\n{'sum': sum(o['cents'] for each in found for o in each)}"
    )
    assert (await agent.run("Add up.")).text == '2\n{"sum":600}'
    assert (
        "async def orders(*, customer: str, limit: int = ...) -> list[{'id': str, 'cents': int}]\n"
        "async def shop_refund(*, order: str) -> str"
    ) in agent.model.requests[0].system


async def test_approvals_park_a_program_whose_clock_and_dice_stay_the_same(coder, paid, tmp_path):
    source = (
        "import asyncio, random\nfrom datetime import datetime\n"
        "async def pay(n):\n"
        "    await orders(customer=str(n))\n"
        "    sum(range(200_000))\n"
        "    return await shop_refund(order=f'{n} {random.random()} {datetime.now()}')\n"
        "await asyncio.gather(pay(1), pay(2), pay(3))"
    )

    def session():
        agent = coder(source, approval="ask_before_changes")
        return Session(agent, "s", f"sqlite:///{tmp_path / 's.db'}")

    result = await session().run("Refund.")
    asked = sorted(question.arguments["order"] for question in result.pending)
    assert len(asked) == 3
    with skip_time(3 * 86400):
        while result.pending:
            await session().approve(result.pending[-1].id)
            result = await session().resume()
    assert (result.text, sorted(paid)) == ('["Paid.","Paid.","Paid."]', asked)
    check_pairs(await session().events())


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("def broken(:", "SyntaxError"),
        ("await orders('a')", r"by keyword: orders(*, customer"),
        ("await orders(client='a')", "customer"),
        ("await order(customer='a')", "The tools are: orders, shop_refund"),
        ("await code(source='1')", "There is no code"),
        ("await shop_refund(order='ok')\nawait shop_refund(order='bad')", "{'order': 'ok'}"),
        ("orders(customer='a')", "Await each call"),
        ("open('/etc/passwd').read()", "PermissionError"),
        ("import os\nos.environ['HOME']", "Error"),
        ("import socket", "socket"),
        ("while True: pass", "TimeoutError"),
        ("x = []\nwhile True: x.append('y' * 1_000_000 + str(len(x)))", "MemoryError"),
        ("while True:\n  try: await orders(customer='a')\n  except Exception: pass", "at most 5"),
    ],
)
async def test_an_error_or_a_limit_is_told_to_the_model(coder, source, told):
    configure(tools={"code": {"seconds": 1, "memory_mb": 16, "calls": 5}})
    result = await coder(source).run("Go.")
    assert told in result.text
    assert [event.outcome for event in result.events if event.type == "tool_ended"][-1] == "failed"


async def test_a_program_cannot_do_what_the_policy_refuses(coder, paid):
    source = "try:\n  await shop_refund(order='a')\nexcept PermissionError as e:\n  print(e)"
    assert "read-only" in (await coder(source, approval="read_only").run("Go.")).text
    assert paid == []


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("```python\nlen(await orders(customer='a'))\n```", "3"),
        ("    x = 1\n    x + 1", "2"),
        ("class A:\n    def __init__(self):\n        self.x = 1\n[A()]", '[{"x":1}]'),
        ("type(1)", "<class 'int'>"),
        ("async def main():\n    await orders(customer='a')\nmain()", "never ran. Await it."),
        ("from tools import orders", "There are no packages, and tools need no import."),
    ],
)
async def test_a_model_s_usual_slips_are_understood_or_explained(coder, source, told):
    assert (await coder(source).run("Go.")).text.endswith(told)


@pytest.mark.parametrize("sleep", ["time.sleep(3600)", "await asyncio.sleep(3600)"])
async def test_the_model_is_told_that_a_program_cannot_sleep(coder, sleep):
    agent = coder(f"import asyncio, time\n{sleep}\n{sleep}\n1")
    text = (await agent.run("Go.")).text
    assert text == "[No time has passed: sleep returns at once in a program.]\n1"
    assert "sleep returns at once" in agent.model.requests[0].system


async def test_the_model_learns_what_a_program_did_before_a_message_stopped_it(coder):
    source = "await shop_refund(order='a')\nawait shop_refund(order='b')"
    agent = coder(source, approval={"allow": ["shop.refund(a)"]})
    session = Session(agent)
    await session.run("Refund both.")
    await session.run("Wait!")
    assert agent.model.requests[1].messages[-2].text.endswith("run: shop.refund {'order': 'a'}.")


SLOW_HAND_OVER = """
import asyncio, sys, threading, time, types
from gofer import Agent
from gofer.testing import ScriptedModel, call

class Loop(asyncio.SelectorEventLoop):
    def call_soon_threadsafe(self, *args, **kwargs):
        handle = super().call_soon_threadsafe(*args, **kwargs)
        if threading.get_ident() not in [thread.ident for thread in threading.enumerate()]:
            time.sleep(0.3)  # as if the system had put Monty's thread aside here
        return handle

class SlowExit:
    def __del__(self, sleep=time.sleep):
        sleep(0.5)

sys.modules["slow"] = types.ModuleType("slow")
sys.modules["slow"].exit = SlowExit()
agent = Agent(ScriptedModel(call("code", source="1"), "Done."), tools=["code"])
with asyncio.Runner(loop_factory=Loop) as runner:
    print(runner.run(agent.run("Go.")))
"""


def test_the_process_ends_cleanly_although_a_thread_of_monty_s_is_late():
    ended = subprocess.run([sys.executable, "-c", SLOW_HAND_OVER], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (0, "Done.\n"), ended.stderr
