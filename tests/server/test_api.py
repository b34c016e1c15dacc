import asyncio
import base64
from urllib.parse import quote

import pytest
from yarl import URL

from gofer import Agent, Runner, Session, ToolResult, tool
from gofer._config import prices
from gofer.testing import ScriptedModel, call


async def test_a_session_is_created_talked_to_listed_searched_and_deleted(serve, echo):
    api = await serve(echo)
    assert await api.get("/api/agents") == [
        {"name": "echo", "description": "Says it back.", "error": None}
    ]
    path, other = await api.begin("echo"), await api.begin("echo", "Pears")
    id = path.rpartition("/")[2]
    assert await api.runner.store.heads([id]) == {id: 1}
    state = (await api.post(f"{path}/messages", text="Apples", wait=True))["session"]
    assert (state["status"], state["text"], state["title"]) == (
        "done",
        "You said: Apples",
        "Apples",
    )
    assert [row["title"] for row in await api.get("/api/sessions")] == ["Apples", "Pears"]
    assert [row["id"] for row in await api.get("/api/sessions?search=APPLES")] == [id]
    assert [row["title"] for row in await api.get("/api/sessions?limit=1&offset=1")] == ["Pears"]
    assert [event["seq"] for event in await api.get(f"{path}/log?after=3")] == [4, 5]
    assert await api.ask("DELETE", path) == (204, None)
    assert (await api.ask("GET", path))[0] == 404
    assert (await api.get(other))["status"] == "done"


async def test_a_message_sent_many_times_with_one_key_runs_once(serve, echo):
    api = await serve(echo)
    path = await api.begin("echo")
    sends = [
        api.post(f"{path}/messages", {"Idempotency-Key": "k"}, text="Hi", wait=True),
        *(api.post(f"{path}/messages", text="Hi", key="k", wait=True) for _ in range(4)),
    ]
    receipts = await asyncio.gather(*sends)
    assert sum(receipt["accepted"] for receipt in receipts) == 1
    assert {receipt["session"]["text"] for receipt in receipts} == {"You said: Hi"}
    assert len(echo.model.requests) == 1


async def test_an_image_reaches_the_model(serve, echo):
    api = await serve(echo)
    media = [{"media_type": "image/png", "data": base64.b64encode(b"\x89PNG").decode()}]
    await api.post(f"{await api.begin('echo')}/messages", media=media, wait=True)
    assert echo.model.requests[0].messages[0].parts[0].data == b"\x89PNG"


async def test_a_run_outlives_the_request_that_began_it(serve, typist):
    api = await serve(typist.agent)
    path = await api.begin("typist")
    request = asyncio.create_task(api.post(f"{path}/messages", text="Go", wait=True))
    await typist.type("Still ")
    request.cancel()
    async with api.follow(path) as read_until:
        await typist.type("here", None)
        assert (await read_until("run_ended"))[-1]["text"] == "Still here"


async def test_approving_twice_after_a_redeploy_pays_once_and_names_who(
    serve, cashier, paid, tmp_path
):
    before = await serve(cashier, store=f"sqlite:///{tmp_path}/s.db")
    path = await before.begin("cashier", "Refund order 7")
    api = await serve(cashier, store=before.runner.store)
    [waiting] = await api.get("/api/pending")
    answer = {"id": waiting["pending"][0]["id"], "action": "approve", "by": "ann", "wait": True}
    receipts = await asyncio.gather(*(api.post(f"{path}/answers", **answer) for _ in range(2)))
    assert sorted(receipt["accepted"] for receipt in receipts) == [False, True]
    assert paid == [7]
    assert [e["by"] for e in await api.get(f"{path}/log") if e["type"] == "call_answered"] == [
        "ann"
    ]
    assert await api.get("/api/pending") == []


