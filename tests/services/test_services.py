import asyncio
import json
import random
import re
import runpy
import time
from pathlib import Path

import pytest
from aiohttp import web

from gofer import Agent, credentials
from gofer.errors import UsageError
from gofer.services import ServiceError
from gofer.services.github import GitHub
from gofer.services.honeybadger import Honeybadger
from gofer.services.linear import Linear
from gofer.services.notion import Notion
from gofer.services.sentry import Sentry
from gofer.services.slack import Slack
from gofer.stores import MemoryStore
from gofer.testing import ScriptedModel, call
from tests.services.daily import DAILY, PULL, use
from tests.support.needs import ROOT
from tests.support.services import PAGE, TICKET, TOKEN, reply


@pytest.mark.parametrize(("name", "arguments", "words"), DAILY, ids=[row[0] for row in DAILY])
async def test_each_tool_works_and_has_its_true_effect(apis, name, arguments, words):
    ended = await use(name, arguments)
    assert ended.outcome == "completed" and words in ended.text, ended.text
    assert "4242" not in ended.text and "node_id" not in ended.text
    changes = {"create", "comment", "review", "post", "append", "update", "resolve"}
    refused = (await use(name, arguments, "read_only")).outcome == "denied"
    assert refused == (name.split("_")[1] in changes)


@pytest.mark.parametrize(
    ("service", "arguments", "reads"),
    [
        ("github", {"method": "GET", "path": "/user"}, True),
        ("github", {"method": "DELETE", "path": "/user"}, False),
        ("github", {"method": "POST", "path": "/graphql", "body": {"query": "{ a }"}}, True),
        ("github", {"method": "POST", "path": "/user/repos", "body": {"query": "{ a }"}}, False),
        ("linear", {"query": "{ teams { id } }"}, True),
        ("linear", {"query": "# read\nquery A { a },mutation B { b }"}, False),
        ("notion", {"method": "POST", "path": "/v1/search"}, True),
        ("notion", {"method": "POST", "path": "/pages?x=/search"}, False),
        ("slack", {"method": "users.info"}, True),
        ("slack", {"method": "chat.delete"}, False),
        ("slack", {"method": "chat.delete?x=users.info"}, False),
    ],
)
async def test_read_only_mode_lets_only_reading_requests_out(apis, service, arguments, reads):
    await use(f"{service}_request", arguments, "read_only")
    assert bool(apis[service].seen) == reads


async def test_listings_follow_pages_on_their_own_host(apis):
    assert len(await GitHub().search_issues("x")) == 5
    assert len(await GitHub().search_issues("x", limit=3)) == 3
    for listing in (
        Slack().list_channels(),
        Notion().search(),
        Linear().search_issues("x"),
        Sentry().list_issues(),
        Honeybadger().list_faults(1),
    ):
        assert len(await listing) == 3


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("github_read_issue", PULL | {"repo": "acme/private"}, "no access"),
        ("github_read_issue", PULL | {"repo": "../.."}, "empty"),
        ("slack_post", {"channel": "#closed", "text": "x"}, "/invite"),
        ("slack_list_channels", {"private": True}, "groups:read"),
        ("slack_read_history", {"channel": "nope"}, "no channel"),
        ("notion_read_page", {"page": "f" * 32}, "not shared"),
        ("linear_read_issue", {"issue": "ENG-1"}, "Check the ids"),
        ("linear_create_issue", {"team": "X", "title": "T"}, "ENG"),
        ("sentry_read_issue", {"issue": "6"}, "de.sentry.io"),
        ("honeybadger_list_faults", {"project": 2}, "member"),
    ],
)
async def test_a_failure_says_what_to_do(apis, name, arguments, words):
    ended = await use(name, arguments)
    assert ended.outcome == "failed" and words in ended.text, ended.text


async def test_a_wrong_token_says_how_to_replace_it(apis):
    for work in (GitHub("x").search_issues, Slack("x").search, Linear("x").search_issues):
        with pytest.raises(ServiceError, match="gofer auth login"):
            await work("x")
    with pytest.raises(UsageError, match="empty"):
        await GitHub("").search_issues("x")


