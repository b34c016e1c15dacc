"""Erasing a user, pruning, usage, and stores of users' own that predate all three."""

import asyncio
import json
import time
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

import psycopg
import pytest
from click.testing import CliRunner

from gofer import Agent, Message, Reply, Session, Store, Usage, configure, credentials, tool
from gofer import events as ev
from gofer._cli import main
from gofer._config.settings import home
from gofer.errors import StoreError, UsageError
from gofer.memory import Memory
from gofer.stores import MemoryStore, SessionInfo, open_store
from gofer.testing import ScriptedModel, StoreSuite, call
from gofer.tools import Checkpoints
from tests.support import stores

DAY = 86400


def priced(*parts):
    return Reply(Message("assistant", list(parts), "openai:priced"), usage=Usage(10**6, 10))


@pytest.fixture(autouse=True)
def prices():
    configure(prices={"openai:priced": {"input": 2, "output": 0}})


async def put(store, id, at, *events, **opening):
    events = [ev.SessionStarted(ev.FORMAT, **opening), *events]
    for seq, event in enumerate(events, 1):
        event.seq, event.at = seq, at
    await store.append(id, events)


async def ids(store, **filters):
    return sorted(info.id for info in await store.sessions(**filters))


async def command(*args, status=0):
    result = await asyncio.to_thread(CliRunner().invoke, main, args, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


def undo_files():
    return list(home().glob("checkpoints/*"))


async def live_as(user, store):
    model = ScriptedModel(
        call("write", path=f"{user}.txt", content="Dear diary"),
        call("set_reminder", text=f"Pills of {user}", when="in 2 hours"),
        call("helper", task=f"Help {user}"),
        "Done",
    )
    tools = ["write", "reminders", Agent(ScriptedModel("Helped"), name="helper")]
    agent = Agent(model, tools=tools, extensions=[Checkpoints()], approval=False)
    meta = {"runner": "home", "chat": f"telegram:{user}"}
    result = await Session(agent, f"of-{user}", store, user=user, meta=meta).run(f"I am {user}")
    assert {e.outcome for e in result.events if isinstance(e, ev.ToolEnded)} == {"completed"}
    await store.swap("channels.chats.home", meta["chat"], None, b'{"notes":["Hello"]}')
    await Memory(store, user).remember(f"{user} likes tea")
    with credentials.acting_as(user, store):
        await credentials.save("notion_token", f"token of {user}")


async def test_erasing_a_user_takes_all_of_theirs_and_nothing_else(store):
    await live_as("ann", store)
    kept = undo_files()
    await live_as("an", store)
    erased = await store.erase_user("an")
    assert erased == {"sessions": 1, "memories": 1, "reminders": 1, "credentials": 1}
    assert (await ids(store), await ids(store, parent="of-an")) == (["of-ann"], [])
    assert await Memory(store, "an").latest() == []
    assert len(await Memory(store, "ann").latest()) == 1
    for space in ("reminders", "credentials", "channels.chats.home", "memory.heads"):
        [record] = (await store.records(space)).items()
        assert "ann" in repr(record)
    assert sorted(undo_files()) == sorted(kept) != []
    assert not any((await store.erase_user("an")).values())


async def test_the_command_leaves_no_trace_of_an_erased_user_in_sqlite():
    store = open_store(url := "sqlite:///data/store.db")
    await live_as("zebulon", store)
    await command("sessions", "erase-user", "zebulon", "--store", url)
    assert not [path for path in Path("data").iterdir() if b"zebulon" in path.read_bytes()]


@pytest.mark.parametrize("args", [("erase-user", "ann"), ("prune", "--older-than", "90d")])
async def test_a_mistyped_file_does_not_pass_for_a_store_with_nothing_to_delete(args):
    said = await command("sessions", *args, "--store", "sqlite:///shpo.db", status=2)
    assert ("There is no file" in said, Path("shpo.db").exists()) == (True, False)


@pytest.mark.parametrize("args", [("sessions", "erase-user", "ann"), ("usage",)])
async def test_a_command_that_finds_nothing_names_the_store(args):
    result = await asyncio.to_thread(CliRunner().invoke, main, args)
    assert (result.exit_code, str(home() / "sessions.db") in result.stderr) == (0, True)


@pytest.mark.parametrize("nobody", [None, "", 7])
async def test_erasing_nobody_is_refused(nobody):
    with pytest.raises(UsageError, match="a user's id"):
        await MemoryStore().erase_user(nobody)


async def test_deleting_a_session_while_its_tool_runs_leaves_no_undo_data(store):
    Path("diary.txt").write_text("Dear diary")

    @tool
    async def build():
        assert undo_files()
        await store.erase_user("ann")

    agent = Agent(ScriptedModel(call("build")), tools=[build], extensions=[Checkpoints()])
    with pytest.raises(StoreError):
        await Session(agent, store=store, user="ann").run("Build")
    assert undo_files() == []


async def test_pruning_spares_recent_and_unfinished_sessions(store):
    long_ago = time.time() - 100 * DAY
    await put(store, "old", long_ago, ev.RunEnded("done"), meta={"tenant": "acme"})
    await put(store, "child", long_ago, parent="old")
    await put(store, "failed", long_ago, ev.RunEnded("failed"))
    await put(store, "waits", long_ago, ev.RunEnded("waiting"))
    await put(store, "runs", long_ago, ev.UserMessage(Message.user("Hi")))
    await put(store, "recent", time.time() - 80 * DAY, ev.RunEnded("done"))
    assert len(await store.prune(timedelta(days=90), dry_run=True)) == 2
    assert [info.id for info in await store.prune(90 * DAY, meta={"tenant": "acme"})] == ["old"]
    await store.prune(timedelta(days=90))
    assert (await ids(store), await store.heads(["child"])) == (["recent", "runs", "waits"], {})
    await store.prune(timedelta(days=90), status="waiting")
    assert await ids(store) == ["recent", "runs"]


async def test_pruning_spares_a_session_that_gets_a_message_meanwhile():
    class Busy(MemoryStore):
        async def delete(self, session):
            await Session(None, "second", self).send("I am back")
            await super().delete(session)

    store = Busy()
    await put(store, "first", 2.0, ev.RunEnded("done"))
    await put(store, "second", 1.0, ev.RunEnded("done"))
    assert [info.id for info in await store.prune(DAY)] == ["first"]


async def test_the_commands_filter_by_meta_and_age():
    store = open_store(url := "sqlite:///store.db")
    await put(store, "a", time.time() - 2 * DAY, meta={"tenant": "acme", "org": 7})
    await put(store, "b", time.time() - 2 * DAY)
    listed = await command("sessions", "list", "--meta", "org=7", "--json", "--store", url)
    assert [row["meta"]["tenant"] for row in json.loads(listed)] == ["acme"]
    for unclear in ("90", "3m", "-1d", "soon"):
        assert "90d" in await command("sessions", "prune", "--older-than", unclear, status=2)
    await command("sessions", "prune", "--older-than", "1d", "--dry-run", "--store", url)
    await command("sessions", "prune", "--older-than", "49 Hours", "--store", url)
    await command("sessions", "prune", "--older-than=1d", "--meta=tenant=acme", "--store", url)
    assert await ids(store) == ["b"]


async def test_usage_counts_sub_agents_and_forks_once(store):
    helper = Agent(ScriptedModel(priced("Found")), name="helper")
    model = ScriptedModel(priced(call("helper", task="Find")), priced("Done"), priced("Again"))
    session = Session(Agent(model, name="support", tools=[helper]), store=store, user="ann")
    await session.run("Go")
    await (await session.fork()).run("Once more")
    await Session(Agent(ScriptedModel("Free"), name="other"), store=store, user="bob").run("Hi")
    ann, bob = await store.usage(["user", "agent"])
    assert (ann.user, ann.agent, ann.sessions, ann.calls) == ("ann", "support", 2, 4)
    assert (ann.input_tokens, ann.output_tokens, ann.cost) == (4 * 10**6, 40, 8.0)
    assert (bob.user, bob.cost, bob.unpriced) == ("bob", None, 1)
    assert [row.calls for row in await store.usage(agent="other")] == [1]


async def test_usage_keeps_the_price_of_the_day_and_follows_a_handoff():
    billing = Agent(ScriptedModel(priced("Refunded")), name="billing")
    model = ScriptedModel(priced(call("transfer_to_billing")))
    triage, url = Agent(model, name="triage", handoffs=[billing]), "sqlite:///store.db"
    await Session(triage, store=url, user="ann").run("Refund me")
    configure(prices={"openai:priced": {"input": 50, "output": 0}})
    rows = json.loads(await command("usage", "--by", "User, agent", "--json", "--store", url))
    assert [(r["user"], r["agent"], r["cost"]) for r in rows] == [
        ("ann", "billing", 2),
        ("ann", "triage", 2),
    ]
    table = await command("usage", "--since", "1h", "--store", url)
    assert table.split()[-5:] == ["2", "2,000,000", "20", "0", "$4.00"]
    assert await command("usage", "--until", "2020-01-01", "--store", url) == ""
    assert "2030-01-31" in await command("usage", "--since", "2020-13-01", status=2)


async def test_usage_is_cut_into_days_and_periods(store):
    for day, hour in ((1, 23), (2, 1), (3, 12)):
        at = datetime(2020, 3, day, hour, tzinfo=UTC).timestamp()
        spent = ev.Spent("openai:priced", Usage(10**6))
        await put(store, str(day), at, spent, meta={"day": day})

    async def days(**options):
        return [(row.day[-1], row.cost) for row in await store.usage("day", **options)]

    assert await days() == [("1", 2), ("2", 2), ("3", 2)]
    assert await days(timezone=timezone(timedelta(hours=2))) == [("2", 4), ("3", 2)]
    assert await days(since=datetime(2020, 3, 2), until=datetime(2020, 3, 3)) == [("2", 2)]
    assert await days(meta={"day": 3}) == [("3", 2)]
    assert await days(since=timedelta(days=30)) == []
    with pytest.raises(UsageError, match='Did you mean "agent"'):
        await store.usage("agents")


async def test_a_role_without_ddl_rights_is_given_the_schema():
    url = stores.new("postgres")
    role = url.rpartition("=")[2] + "App"
    limited = f"{url}&user={role}"
    with psycopg.connect(url.partition("?")[0], autocommit=True) as admin:
        admin.execute(f'CREATE ROLE "{role}" LOGIN')
        admin.execute("REVOKE CREATE ON SCHEMA public FROM PUBLIC")
        with pytest.raises(StoreError, match=f"gofer sessions schema .* --grant {role}"):
            await open_store(limited).heads([])
        for _ in range(2):
            admin.execute(await command("sessions", "schema", "--store", url, "--grant", role))
    await live_as("ann", store := open_store(limited))
    assert (await store.erase_user("ann"))["sessions"] == 1
    await store.close()


def _passed_on(name):
    return lambda self, *args, **options: getattr(self.inner, name)(*args, **options)


class Earlier(Store):
    """A user's store from before `meta`, which builds its rows from columns of its own."""

    shared = False
    vars().update({name: _passed_on(name) for name in Store.__abstractmethods__})

    def __init__(self):
        self.inner = MemoryStore()

    async def sessions(
        self, *, status=None, user=None, agent=None, parent=None, search=None, limit=50, offset=0
    ):
        filters = {"status": status, "user": user, "agent": agent, "parent": parent}
        found = await self.inner.sessions(**filters, search=search, limit=limit, offset=offset)
        columns = SessionInfo.__struct_fields__[:9]
        return [SessionInfo(*(getattr(info, name) for name in columns)) for info in found]


class TestAStoreFromBeforeMeta(StoreSuite):
    @pytest.fixture
    def store(self):
        return Earlier()

    async def test_it_erases_a_user(self, store):
        await live_as("ann", store)
        assert all((await store.erase_user("ann")).values())
        assert await store.records("channels.chats.home") == {}
