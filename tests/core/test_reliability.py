import asyncio
import contextlib
import signal
import subprocess
import sys
import textwrap
import threading

import pytest

from gofer import Agent, GoferError, Pending, Session, ToolResult, tool
from gofer import events as ev
from gofer.errors import StoreError
from gofer.stores import MemoryStore
from gofer.testing import ScriptedModel, call
from tests.support import needs, stores


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path / 'sessions.db'}"


def repeat(request):
    return request.messages[-1].text


def python(program):
    command = [sys.executable, "-c", textwrap.dedent(program)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def test_a_call_that_kills_its_process_is_given_up_and_its_neighbour_is_not(url):
    program = f"""
        import asyncio, os
        from gofer import Agent, Session, tool
        from gofer.testing import ScriptedModel, call

        @tool(effect="read")
        async def parse(name: str) -> str:
            await asyncio.sleep(0.1 if name == "poison" else 0.5)
            return os._exit(9) if name == "poison" else "parsed"

        def reply(request):
            last = request.messages[-1]
            return call("parse", name=last.text) if last.role == "user" else last.text

        async def main():
            agent = Agent(ScriptedModel(reply, repeat=True), tools=[parse])
            runs = [Session(agent, id, {url!r}).run(id, key=id) for id in ("sound", "poison")]
            print(*await asyncio.gather(*runs), sep="\\n")

        asyncio.run(main())
    """
    for _ in range(6):
        if (done := python(program)).returncode == 0:
            break
    sound, poison = done.stdout.splitlines()
    assert sound == "parsed" and "given up" in poison


class Faulty(MemoryStore):
    """Fails `times` calls from the first append of that kind on. If `away`, reads fail too."""

    def __init__(self, kind, times, away):
        super().__init__()
        self.kind, self.times, self.away, self.began = kind, times, away, False

    def fail(self):
        if self.times:
            self.times, self.began = self.times - 1, True
            raise StoreError("No.")

    async def append(self, session, events, **options):
        if any(isinstance(event, self.kind) for event in events):
            self.fail()
        await super().append(session, events, **options)

    async def read(self, session, after=0):
        if self.away and self.began:
            self.fail()
        return await super().read(session, after)


@pytest.mark.parametrize("kind", [ev.ToolEnded, ev.ModelReplied])
async def test_a_result_or_a_reply_in_hand_outlives_an_outage_of_the_store(kind, monkeypatch):
    monkeypatch.setattr("gofer._core.journal.OUTAGE_SECONDS", 120)

    def pay() -> str:
        return "Receipt 7"

    model = ScriptedModel(call("pay"), repeat)
    result = await Session(Agent(model, tools=[pay]), store=Faulty(kind, 8, True)).run("Pay.")
    assert (result.text, len(model.requests)) == ("Receipt 7", 2)


async def test_a_reply_that_the_store_refuses_fails_the_run_for_all_to_see():
    session = Session(Agent(ScriptedModel("ok")), store=Faulty(ev.ModelReplied, 1000, False))
    with pytest.raises(StoreError):
        await session.run("Hi")
    assert await session.status() == "failed"


@pytest.mark.parametrize("hook", ["before_llm", "before_tool", "after_tool", "check_input"])
async def test_sys_exit_in_a_hook_spares_the_process(hook):
    def look() -> str:
        return "Seen."

    model = ScriptedModel([call("look"), call("look")], repeat)
    agent = Agent(model, tools=[tool(look, effect="read")], hooks={hook: lambda: sys.exit(2)})
    try:
        told = (await agent.run("Look.")).text
    except GoferError as error:
        told = str(error)
    assert "exit" in told.lower() and "Seen." not in told


def test_an_exception_in_the_caller_of_run_sync_stops_the_run():
    class TimeLimit(Exception):
        pass

    def expire(*_):
        raise TimeLimit

    async def slow() -> None:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        await asyncio.sleep(60)

    session = Session(Agent(ScriptedModel(call("slow")), tools=[slow]))
    before = signal.signal(signal.SIGUSR1, expire)
    try:
        with pytest.raises(TimeLimit):
            session.run_sync("Go.")
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert asyncio.run(session.status()) == "cancelled"


@pytest.mark.parametrize("kind", stores.DATABASES)
def test_run_sync_works_in_gevent_s_greenlets(kind):
    needs.module("gevent")
    url = stores.new(kind)
    done = python(f"""
        from gevent import monkey; monkey.patch_all()
        import gevent
        from gofer import Agent, Session
        from gofer.testing import ScriptedModel, call

        def double(n: int) -> int:
            return 2 * n

        def ask(n):
            model = ScriptedModel(call("double", n=n), lambda request: request.messages[-1].text)
            session = Session(Agent(model, tools=[double]), store={url!r})
            return session.run_sync("Go.", inline_tools=n % 2 == 1).text

        for _ in range(10):  # a lost wake-up shows only once the threads have had to wait
            print(*(job.get() for job in [gevent.spawn(ask, n) for n in range(4)]))
    """)
    assert done.stdout.split() == ["0", "2", "4", "6"] * 10, done.stderr
    assert not done.stderr


def test_the_first_run_sync_under_gevent_does_not_deadlock():
    needs.module("gevent")
    for _ in range(12):
        done = python("""
            import faulthandler; faulthandler.dump_traceback_later(20, exit=True)
            from gevent import monkey; monkey.patch_all()
            import asyncio, sys
            from gofer import run_sync

            sys.setswitchinterval(1e-5)  # which makes a race between two threads likely
            print(run_sync(asyncio.sleep(0, "done")))
        """)
        assert done.stdout == "done\n", done.stderr


def test_django_tools_share_the_view_s_transaction_or_close_their_connection():
    needs.module("django")
    done = python("""
        import django
        from django.conf import settings
        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "shop.db"}
        settings.configure(DATABASES={"default": database})
        django.setup()
        from django.db import connection, connections, transaction
        from gofer import Agent
        from gofer.testing import ScriptedModel, call

        used = []

        def add() -> None:
            used.append(connections["default"])
            connection.cursor().execute("insert into t values (1)")

        def run(**options):
            Agent(ScriptedModel(call("add"), "ok"), tools=[add]).run_sync("Add.", **options)

        connection.cursor().execute("create table t (n)")
        with transaction.atomic():
            run(inline_tools=True)
            transaction.set_rollback(True)
        run()
        import threading
        [thread.join() for thread in threading.enumerate() if thread.name == "gofer-call"]
        (rows,) = connection.cursor().execute("select count(*) from t").fetchone()
        print(rows, used[1].connection)
    """)
    assert done.stdout.split() == ["1", "None"], done.stderr


async def test_a_change_waits_for_an_earlier_one_that_timed_out():
    order, timed_out = [], threading.Event()

    @tool(timeout=0.2)
    def slow() -> None:
        timed_out.wait(30)
        threading.Event().wait(0.2)
        order.append("slow")

    def quick() -> None:
        order.append("quick")

    session = Session(
        Agent(ScriptedModel([call("slow"), call("quick")], "ok"), tools=[slow, quick])
    )
    session.on_event(lambda event: timed_out.set(), ev.ToolEnded)
    await session.run("Go.")
    assert order == ["slow", "quick"]


async def test_a_steered_parent_leaves_no_sub_agent_waiting():
    refund = tool(lambda: "Paid.", name="refund", approval=True)
    clerk = Agent(ScriptedModel(call("refund")), name="clerk", tools=[refund])
    session = Session(Agent(ScriptedModel(call("clerk", task="Refund."), "ok"), tools=[clerk]))
    assert (await session.run("Refund.")).pending[0].agent == "clerk"
    await session.run("Never mind.")
    (child,) = await session.store.sessions(parent=session.id)
    assert child.status == "cancelled"


async def test_a_question_that_the_log_cannot_hold_fails_only_its_call(url):
    def nap() -> ToolResult:
        return ToolResult("waiting", pending=(Pending("t", "no such kind", "nap", {}),))

    await Session(Agent(ScriptedModel(call("nap"), repeat), tools=[nap]), "s", url).run("Go.")
    assert "tried to wait" in (await Session(None, "s", url).resume()).text


async def test_a_repeated_key_gets_its_own_answer():
    session = Session(Agent(ScriptedModel(repeat, repeat=True)))
    texts = [(await session.run(key, key=key)).text for key in "abab"]
    assert texts == list("abab")


def test_threads_with_their_own_loops_share_a_session(url):
    session = Session(Agent(), store=url)

    def send():
        for _ in range(10):
            asyncio.run(session.send("Hi"))

    threads = [threading.Thread(target=send) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(asyncio.run(session.messages())) == 40


async def test_a_secret_split_over_deltas_is_masked(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", secret := "sk-0123456789abcdefghij")

    class Leaky(ScriptedModel):
        async def stream(self, prompt):
            for kind in (ev.ThinkingDelta, ev.TextDelta):
                for letter in f"It is {secret}.":
                    yield kind(letter)
            yield await self.complete(prompt)

    shown = ""
    async with contextlib.aclosing(Agent(Leaky(f"It is {secret}.")).stream("Key?")) as events:
        async for event in events:
            shown += event.text if isinstance(event, ev.Delta) else ""
    assert shown == "It is [secret]." * 2


def test_an_interrupted_inline_tool_holds_up_no_later_change():
    @tool(timeout=60)
    def save(interrupt: bool) -> str:
        if interrupt:
            raise KeyboardInterrupt
        return "Saved."

    calls = call("save", interrupt=True), call("save", interrupt=False)
    model = ScriptedModel(*calls, lambda request: request.messages[-1].text)
    session = Session(Agent(model, tools=[save]))
    with pytest.raises(KeyboardInterrupt):
        session.run_sync("Save.", inline_tools=True)
    assert session.run_sync("Again.", inline_tools=True).text == "Saved."