@pytest.mark.parametrize("failure", ["drop", 502])
@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
async def test_a_write_is_sent_once(apis, method, failure):
    await GitHub().read_diff("acme/shop", 7)  # so that the connection is one from the pool
    apis["github"].next = [failure if failure == "drop" else reply({}, failure)]
    ended = await use("github_request", {"method": method, "path": "/x"})
    assert "may have been made" in ended.text and len(apis["github"].seen) == 2


async def test_a_read_is_tried_again(apis):
    apis["github"].next = ["drop", reply({}, 503)]
    assert "diff" in await GitHub().read_diff("acme/shop", 7)


async def test_rate_limits_are_waited_out_unless_long(apis):
    apis["github"].next = [reply({"message": "secondary rate limit"}, 403, Retry_After="0.2")]
    began = time.monotonic()
    assert await GitHub().comment("acme/shop", 7, "Hi")
    assert time.monotonic() - began >= 0.2
    apis["linear"].next = [reply({"errors": [{"extensions": {"code": "RATELIMITED"}}]}, 400)]
    assert await Linear().search_issues("x")
    reset = str(int(time.time()) + 3000)
    apis["honeybadger"].next = [reply({}, 403, X_RateLimit_Remaining="0", X_RateLimit_Reset=reset)]
    with pytest.raises(ServiceError, match=r"rate limit. Try again in \d{4} s"):
        await Honeybadger().list_projects()


async def test_a_limit_that_names_no_time_gets_the_pause_that_the_service_asks(apis, monkeypatch):
    monkeypatch.setattr(GitHub, "_PAUSE", 0.2)
    apis["github"].next = [reply({"errors": [{"type": "RATE_LIMITED"}]}), reply({"data": {"a": 1}})]
    began = time.monotonic()
    assert await GitHub().request("POST", "/graphql", body={"query": "{ a }"}) == {"data": {"a": 1}}
    assert time.monotonic() - began >= 0.2


async def test_an_overloaded_notion_is_asked_again(apis):
    apis["notion"].next = [reply({"code": "service_overload"}, 529)]
    assert await Notion().append(PAGE, "a") == "Added 1 blocks."
    apis["notion"].next = [reply({}, 522), reply({}, 503, Retry_After="600")]
    with pytest.raises(ServiceError, match="503"):
        await Notion().search()
    assert len(apis["notion"].seen) == 4


@pytest.mark.parametrize("page", [True, False])
async def test_a_login_page_is_no_success(apis, page):
    html = web.Response(text="\n<!DOCTYPE html><p>Sign in", content_type="text/html")
    apis["github"].next = [html if page else reply({}, 303, Location="/done")]
    with pytest.raises(ServiceError, match=r"base_url.*may have been made"):
        await GitHub().create_issue("acme/shop", "T")


async def test_a_list_of_errors_may_be_the_answer(apis):
    apis["github"].next = [reply(answer := {"errors": [{"line": 3, "kind": "Invalid pattern"}]})]
    assert await GitHub().request("GET", "/repos/acme/shop/codeowners/errors") == answer


async def test_things_are_known_by_what_people_paste(apis):
    thread = await Slack().read_thread("<#C0000002|ops>", "1.0")
    assert [message["text"] for message in thread] == ["m1", "m2", "m3", "m4"]
    assert await Slack().read_history("OPS", 1) == [{"ts": "3.0", "text": "m3"}]
    assert (await Linear().read_issue(f"{TICKET['url']}/cart"))["identifier"] == "ENG-9"
    assert [item async for item in GitHub().items("/x", limit=0)] == []


async def test_linear_gets_bearer_only_with_oauth():
    tokens = ("lin_api_a", "a" * 40, "lin_oauth_a", "a" * 64)
    bearer = [Linear().headers(token)["Authorization"] != token for token in tokens]
    assert bearer == [False, False, True, True]


async def test_a_model_cannot_bring_a_token_of_its_own(apis):
    ended = await use("slack_request", {"method": "search.messages", "arguments": {"token": "x"}})
    assert "Leave the token out" in ended.text and not apis["slack"].seen


