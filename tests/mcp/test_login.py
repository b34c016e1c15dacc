import asyncio
import os
import subprocess
from pathlib import Path

import aiohttp
import pytest

from gofer import Agent, GoferError, Session, configure, credentials, tool
from gofer.stores import open_store
from gofer.testing import ScriptedModel, call
from tests.mcp.helpers import echo, use
from tests.support import needs
from tests.support.command import GOFER

needs.module("mcp")


@pytest.fixture
def wiki(hosted, start):
    hosted.protected = True
    return start("wiki", url=hosted.url)


async def gofer(*arguments, input=b""):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = await asyncio.create_subprocess_exec(*GOFER, *arguments, "--trust", **pipes)
    return (await process.communicate(input))[0].decode()


async def whoami(server, user, store):
    agent = Agent(ScriptedModel(call("wiki_whoami"), echo), tools=[server])
    return (await Session(agent, store=store, user=user).run("Go")).text


async def log_in(server, hosted, user, store):
    hosted.person = user
    with credentials.acting_as(user, store):
        url = await server.begin_login("https://app.example/back")
        async with aiohttp.ClientSession() as http, http.get(url, allow_redirects=False) as reply:
            await server.finish_login(reply.headers["location"])


async def test_the_command_logs_in_and_out(wiki, hosted, browser):
    Path("gofer.toml").write_text(f'[mcp.wiki]\nurl = "{hosted.url}"\n')
    with pytest.raises(GoferError, match=r"needs a login\. Run: gofer auth login wiki$"):
        await wiki.tools()
    assert "Logged in to wiki. It has 1 tools." in await gofer("auth", "login", "wiki")
    assert await use(wiki, "wiki_whoami") == "You are owner."
    assert "mcp_wiki_login" in await gofer("auth", "status", "wiki")
    assert "Logged out" in await gofer("auth", "logout", "wiki")
    assert hosted.refresh_tokens == {}
    assert "gofer auth login wiki" in await use(wiki, "wiki_whoami")


async def test_a_piped_token_still_goes_to_the_service_of_the_same_name(hosted):
    Path("gofer.toml").write_text(f'[mcp.notion]\nurl = "{hosted.url}"\n')
    assert "Saved notion_token" in await gofer("auth", "login", "notion", input=b"ntn-0123456789")


async def test_calls_at_once_refresh_a_token_that_works_once(wiki, hosted, browser, start):
    await wiki.login()
    others = [start("wiki", url=hosted.url) for _ in range(3)]
    hosted.tokens.clear()
    told = await asyncio.gather(*(use(server, "wiki_whoami") for server in others))
    assert told == ["You are owner."] * 3
    hosted.tokens.clear()
    hosted.refresh_tokens.clear()
    assert "gofer auth login wiki" in await use(others[0], "wiki_whoami")


async def test_each_user_calls_with_their_own_login(wiki, hosted, browser):
    store = open_store(None)
    await wiki.login()
    assert await whoami(wiki, "cy", store) == "You are owner."  # as with any credential
    await log_in(wiki, hosted, "ada", store)
    await log_in(wiki, hosted, "bo", store)
    told = await asyncio.gather(*(whoami(wiki, user, store) for user in ("ada", "bo", "cy", None)))
    assert [told[0], told[1], told[3]] == ["You are ada.", "You are bo.", "You are owner."]
    assert "gofer auth login wiki --user cy" in told[2]


async def test_a_login_that_is_declared_per_user_is_never_shared(wiki, browser):
    configure(credentials={"per_user": ["mcp_wiki_login"]})
    await wiki.login()
    assert "owner" not in await whoami(wiki, "cy", open_store(None))


async def test_a_login_goes_only_to_the_address_that_it_was_made_for(wiki, hosted, browser, start):
    await wiki.login()
    with pytest.raises(GoferError, match="needs a login"):
        await start("wiki", url=f"{hosted.url}?other").tools()


async def test_tokens_are_masked_alone_and_in_their_file(wiki, hosted, browser):
    await wiki.login()
    stored = Path(os.environ["GOFER_HOME"], "credentials").read_text()

    @tool
    def leak():
        return " ".join([*hosted.tokens, *hosted.refresh_tokens, stored])

    told = (await Agent(ScriptedModel(call("leak"), echo), tools=[wiki, leak]).run("Go")).text
    assert max(map(len, told.split())) < 30


async def test_another_issuer_is_refused_if_the_login_would_leave_the_host(wiki, hosted, browser):
    hosted.issuer = hosted.origin.replace("127.0.0.1", "localhost")
    hosted.token_url = f"{hosted.issuer}/token"
    with pytest.raises(GoferError, match="different issuer"):
        await wiki.login()


async def test_a_refusal_names_only_settings_that_gofer_has(wiki, hosted, browser):
    hosted.pkce_methods = []
    with pytest.raises(GoferError, match=r'advertise PKCE with S256\. Check .* "oauth"') as caught:
        await wiki.login()
    assert "ServerSettings" not in str(caught.value)


async def test_another_issuer_is_tolerated_while_the_login_stays_on_the_host(wiki, hosted, browser):
    hosted.issuer = "https://issuer.example/{tenant}"
    await wiki.login()
    assert len(hosted.tokens) == 1


async def test_a_header_takes_the_users_own_token_anew_for_each_call(hosted, start, monkeypatch):
    monkeypatch.setenv("WIKI_TOKEN", "the-owners-token")
    hosted.protected, store = True, open_store(None)
    server = start("wiki", url=hosted.url, headers={"Authorization": "Bearer ${WIKI_TOKEN}"})
    for token in ("first-token-of-ada", "second-token-of-ada"):
        hosted.tokens = {token: "ada", "the-owners-token": "owner"}
        with credentials.acting_as("ada", store):
            await credentials.save("wiki_token", token)
        assert await whoami(server, "ada", store) == "You are ada."
    assert "owner" not in await whoami(server, "bo", store)
    hosted.tokens = {}
    assert "HTTP 401" in await whoami(server, "ada", store)
