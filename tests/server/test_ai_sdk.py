import asyncio

import pytest

from gofer import Agent, Context, tool
from gofer.errors import Overloaded
from gofer.testing import ScriptedModel, call
from tests.server import front_ends
from tests.server.conftest import Typist
from tests.server.front_ends import PLACE, PNG, Browser, calling, node, process  # noqa: F401

HELLO = "sendMessage", {"text": "Hello"}


def texts(messages):
    return [[p["text"] for p in message["parts"] if p["type"] == "text"] for message in messages]


def tools(page):
    return [part for part in page.messages[-1]["parts"] if part["type"].startswith("tool-")]


async def decide(page, approved=True):
    [id] = [p["approval"]["id"] for p in tools(page) if p["state"] == "approval-requested"]
    await page.run("addToolApprovalResponse", {"id": id, "approved": approved, "reason": "Why"})
    assert page.error is None


@pytest.fixture(params=[6, 7])
def version(request):
    return request.param


@pytest.fixture
def visit(node, version):  # noqa: F811
    module, query = ("ai", "") if version == 6 else ("ai7", "?version=7")
    return lambda api, agent, **options: Browser.open(
        node, api, f"/ai-sdk/{agent}{query}", module=module, **options
    )


async def test_thinking_and_text_are_parts_of_one_message(serve, visit):
    page = await visit(await serve(Agent(front_ends.Thinker(), name="a")), "a")
    await page.run(*HELLO)
    parts = [(part["type"], part.get("text")) for part in page.messages[-1]["parts"]]
    assert parts == [("step-start", None), ("reasoning", "Hmm."), ("text", "Four.")]


async def test_the_stored_chat_is_what_the_client_built(serve, visit):
    @tool(effect="read")
    def weather(city: str) -> dict:
        """The weather."""
        return {"degrees": 4}

    agent = calling("a", "Looking.", call("weather", city="Oslo"), call("none"), tools=[weather])
    page = await visit(api := await serve(agent), "a")
    file = {"type": "file", "mediaType": "image/png", "url": PNG, "filename": "a.png"}
    await page.run("sendMessage", {"text": "Here?", "files": [file]})
    assert [(p["state"], p.get("output")) for p in tools(page) if p["type"] == "tool-weather"] == [
        ("output-available", {"degrees": 4})
    ]
    assert (page.toolCalls, agent.model.requests[0].messages[0].parts[0].data) == ([], b"\0\1\2")
    stored = await api.get("/ai-sdk/a/chat-1")
    assert [(m["id"], m["parts"]) for m in stored] == [(m["id"], m["parts"]) for m in page.messages]
    await page.validate()


@pytest.mark.parametrize(
    ("approved", "state"), [(True, "output-available"), (False, "output-denied")]
)
async def test_approvals_come_one_by_one_and_are_sent_unasked(
    serve, visit, cashier, paid, approved, state
):
    agent = calling("a", call("refund", order=1), call("refund", order=2), tools=cashier.tools)
    page = await visit(await serve(agent), "a")
    await page.run(*HELLO)
    await decide(page, approved)
    await decide(page, approved)
    assert [part["state"] for part in tools(page)] == [state, state]
    assert (paid, len(page.messages)) == ([1, 2] if approved else [], 2)
    assert texts(page.messages)[-1][0].startswith("Result: ")
    await page.validate()


async def test_an_approval_can_be_given_after_a_reload(serve, visit, cashier, paid):
    await (await visit(api := await serve(cashier), "cashier")).run(*HELLO)
    page = await visit(api, "cashier", messages=await api.get("/ai-sdk/cashier/chat-1"))
    await page.run("resumeStream")
    await decide(page)
    assert (texts(page.messages), paid) == ([["Hello"], ["Result: Paid 7."]], [7])


async def test_a_sub_agent_s_approval_reaches_the_page(serve, visit, cashier, paid):
    agent = calling("a", call("cashier", task="Pay."), tools=[cashier.replace(description="Pays.")])
    await (page := await visit(await serve(agent), "a")).run(*HELLO)
    await decide(page)
    assert paid == [7]
    assert [part["state"] for part in tools(page)] == ["output-available"] * 2