async def test_a_preview_cannot_steer_the_terminal():
    model = ScriptedModel(call("linear_comment", issue="ENG-9", body="a\x1b[2K\rissue: b"))
    result = await Agent(model, tools=["linear"], approval="ask_before_changes").run("Go")
    assert result.pending[0].preview.endswith("body: a\\x1b[2K\n    issue: b")


async def test_the_token_stays_at_home(apis):
    home, other = apis["github"], apis["sentry"]
    for path in (other.url, other.url.removeprefix("http:"), "/a/../../b", "/%2e%2e/b"):
        with pytest.raises(UsageError, match="only to paths"):
            await GitHub().request("GET", path)
    home.next = [reply({}, 301, Location="/moved"), reply({}, 302, Location=f"{other.url}/log")]
    other.next = [web.Response(text="log")]
    assert await GitHub().request("GET", f"{home.url}/x") == "log"
    home.next = [reply({}, 307, Location=other.url)]
    with pytest.raises(ServiceError, match="not followed"):
        await GitHub().request("POST", "/x", body={})
    assert [r.auth for r in home.seen + other.seen] == [f"Bearer {TOKEN}"] * 3 + [None]


async def test_a_token_that_comes_back_is_masked(apis):
    apis["github"].next = [reply({"message": f"Bad {TOKEN}"}, 400)]
    assert "Bad [secret]" in (await use("github_read_diff", PULL)).text
    apis["github"].next = [reply({"message": "x" * 590 + TOKEN}, 400)]
    assert TOKEN[:9] not in (await use("github_read_diff", PULL)).text


async def test_model_text_pings_nobody(apis):
    text = "<!channel> <@U1> <!subteam^S1> @here <https://a.example/?b|link> a@here.example"
    await use("slack_post", {"channel": "#ops", "text": text})
    blocks = [{"type": "broadcast", "range": "here"}, {"type": "mrkdwn", "text": "<!here> @ops"}]
    for given in (blocks, json.dumps(blocks).replace("<", "\\u003c")):
        arguments = {"channel": "#ops", "blocks": given, "link_names": True, "text": "<@U1>"}
        await use("slack_request", {"method": "chat.postMessage", "arguments": arguments})
    plain, *general = [request.body for request in apis["slack"].seen]
    assert plain["text"].endswith(" <https://a.example/?b|link> a@here.example")
    for sent in (plain["text"], *(f"{body} {json.loads(body['blocks'])}" for body in general)):
        for ping in ("<!", "<@", " @here", "@ops", "broadcast", "link_names", "u003c"):
            assert ping not in sent


async def test_long_text_reaches_notion_whole(apis):
    lines = [f"line {n}" for n in range(250)] + ["😀" * 5000, "語" * 400_000]
    await Notion().create_page(PAGE, "T", "\n".join(lines))
    blocks = [block for request in apis["notion"].seen for block in request.body["children"]]
    sent = "".join(t["text"]["content"] for b in blocks for t in b["paragraph"]["rich_text"])
    assert sent == "".join(lines)
    apis["notion"].next = [reply({}), reply({}, 500)]
    with pytest.raises(ServiceError, match="first 100 blocks were written"):
        await Notion().append(PAGE, "a\n" * 150)


async def test_markdown_becomes_blocks(apis):
    await Notion().append(PAGE, "## A\r\n- [x] b\n1. **c**\n```py\n# d\n```\n> e\n---")
    blocks = apis["notion"].seen[0].body["children"]
    kinds = ["heading_2", "to_do", "numbered_list_item", "code", "quote", "divider"]
    assert [block["type"] for block in blocks] == kinds
    assert blocks[1]["to_do"]["checked"] and blocks[3]["code"]["language"] == "python"
    marks = [*"#*`~[]()-> \nx😀", "```", "1. ", "https://a"]
    noise = "".join(random.Random(1).choices(marks, k=30_000))
    assert "Added" in await Notion().append(PAGE, noise)