@pytest.mark.parametrize(
    ("answer", "told", "orders"),
    [
        ({"action": "reject", "text": "Too late."}, "Too late.", []),
        ({"action": "approve", "arguments": {"order": 8}}, "Paid 8.", [8]),
    ],
)
async def test_a_call_is_rejected_or_changed(serve, cashier, paid, answer, told, orders):
    api = await serve(cashier)
    path = await api.begin("cashier", "Refund")
    id = (await api.get(path))["pending"][0]["id"]
    receipt = await api.post(f"{path}/answers", id=id, wait=True, **answer)
    assert told in receipt["session"]["text"]
    assert paid == orders


async def test_a_tools_question_is_answered(serve):
    async def ask() -> ToolResult:
        return ToolResult.needs_input("Which colour?")

    model = ScriptedModel(call("ask"), lambda request: request.messages[-1].text)
    api = await serve(Agent(model, name="a", tools=[ask]))
    path = await api.begin("a", "Paint")
    id = (await api.get(path))["pending"][0]["id"]
    assert (await api.ask("POST", f"{path}/answers", {"id": id, "action": "approve"}))[0] == 409
    receipt = await api.post(f"{path}/answers", id=id, action="answer", text="Teal", wait=True)
    assert "Teal" in receipt["session"]["text"]


async def test_cancel_stops_a_run_and_then_has_nothing_to_do(serve, typist):
    api = await serve(typist.agent)
    path = await api.begin("typist")
    waiting = asyncio.create_task(api.post(f"{path}/messages", text="Go", wait=True))
    await typist.type("And")
    assert (await api.post(f"{path}/cancel"))["accepted"]
    assert (await waiting)["session"]["status"] == "cancelled"
    assert await api.ask("POST", f"{path}/cancel") == (
        200,
        {"accepted": False, "session": await api.get(path)},
    )


async def test_deleting_a_running_session_ends_those_who_wait(serve, typist):
    api = await serve(typist.agent)
    path = await api.begin("typist")
    body = {"text": "Go", "wait": True}
    waiting = asyncio.create_task(api.ask("POST", f"{path}/messages", body))
    await typist.type("And")
    async with api.follow(path) as read_until:
        await api.ask("DELETE", path)
        await read_until("the end of the stream")
    status, data = await waiting
    assert status == 404 or data["session"]["status"] == "cancelled"
    assert await api.get("/api/sessions") == []


async def test_a_session_deleted_by_another_process_is_gone_while_it_is_followed(serve, echo):
    api = await serve(echo)
    path = await api.begin("echo", "Hi")
    async with api.follow(path):
        await api.runner.store.delete(path.rpartition("/")[2])
        for method, route in ("GET", ""), ("GET", "/log"), ("POST", "/fork"), ("DELETE", ""):
            assert (await api.ask(method, path + route))[0] == 404
        assert (await api.ask("POST", f"{path}/messages", {"text": "Hi"}))[0] == 404
    assert await api.get("/api/sessions") == []


async def test_a_failed_run_says_why(serve):
    api = await serve(Agent(ScriptedModel(RuntimeError("no luck")), name="a"))
    state = await api.get(await api.begin("a", "Hi"))
    assert (state["status"], state["reason"]) == ("failed", "RuntimeError: no luck")


async def test_a_fork_goes_on_from_its_point_even_after_a_crash(serve, echo):
    api = await serve(echo)
    path = await api.begin("echo", "One")
    await api.post(f"{path}/messages", text="Two", wait=True)
    fork = await api.post(f"{path}/fork", at=5)
    assert (fork["writable"], fork["forked_from"]) == (True, path.rpartition("/")[2])
    await (await Session.load(fork["id"], api.runner.store)).send("Three")
    after = await serve(echo, store=api.runner.store)
    await after.runner.wait(await after.runner.session(fork["id"]))
    said = [message.text for message in echo.model.requests[-1].messages]
    assert said == ["One", "You said: One", "Three"]
    assert (await api.ask("POST", f"{path}/fork", {"at": 99}))[0] == 409


