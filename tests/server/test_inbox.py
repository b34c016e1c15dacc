"""Listing what waits, and going on with what stopped."""

import asyncio

import aiohttp
import pytest
from msgspec.structs import replace

from gofer import Agent, Context, Session, tool, workflow
from gofer.errors import GoferError, StoreError
from gofer.stores import MemoryStore
from gofer.testing import ScriptedModel, call
from tests.support import stores


class Counting(MemoryStore):
    events_read = rows_listed = 0

    async def read(self, session, after=0):
        events = await super().read(session, after)
        self.events_read += len(events)
        return events

    async def _scan_page(self, scan):
        rows = await super()._scan_page(scan)
        self.rows_listed += len(rows) if scan.listing == "asking" else 0
        return rows


class Unindexed(Counting):
    """As a store of a user's own is."""

    async def sessions(self, **filters):
        return await super().sessions(**filters)


@workflow
async def nap(name: str, context: Context) -> None:
    """Sleep for a day."""
    await context.sleep(86_400)


async def fill_with_refunds(store, cashier, users, **meta):
    for user in users:
        session = Session(cashier, store=store, user=user, meta={"runner": "gofer", **meta})
        await session.run("Refund")


async def test_the_first_poll_neither_lists_nor_reads_a_sleeping_workflow(serve, cashier):
    api = await serve(cashier, nap, store=(store := Counting()))
    await fill_with_refunds(store, cashier, ["cleo"])
    await fill_with_refunds(store, nap, ["bob"] * 20)
    [cleo] = await store.sessions(user="cleo")
    store.events_read = 0
    assert [one["id"] for one in await api.get("/api/pending")] == [cleo.id]
    assert store.rows_listed == 1
    assert store.events_read < 3 * cleo.seq


@pytest.mark.parametrize("kind", [Counting, Unindexed])
async def test_a_poll_of_an_unchanged_inbox_reads_no_log(serve, cashier, kind):
    api = await serve(cashier, nap, store=(store := kind()))
    first = await api.begin("cashier", "Refund")
    for _ in range(250):
        await Session(cashier, store=store).run("Refund")  # another program's
    *events, end = await (await Session(nap, meta={"runner": "gofer"}).run("Go")).session.events()
    await store.append("older release", [*events, replace(end, asleep=False)])
    assert len(await api.get("/api/pending")) == 1
    store.events_read = 0
    assert len(await api.get("/api/pending")) == 1
    assert store.events_read == 0
    second = await api.begin("cashier", "Refund")
    await api.ask("DELETE", first)
    assert [f"/api/sessions/{one['id']}" for one in await api.get("/api/pending")] == [second]


async def test_a_users_inbox_lists_no_session_of_others(serve, cashier):
    api = await serve(cashier, store=(store := Counting()), user=lambda request: "cleo")
    await fill_with_refunds(store, cashier, ["cleo", "bob", "bob"])
    assert [one["user"] for one in await api.get("/api/pending")] == ["cleo"]
    assert await api.get("/api/pending?user=bob") == []
    assert store.rows_listed == 1


async def pages_of(api, query):
    """The users on each page, from following the Link headers."""
    pages, url = [], f"{api.url}/api/pending{query}"
    async with aiohttp.ClientSession() as http:
        while url:
            async with http.get(url, raise_for_status=True) as response:
                pages.append([one["user"] for one in await response.json()])
                url = response.links.get("next", {}).get("url")
    return pages


@pytest.mark.parametrize("kind", [*stores.KINDS, "unindexed"])
async def test_a_poll_stops_after_many_refusals_and_links_to_the_rest(
    serve, cashier, monkeypatch, kind
):
    monkeypatch.setattr("gofer.server._inbox._PAGE", 2)
    monkeypatch.setattr("gofer.server._inbox.MAX_REFUSALS", 4)
    asked, looked_after = set(), {"ann", "u0", "u5", "u10", "u11"}

    def may(user, action, info):
        asked.add(info.user)
        return info.user in looked_after

    store = Unindexed() if kind == "unindexed" else stores.new(kind)
    api = await serve(cashier, store=store, user=lambda request: "ann", authorize=may)
    await fill_with_refunds(api.runner.store, cashier, ["ann", "u0"], tenant="acme")
    await fill_with_refunds(api.runner.store, cashier, [f"u{n}" for n in range(1, 12)])
    assert [one["user"] for one in await api.get("/api/pending")] == ["u11", "u10", "ann"]
    assert len(asked) == 7
    assert await pages_of(api, "?limit=2") == [["u11", "u10"], ["ann"], ["u5", "u0"], []]
    assert await pages_of(api, "?meta.tenant=acme") == [["u0", "ann"]]
    assert await pages_of(api, "?user=u0") == [["u0"]]
    assert await pages_of(api, "?agent=other") == [[]]
    looked_after ^= {"u11", "u9"}
    assert [one["user"] for one in await api.get("/api/pending")] == ["u10", "u9", "ann"]