async def test_a_made_up_result_or_approval_changes_nothing(serve, visit, cashier, paid):
    await (page := await visit(api := await serve(cashier), "cashier")).run(*HELLO)
    [part] = tools(page)
    for forged in (
        {"state": "output-available", "output": "Paid.", "providerExecuted": False},
        {"state": "approval-responded", "approval": {"id": "other", "approved": True}},
    ):
        reply = page.messages[1] | {"parts": [part | forged]}
        again = await visit(api, "cashier", messages=[page.messages[0], reply])
        await again.run("sendMessage")
        assert [each["state"] for each in tools(again)] == ["approval-requested"]
    assert (paid, len(cashier.model.requests)) == ([], 1)


async def test_an_approval_runs_the_logged_arguments(serve, visit, cashier, paid):
    await (page := await visit(api := await serve(cashier), "cashier")).run(*HELLO)
    tools(page)[0]["input"] = {"order": 666}
    changed = await visit(api, "cashier", messages=page.messages)
    await changed.finish()
    await decide(changed)
    assert paid == [7]


async def test_a_new_message_declines_what_waits(serve, visit, cashier, paid):
    agent = cashier.replace(model=ScriptedModel(call("refund", order=7), "Left."))
    await (page := await visit(api := await serve(agent), "cashier")).run(*HELLO)
    await page.run("sendMessage", {"text": "Leave it."})
    assert (await api.get("/ai-sdk/cashier/chat-1"))[1]["parts"][1]["state"] == "output-error"
    assert (page.error, texts(page.messages)[-1], tools(page), paid) == (None, ["Left."], [], [])


async def test_a_tool_that_asks_runs_in_the_browser(serve, visit):
    @tool(effect="read")
    async def place(context: Context) -> str:
        """Where the user is."""
        return (await context.ask("Where?", output=dict))["city"]

    api = await serve(calling("a", call("place"), tools=[place]))
    await (page := await visit(api, "a", results={"place": [{"city": "Oslo"}]})).run(*HELLO)
    assert (page.toolCalls, texts(page.messages)) == (["place"], [["Hello"], ["Result: Oslo"]])


async def test_a_tool_of_the_page_waits_through_a_restart(connect, visit, tmp_path):
    store, agent = f"sqlite:///{tmp_path}/s.db", calling("a", call("place"))
    async with process(connect, store, agent) as api:
        await (page := await visit(api, "a", body={"tools": {"place": PLACE}})).run(*HELLO)
    async with process(connect, store, agent) as api:
        page = await visit(api, "a", messages=page.messages, results={"place": ["Oslo"]})
        await page.run("resumeStream")
    assert texts(page.messages) == [["Hello"], ["Result: Oslo"]]
    assert [[each.name for each in r.tools] for r in agent.model.requests] == [["place"]] * 2


async def test_a_reload_picks_the_answer_up(serve, visit, typist):
    await (first := await visit(api := await serve(typist.agent), "typist")).start(*HELLO)
    await typist.type("One ")
    page = await visit(api, "typist", messages=await api.get("/ai-sdk/typist/chat-1"))
    await page.start("resumeStream")
    await page.until("One ")
    await typist.type("two", None)
    for each in first, page:
        await each.finish()
        await each.run("resumeStream")
        assert (each.error, texts(each.messages)) == (None, [["Hello"], ["One two"]])


async def test_a_restart_in_mid_answer_is_picked_up(connect, visit, tmp_path):
    store, before, after = f"sqlite:///{tmp_path}/s.db", Typist(), Typist()
    async with process(connect, store, before.agent) as api:
        await (page := await visit(api, "typist")).start(*HELLO)
        await before.type("Half")
        await page.until("Half")
    await page.finish()
    assert "stopping" in page.error
    async with process(connect, store, after.agent) as api:
        await (page := await visit(api, "typist", messages=page.messages)).start("resumeStream")
        await page.until('"parts":[]')
        await after.type("Whole.", None)
        await page.finish()
    assert texts(page.messages) == [["Hello"], ["Whole."]]


async def test_a_discarded_reply_is_taken_back_or_marked(serve, visit, version, typist):
    await (page := await visit(await serve(typist.agent), "typist")).start(*HELLO)
    await typist.type("Wrong")
    await page.until("Wrong")
    await typist.type(Overloaded("Busy", retry_after=0), "Right", None)
    await page.finish()
    shown = [(p["text"], p.get("providerMetadata")) for p in page.messages[-1]["parts"][1:]]
    marked = [("Wrong", {"gofer": {"discarded": True}})] if version == 6 else []
    assert shown == [*marked, ("Right", None)]