async def test_each_session_sends_its_own_users_token(apis):
    store = MemoryStore()
    for user in ("ann", "bob"):
        with credentials.acting_as(user, store):
            await credentials.save("github_token", f"token-of-{user}")
    users = ("ann", "bob", "eve")
    ended = await asyncio.gather(
        *(use("github_read_diff", PULL, user=u, store=store) for u in users)
    )
    assert sorted(r.auth for r in apis["github"].seen) == [
        f"Bearer token-of-{u}" for u in users[:2]
    ]
    assert 'No github_token for the user "eve"' in ended[2].text
    assert (await use("github_read_diff", PULL, user="telegram:123")).outcome == "completed"


@pytest.mark.parametrize("way", ["in Python", "by name", "its own"])
async def test_a_seventh_service_is_one_dropped_in_file(apis, monkeypatch, way):
    page = (ROOT / "docs/guides/services.md").read_text()
    path, code = re.search(r'```python title="(.*?)"\n(.*?)```', page, re.S).groups()
    path = "agents/builds/tools/buildkite.py" if way == "its own" else path
    for folder in (Path(path).parent, Path("agents/builds")):
        folder.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(code + "\nfrom gofer.services.github import GitHub\nhelper = GitHub()")
    Path("agents/builds/agent.toml").write_text('tools = ["buildkite"]' * (way == "by name"))
    monkeypatch.setenv("BUILDKITE_BASE_URL", apis["github"].url)
    monkeypatch.setenv("BUILDKITE_TOKEN", "its-own")
    apis["github"].next = [reply([{"web_url": "build-1"}])]
    model = ScriptedModel(call("buildkite_failed_builds", organization="acme"), "Done")
    agent = Agent(tools=["buildkite"]) if way == "in Python" else Agent.load("builds")
    await agent.replace(model=model).run("Go")
    assert len(model.requests[0].tools) == 2
    (seen,) = apis["github"].seen
    assert (seen.path, seen.query) == ("/v2/organizations/acme/builds", {"state": "failed"})
    assert "build-1" in str(model.requests[1].messages)
    assert "runs our builds" in model.requests[0].system


@pytest.mark.parametrize("url", ["github.example.com", "ftp://127.0.0.1", "http://127.0.0.1:99999"])
async def test_a_wrong_address_is_refused(url):
    with pytest.raises(UsageError):
        await GitHub("x", base_url=url).request("GET", "/user")


async def test_the_prompt_describes_the_service():
    model = ScriptedModel("Hi")
    await Agent(model=model, tools=["notion"]).run("Hi")
    for words in (Notion.DESCRIPTION, Notion.DOCS_URL, Notion.AUTH_NAME):
        assert words in model.requests[0].system


async def test_the_incident_example(apis, monkeypatch):
    def last(request):
        return str(request.messages[-1])

    def file_it(request):
        assert "cart.py:4" in last(request)
        return call("linear_create_issue", team="ENG", title="KeyError in total")

    def post_it(request):
        assert TICKET["url"] in last(request)
        return call("slack_post", channel="#ops", text=f"Filed {TICKET['url']}")

    def approve(question):
        assert "title: KeyError in total" in question and not apis["linear"].seen
        asked.append(question)
        return "y"

    asked, main = [], runpy.run_path(str(ROOT / "examples/incident.py"))["main"]
    model = ScriptedModel(call("sentry_read_issue", issue="SHOP-1A"), file_it, post_it, "Done")
    monkeypatch.setitem(main.__globals__, "agent", main.__globals__["agent"].replace(model=model))
    monkeypatch.setattr("builtins.input", approve)
    await main("SHOP-1A", "ENG", "#ops")
    assert len(asked) == sum("issueCreate" in r.body["query"] for r in apis["linear"].seen) == 1
    assert [r.body["text"] for r in apis["slack"].seen] == [f"Filed {TICKET['url']}"]


@pytest.mark.parametrize("entry", [GitHub, GitHub()], ids=["class", "client"])
def test_a_client_among_the_tools_points_to_its_tools(entry):
    with pytest.raises(UsageError, match=r"GitHub\(\)\.tools\(\)"):
        Agent(tools=[entry])