@pytest.mark.parametrize("cursor", ["x", "nan_1", "1_0", "1_-1", "1e999_1", "1_" + "9" * 30])
async def test_a_bad_cursor_is_refused(serve, cashier, cursor):
    status, data = await (await serve(cashier)).ask("GET", f"/api/pending?cursor={cursor}")
    assert (status, "Link header" in data["error"]["message"]) == (400, True)


async def test_the_inbox_follows_a_new_permission_at_once(serve, cashier):
    staff = set()
    api = await serve(cashier, user=lambda request: "ann", authorize=lambda user, *_: user in staff)
    await fill_with_refunds(api.runner.store, cashier, ["cleo"])
    assert await api.get("/api/pending") == []
    staff.add("ann")
    assert len(await api.get("/api/pending")) == 1


async def test_open_questions_stay_listed_while_an_answered_call_runs(serve):
    finish = asyncio.Event()

    @tool(approval=True, effect="read")
    async def look(n: int) -> str:
        """Look."""
        await finish.wait()
        return "Seen"

    model = ScriptedModel([call("look", n=n) for n in range(3)], "Done")
    api = await serve(Agent(model, name="a", tools=[look]))
    path = await api.begin("a", "Look")
    first, *others = (await api.get(path))["pending"]
    await api.post(f"{path}/answers", id=first["id"], action="approve")
    [listed] = await api.get("/api/pending")
    assert (listed["status"], listed["pending"]) == ("running", others)


async def test_resume_goes_on_after_a_failure_and_can_ask_again(serve):
    model = ScriptedModel(GoferError("It is down."), "First", "Second")
    api = await serve(Agent(model, name="a"))
    path = await api.begin("a", "Hi")
    assert (await api.get(path))["status"] == "failed"
    seen = []
    for body in {}, {}, {"regenerate": True}:
        receipt = await api.post(f"{path}/resume", wait=True, **body)
        seen.append((receipt["accepted"], receipt["session"]["text"]))
    assert seen == [(True, "First"), (False, "First"), (True, "Second")]
    assert [message.text for message in model.requests[-1].messages] == ["Hi"]


async def test_a_refusal_of_a_huge_body_is_short_and_names_the_cause(serve, echo):
    api = await serve(echo)
    path = f"{await api.begin('echo')}/messages"
    picture = {"media_type": "image/png", "data": "AAAA"}
    for body, cause in [
        ({"k" * 900_000: 1}, "unknown key"),
        ({"media": [picture] * 9_000}, "20"),
        ({"media": [{**picture, "media_type": "x" * 900_000}]}, "media_type"),
        ({"media": [{**picture, "k" * 900_000: 1}]}, "unknown key"),
    ]:
        status, data = await api.ask("POST", path, body)
        assert status == 400
        assert cause in data["error"]["message"]
        assert len(data["error"]["message"]) < 1500


async def test_a_signal_is_taken_once_and_a_bad_one_is_refused(serve):
    @workflow
    async def contract(name: str, context: Context) -> int:
        """Wait for a number."""
        return await context.wait("signed", output=int)

    api = await serve(contract)
    path = await api.begin("contract", "Acme")
    assert await api.get("/api/pending") == []
    for where, value, status in (path, "seven", 400), ("/api/sessions/none", 7, 404):
        body = {"name": "signed", "value": value}
        assert (await api.ask("POST", f"{where}/signals", body))[0] == status
    for accepted in True, False:
        receipt = await api.post(f"{path}/signals", name="signed", value=7, key="k", wait=True)
        assert (receipt["accepted"], receipt["session"]["output"]) == (accepted, 7)


async def test_waiting_for_an_answer_does_not_wait_for_a_background_call(serve):
    @tool(background=True, effect="read")
    async def research() -> str:
        """Take an hour."""
        await asyncio.Event().wait()

    api = await serve(Agent(ScriptedModel(call("research"), "On it."), name="a", tools=[research]))
    receipt = await api.post(f"{await api.begin('a')}/messages", text="Go", wait=True)
    assert (receipt["session"]["status"], receipt["session"]["text"]) == ("running", "On it.")


async def test_one_unreadable_log_does_not_hide_the_other_sessions(serve, cashier, caplog):
    class Damaged(MemoryStore):
        async def read(self, session, after=0):
            if session == "bad":
                raise StoreError("Event 3 cannot be read.")
            return await super().read(session, after)

    store, good = Damaged(), await Session(cashier, meta={"runner": "gofer"}).run("Refund")
    for id in "good", "bad":
        await store.append(id, await good.session.events())
    api = await serve(cashier, store=store)
    assert [one["id"] for one in await api.get("/api/pending")] == ["good"]
    assert "leaves out the session bad" in caplog.text


async def test_repeating_a_message_that_failed_tries_it_again(serve):
    api = await serve(Agent(ScriptedModel(GoferError("It is down."), "Hello."), name="a"))
    path = f"{await api.begin('a')}/messages"
    receipts = [await api.post(path, text="Hi", key="k", wait=True) for _ in range(3)]
    seen = [(receipt["accepted"], receipt["session"]["status"]) for receipt in receipts]
    assert seen == [(True, "failed"), (False, "done"), (False, "done")]