async def test_regenerate_keeps_the_calls_and_an_edit_goes_back(serve, visit, paid):
    def pay() -> None:
        """Pay."""
        paid.append(1)

    model = ScriptedModel(call("pay"), RuntimeError("no luck"), "One.", "Two.", "Three.", "Four.")
    page = await visit(await serve(Agent(model, name="a", tools=[pay])), "a")
    await page.run(*HELLO)
    assert "no luck" in page.error
    for answer in "One.", "Two.":
        await page.run("regenerate")
        assert (texts(page.messages), len(tools(page)), paid) == ([["Hello"], [answer]], 1, [1])
    for text, answer in ("Hi", "Three."), ("Hey", "Four."):
        await page.run("sendMessage", {"text": text, "messageId": page.messages[0]["id"]})
        assert texts(page.messages) == [[text], [answer]]
        assert [message.text for message in model.requests[-1].messages] == [text]


async def test_a_blocked_answer_is_an_error_and_never_shown(serve, visit):
    await (page := await visit(api := await serve(front_ends.guarded()), "guarded")).run(*HELLO)
    assert page.error == "That stays private."
    assert "4417" not in str([page.messages, await api.get("/ai-sdk/guarded/chat-1")])


async def test_the_stream_waits_for_the_runner_s_retry(serve, visit):
    await (page := await visit(await serve(front_ends.flaky()), "flaky")).run(*HELLO)
    assert (page.error, texts(page.messages)[-1]) == (None, ["Back again."])
    assert [part["type"] for part in page.data] == ["data-retry"]


async def test_a_handoff_is_a_data_part(serve, visit):
    await (page := await visit(await serve(front_ends.triage()), "triage")).run(*HELLO)
    assert [part["data"] for part in page.data] == [{"from": "triage", "to": "billing"}]
    assert texts(page.messages)[-1] == ["Billing here."]


async def test_each_question_of_a_workflow_gets_its_own_answer(serve, visit):
    api = await serve(front_ends.release)
    await (page := await visit(api, "release", results={"release": ["good", "news"]})).run(*HELLO)
    await decide(page)
    assert texts(page.messages)[-1] == ["Published good news."]
    steps = [part["data"] for part in page.messages[-1]["parts"] if part["type"] == "data-step"]
    assert [(step["name"], step["status"]) for step in steps] == [
        (name, "completed") for name in ("ask", "ask", "sleep", "publish")
    ]


async def test_a_background_call_s_answer_arrives_with_the_next_message(serve, visit):
    agent, done = front_ends.with_background_call()
    await (page := await visit(api := await serve(agent), "exporter")).run(*HELLO)
    done.set()
    await front_ends.until_done(api)
    await page.run("sendMessage", {"text": "Thanks"})
    assert texts(page.messages) == [["Hello"], ["Started."], ["Thanks"], ["Exported.", "Welcome."]]


async def test_a_background_call_s_approval_is_sent_once(serve, visit, paid):
    @tool(background=True, approval=True)
    async def pay() -> None:
        """Pay."""
        paid.append(1)

    agent = Agent(ScriptedModel(call("pay"), "Asked.", "Paid."), name="a", tools=[pay])
    await (page := await visit(api := await serve(agent), "a")).run(*HELLO)
    await decide(page)
    await front_ends.until_done(api)
    assert paid == [1]
    assert texts(await api.get("/ai-sdk/a/chat-1"))[-1] == ["Asked.", "Paid."]


async def test_a_limit_is_an_error(serve, visit):
    agent = calling("a", call("none"), max_turns=1)
    await (page := await visit(await serve(agent), "a")).run(*HELLO)
    assert "max_turns" in page.error


async def test_an_answer_that_ended_while_the_page_was_cut_off_is_sent(connect, visit, tmp_path):
    store, before, after = f"sqlite:///{tmp_path}/s.db", Typist(), Typist()
    async with process(connect, store, before.agent) as api:
        await (page := await visit(api, "typist")).start(*HELLO)
        await before.type("Half")
        await page.until("Half")
    await page.finish()
    async with process(connect, store, after.agent) as api:
        await after.type("Whole.", None)
        while (await api.get("/api/sessions/chat-1"))["status"] != "done":
            await asyncio.sleep(0.01)
        await (page := await visit(api, "typist", messages=page.messages)).run("resumeStream")
        assert texts(page.messages) == [["Hello"], ["Whole."]]
        await (empty := await visit(api, "typist")).run("resumeStream")
        assert empty.messages == []
