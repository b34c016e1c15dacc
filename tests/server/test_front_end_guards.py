"""Who may use the front ends' routes, and what they refuse."""

import json

import pytest

from gofer import Runner
from gofer.testing import call
from tests.server.front_ends import PLACE, calling


class AgUi:
    path = "/ag-ui"

    def say(self, text="Hello", id="u1", chat="c", file=None, tools=None):
        source = {"type": "url", "value": file}
        content = [{"type": "document", "source": source}] if file else text
        messages = [{"id": id, "role": "user", "content": content}]
        listed = [{"name": name, **tool} for name, tool in (tools or {}).items()]
        return {"threadId": chat, "runId": "r", "messages": messages, "tools": listed}

    def approve(self, id):
        entry = {"interruptId": id, "status": "resolved", "payload": True}
        return self.say() | {"resume": [entry]}

    def result(self, id):
        message = {"id": "t", "role": "tool", "toolCallId": id, "content": "Oslo"}
        return self.say(tools={"place": PLACE}) | {"messages": [message]}


class AiSdk:
    path = "/ai-sdk"

    def say(self, text="Hello", id="u1", chat="c", file=None, tools=None):
        part = {"type": "file", "url": file} if file else {"type": "text", "text": text}
        return {"id": chat, "message": {"id": id, "role": "user", "parts": [part]}, "tools": tools}

    def _reply(self, id, **fields):
        part = {"type": "tool-any", "toolCallId": id, **fields}
        return {"id": "c", "message": {"id": "a", "role": "assistant", "parts": [part]}}

    def approve(self, id):
        return self._reply(id, state="approval-responded", approval={"id": id, "approved": True})

    def result(self, id):
        return self._reply(id, state="output-available", output="Oslo")


@pytest.fixture(params=[AgUi(), AiSdk()], ids=["ag-ui", "ai-sdk"])
def protocol(request):
    return request.param


async def post(api, protocol, agent, body):
    async with api.request("POST", f"{protocol.path}/{agent}", json=body) as response:
        return response.status, await response.text()


async def open_call(api):
    return next(iter((await api.runner.session("c")).state.calls))


def who(request):
    return request.headers.get("user")


def staff_answer(user, action, info):
    return user == "staff" or (user == info.user and action != "answer")


async def test_the_token_is_needed(serve, protocol, echo):
    stranger = (await serve(echo)).with_headers()
    assert (await post(stranger, protocol, "echo", protocol.say()))[0] == 401
    for path in "/ai-sdk/echo/c", "/ai-sdk/echo/c/stream":
        assert (await stranger.ask("GET", path))[0] == 401


async def test_a_chat_is_its_user_s_and_its_agent_s(serve, protocol, echo, cashier):
    api = await serve(echo, cashier, user=who)
    ann, bob = api.with_headers(user="ann"), api.with_headers(user="bob")
    assert "You said: Hello" in (await post(ann, protocol, "echo", protocol.say()))[1]
    for agent in "echo", "cashier":
        assert (await post(bob, protocol, agent, protocol.say(id="u2")))[0] == 404
    for path in "/ai-sdk/echo/c", "/ai-sdk/echo/c/stream":
        assert (await bob.ask("GET", path))[0] == 404
    assert (await post(ann, protocol, "cashier", protocol.say(id="u2")))[0] == 409
    assert "Did you mean" in (await post(ann, protocol, "ecko", protocol.say()))[1]


async def test_only_those_who_may_answer_approve_and_only_once(serve, protocol, cashier, paid):
    api = await serve(cashier, user=who, authorize=staff_answer)
    ann, staff = api.with_headers(user="ann"), api.with_headers(user="staff")
    await post(ann, protocol, "cashier", protocol.say())
    approval = protocol.approve(await open_call(api))
    assert ((await post(ann, protocol, "cashier", approval))[0], paid) == (403, [])
    for _ in range(2):
        assert ((await post(staff, protocol, "cashier", approval))[0], paid) == (200, [7])
    log = await ann.get("/api/sessions/c/log")
    assert [event["by"] for event in log if event["type"] == "call_answered"] == ["staff"]


async def test_a_user_runs_their_page_s_tools_without_the_right_to_answer(serve, protocol):
    api = await serve(calling("a", call("place")), user=who, authorize=staff_answer)
    ann = api.with_headers(user="ann")
    await post(ann, protocol, "a", protocol.say(tools={"place": PLACE}))
    assert (
        "Result: Oslo" in (await post(ann, protocol, "a", protocol.result(await open_call(api))))[1]
    )


async def test_a_request_that_is_sent_again_runs_once(serve, protocol, echo):
    api = await serve(echo)
    for _ in range(2):
        assert "You said: Hello" in (await post(api, protocol, "echo", protocol.say()))[1]
    assert len(echo.model.requests) == 1


async def test_the_limits_hold(serve, protocol, typist):
    api = await serve(typist.agent, max_runs=1, token="a-token-for-tests", max_body=1000)
    assert (await post(api, protocol, "typist", protocol.say("x" * 1000)))[0] == 413
    async with api.request("POST", f"{protocol.path}/typist", json=protocol.say()):
        assert (await post(api, protocol, "typist", protocol.say(chat="other")))[0] == 429


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"text": " "}, "empty"),
        ({"text": 7}, "Expected"),
        ({"chat": ""}, "length"),
        ({"id": "u1\n"}, "printable"),
        ({"file": "file:///receipt.pdf"}, "not inside the request"),
        ({"file": "data:application/zip;base64,UEsDBAAA/w=="}, "application/zip"),
        ({"tools": {"a b": PLACE}}, "cannot name a tool"),
        ({"tools": {"a": {"parameters": {"type": "array"}}}}, "Schema of an object"),
        ({"tools": {"a": {"parameters": {"properties": 7}}}}, "parameters of a"),
        ({"tools": {f"t{n}": PLACE for n in range(129)}}, "128 client tools"),
    ],
)
async def test_bad_input_is_refused_and_stores_nothing(serve, protocol, echo, fault, cause):
    api = await serve(echo)
    status, text = await post(api, protocol, "echo", protocol.say(**fault))
    assert (status, await api.runner.store.sessions()) == (400, [])
    assert cause in json.loads(text)["error"]["message"]


async def test_both_work_from_a_route_of_your_own(stack, listen, protocol, echo):
    from starlette.applications import Starlette
    from starlette.routing import Route

    from gofer.server import FrontEnds

    runner = await stack.enter_async_context(Runner([echo]))
    front_ends = FrontEnds(runner)

    def route(path, method, http="POST"):
        async def handle(request):
            return await method(request, "echo", **request.path_params, user=who(request))

        return Route(path, handle, methods=[http])

    app = Starlette(
        routes=[
            route("/ag-ui/mine", front_ends.ag_ui),
            route("/ai-sdk/mine", front_ends.ai_sdk),
            route("/chats/{id}", front_ends.ai_sdk_messages, "GET"),
            route("/chats/{id}/stream", front_ends.ai_sdk_stream, "GET"),
        ]
    )
    app.state.end_streams = lambda: None
    api = await listen(app)
    ann, bob = api.with_headers(user="ann"), api.with_headers(user="bob")
    assert "You said: Hello" in (await post(ann, protocol, "mine", protocol.say()))[1]
    assert (await post(ann, protocol, "mine", {}))[0] == 400
    assert (await post(bob, protocol, "mine", protocol.say()))[0] == 404
    assert [message["role"] for message in await ann.get("/chats/c")] == ["user", "assistant"]
    assert (await ann.ask("GET", "/chats/c/stream"))[0] == 204