@pytest.mark.parametrize("begun_by", ["a program", "another project"])
async def test_anothers_session_is_read_but_never_run(serve, cashier, paid, begun_by):
    api = await serve(cashier)
    if begun_by == "a program":
        session = Session(cashier, store=api.runner.store)
    else:
        session = await Runner([cashier], api.runner.store, name="other").session(agent="cashier")
    [asked] = (await session.run("Refund")).pending
    path, before = f"/api/sessions/{session.id}", len(await session.events())
    state = await api.get(path)
    assert (state["status"], state["writable"]) == ("waiting", False)
    assert await api.get("/api/pending") == []
    answer = {"id": asked.id, "action": "approve"}
    for action, body in ("messages", {"text": "Hi"}), ("answers", answer), ("fork", {}):
        status, data = await api.ask("POST", f"{path}/{action}", body)
        assert (status, "another program" in data["error"]["message"]) == (409, True)
    assert (len(await session.events()), paid) == (before, [])


@pytest.mark.parametrize("id", ["telegram:1/2", "a b?c#d%2F", "ünï/log"])
async def test_any_id_fits_in_a_path(serve, echo, id):
    api = await serve(echo)
    await (await api.runner.session(id, "echo")).create()
    url = URL(f"{api.url}/api/sessions/{quote(id, safe='')}", encoded=True)
    async with api.http.get(url, headers=api.headers) as response:
        assert (await response.json())["id"] == id


async def test_runs_past_the_limit_are_refused_and_nothing_is_stored(serve, typist):
    api = await serve(typist.agent, max_runs=1)
    busy, idle = await api.begin("typist"), await api.begin("typist")
    await api.post(f"{busy}/messages", text="Go")
    async with api.request("POST", f"{idle}/messages", json={"text": "Me too"}) as response:
        assert (response.status, response.headers["Retry-After"]) == (429, "1")
        assert "max_runs" in await response.text()
    assert (await api.get(idle))["seq"] == 1
    assert (await api.post(f"{busy}/messages", text="And this"))["accepted"]


async def test_a_timeline_nests_sub_agents_and_counts_their_cost_once(serve, cashier, monkeypatch):
    monkeypatch.setattr(prices, "cost", lambda model, usage, *_: usage.input_tokens / 1000)
    boss = Agent(ScriptedModel(call("cashier", task="Refund"), "Done"), name="b", tools=[cashier])
    api = await serve(boss)
    path = await api.begin("b", "Sort it out")
    id = (await api.get(path))["pending"][0]["id"]
    await api.post(f"{path}/answers", id=id, action="approve", by="ann", wait=True)
    fork = await api.post(f"{path}/fork")
    for where in path, f"/api/sessions/{fork['id']}":
        [run] = (await api.get(f"{where}/timeline"))["runs"]
        assert (run["prompt"], run["status"]) == ("Sort it out", "done")
        assert (run["usage"]["input_tokens"], run["cost"]) == (40, pytest.approx(0.04))
        assert [(step["kind"], step["outcome"]) for step in run["steps"]] == [
            ("model", "tool_calls"),
            ("tool", "completed"),
            ("wait", "approved by ann"),
            ("model", "end"),
        ]
        [child] = run["steps"][1]["subagents"]
        assert [s["kind"] for s in child["runs"][0]["steps"]] == ["model", "wait", "tool", "model"]
    below = f"/api/sessions/{child['session']}"
    assert (await api.get(below))["text"] == "Result: Paid 7."
    assert (await api.ask("POST", f"{below}/messages", {"text": "Hi"}))[0] == 409
    assert (await api.ask("DELETE", below))[0] == 409


async def test_an_unknown_price_is_not_zero(serve):
    @tool(effect="read")
    def look() -> str:
        """Look."""
        return "Seen"

    api = await serve(Agent(ScriptedModel(call("look"), "Done"), name="a", tools=[look]))
    [run] = (await api.get(f"{await api.begin('a', 'Hi')}/timeline"))["runs"]
    assert run["cost"] is None
    assert run["steps"][1]["output"] == "Seen"
