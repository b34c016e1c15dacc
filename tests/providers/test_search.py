"""The vendors' own tools: web search, its citations and fee, and blocks that go back unchanged."""

import json

import pytest
from aiohttp import web

import gofer
from gofer import Agent, Message, Request, Session, tool
from gofer.errors import UsageError
from gofer.messages import Citation, ToolOutput
from gofer.stores import open_store
from tests.support import needs

SEARCH = {"web_search": True}
USE = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"q": "a"}}
PAGE = {"type": "web_search_result_location", "url": "https://a.example/", "title": "A"}
PAUSED = {"content": [USE], "stop_reason": "pause_turn"}


@tool(effect="read")
def weather(city: str) -> str:
    """The weather."""
    return "Rain."


def recordings():
    folder = needs.ROOT.parent / "shared/wire-extra/search"
    return sorted(folder.glob("*.json")) or [None]


@pytest.mark.parametrize("path", recordings(), ids=lambda path: path and path.stem)
async def test_a_recorded_search_decodes_and_goes_back(server, path):
    needs.shared("wire-extra")
    case = json.loads(path.read_text())
    model = gofer.model(case["model"])
    for exchange in case["exchanges"]:
        response, expect = exchange["response"], exchange["expect"]
        kind = response["content_type"].partition(";")[0]
        server.script(web.Response(text=response["body"], content_type=kind))
        *deltas, reply = [item async for item in model.stream("a")]
        assert "".join(d.text for d in deltas if d.type == "text_delta") == expect["text"]
        assert (reply.text, reply.stop_reason) == (expect["text"], expect["stop_reason"])
        assert sorted(citation.url for citation in reply.citations) == expect["citations"]
        assert reply.message.paused == expect["paused"]
        assert [c.name for c in reply.tool_calls] == [c["name"] for c in expect["tool_calls"]]
        assert reply.usage.input_tokens == expect["input_tokens"]
        assert reply.usage.web_searches or not reply.citations

        outputs = [ToolOutput(call.id, call.name, "x") for call in reply.tool_calls]
        after = Message("tool", outputs) if outputs else Message.user("b")
        await model.complete([Message.user("a"), reply.message, after])
        sent = server.seen[-1].raw.decode()
        for mark in (
            "server_tool_use",
            "web_search_tool_result",
            "web_search_call",
            "toolResponse",
        ):
            came = f'"{mark}"' if mark == "toolResponse" else f'"type":"{mark}"'
            assert (came in sent) == (came in response["body"].replace('": ', '":'))


@pytest.mark.parametrize(
    ("name", "mark", "other"),
    [
        ("sonnet", "web_search_20250305", {"type": "code_execution_20250825", "name": "code"}),
        ("gpt-6.2-sol", '"type":"web_search"', {"type": "code_interpreter"}),
        ("gemini-3.8-flash", "includeServerSideToolInvocations", {"codeExecution": {}}),
        ("openrouter:auto", '"plugins":[{"id":"web"}]', {"type": "openrouter:datetime"}),
    ],
)
async def test_a_vendors_tools_go_beside_the_agents(server, name, mark, other):
    await Agent(name, tools=[weather], options={**SEARCH, "tools": [other]}).run("Hi")
    [seen] = server.seen
    assert mark in seen.raw.decode() and b'"weather"' in seen.raw and other in seen.body["tools"]


async def test_a_table_holds_the_searchs_settings_and_false_turns_it_off(server):
    await Agent("sonnet", options={"web_search": {"max_uses": 2}}).run("Hi")
    await Agent("groq:", options={"web_search": False}).run("Hi")
    assert server.seen[0].body["tools"][0]["max_uses"] == 2
    assert not server.seen[1].body.keys() & {"tools", "web_search"}


async def test_a_search_that_cannot_be_had_is_an_error(server):
    with pytest.raises(UsageError, match="no web search of its own"):
        await Agent("groq:", options=SEARCH).run("Hi")
    with pytest.raises(UsageError, match='each have a tool "web_search"'):
        await Agent("sonnet", tools=["web_search"], options=SEARCH).run("Hi")
    with pytest.raises(UsageError, match="list of tables"):
        await Agent("sonnet", options={"tools": ["web_search"]}).run("Hi")


async def test_a_paused_search_goes_on_and_its_sources_and_fee_are_stored(server):
    usage = {"input_tokens": 1000, "server_tool_use": {"web_search_requests": 3}}
    said = {"type": "text", "text": "Rain.", "citations": [PAGE, PAGE]}
    server.script(PAUSED, {"content": [said], "stop_reason": "end_turn", "usage": usage})
    gofer.configure(prices={"claude-sonnet-5-5": {"input": 2, "output": 9, "web_searches": 20}})
    agent, store = Agent("sonnet", options=SEARCH), open_store("sqlite:///log.db")
    result = await Session(agent, "s", store).run("Weather?")
    assert (result.text, result.citations) == ("Rain.", [Citation(PAGE["url"], "A")])
    assert result.cost == pytest.approx(0.002 + 0.06)
    assert server.seen[1].body["messages"][-1] == {"role": "assistant", "content": [USE]}
    await Session(agent, "s", store).run("And then?")
    await store.close()
    assert server.seen[2].body["messages"][1]["content"] == [USE, said]


async def test_another_model_takes_over_a_paused_turn_without_its_blocks(server):
    server.script({**PAUSED, "content": [{"type": "text", "text": "I search."}, USE]})
    history = [Message.user("a"), (await gofer.model("sonnet").complete("a")).message]
    await gofer.model("opus").complete(Request(history))
    assert b"srvtoolu" not in server.seen[1].raw
    assert server.seen[1].body["messages"][-1]["role"] == "user"


async def test_a_search_left_open_does_not_spoil_the_session(server):
    server.script(PAUSED)
    model = gofer.model("sonnet")
    history = [Message.user("a"), (await model.complete("a")).message, Message.user("Stop.")]
    server.refuse(lambda seen: b"srvtoolu" in seen.raw, "srvtoolu_1 was found without a result")
    assert (await model.complete(history)).text == "OK"
