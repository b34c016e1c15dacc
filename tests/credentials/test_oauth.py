import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from gofer import GoferError, configure, credentials
from gofer._config.settings import home
from gofer.credentials import _oauth
from gofer.stores import MemoryStore
from tests.support.command import GOFER
from tests.support.damage import MISSING, Fault, faults
from tests.support.needs import program
from tests.support.npm import node_file

BACK = "http://127.0.0.1:1/back"


@pytest.fixture(scope="module")
def real_server():
    script = node_file("oauth2-mock-server/dist/oauth2-mock-server.mjs")
    command = [program("node"), script, "-a", "127.0.0.1", "-p", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(line.split()[-1] for line in server.stdout if "listening" in line)
        finally:
            server.kill()


@pytest.fixture
def real(real_server):
    (home() / "config.toml").write_text(
        f'[credentials.oauth.a_token]\nclient_id = "app"\nscopes = ["read"]\n'
        f'authorize_url = "{real_server}/authorize"\ntoken_url = "{real_server}/token"\n'
    )


@pytest.fixture
async def strict(monkeypatch):
    """The device flow, and refresh tokens that work once."""
    state = SimpleNamespace(issued=0, refreshes=0, lifetime=3600, polls=[], down=False)
    state.asked, state.answer = asyncio.Event(), asyncio.Event()
    state.answer.set()

    async def handle(request):
        form, error = await request.post(), None
        if state.down:
            return web.Response(status=503, text="Down")
        if form.get("client_id") != "app":
            error = "invalid_client"
        elif request.path == "/device":
            offer = {"device_code": "d", "user_code": "AB-12", "verification_uri": "https://here"}
            return web.json_response(offer | {"interval": 0, "expires_in": 600})
        elif form["grant_type"] == "refresh_token":
            state.refreshes += 1
            state.asked.set()
            await asyncio.gather(state.answer.wait(), asyncio.sleep(0.2))
            error = form["refresh_token"] != f"refresh-{state.issued}" and "invalid_grant"
        elif form["grant_type"].endswith(":device_code") and form["device_code"] == "d":
            error = state.polls and state.polls.pop(0)
        else:
            error = "unsupported_grant_type"
        if error:
            return web.json_response({"error": error}, status=400)
        state.issued += 1
        tokens = {"access_token": f"t{state.issued}", "refresh_token": f"refresh-{state.issued}"}
        return web.json_response(tokens | {"expires_in": state.lifetime})

    monkeypatch.setattr(_oauth, "_SLOWER", 0.01)
    async with RawTestServer(handle, host="127.0.0.1") as server:
        urls = {f"{name}_url": str(server.make_url(f"/{name}")) for name in ("token", "device")}
        configure(credentials={"oauth": {"a_token": {"client_id": "app", **urls}}})
        yield state


async def log_in_expired(strict):
    strict.lifetime = 1e-6
    await credentials.device_login("a_token", lambda *_: None)
    strict.lifetime = 3600


async def browse(url, follow=False):
    async with aiohttp.ClientSession() as browser, browser.get(url, allow_redirects=follow) as page:
        return page.headers.get("Location")


def change_file(name, **changes):
    path = home() / "credentials"
    entries = json.loads(path.read_text())
    path.write_text(json.dumps(entries | {name: entries[name] | changes}))


async def test_the_command_logs_in_through_the_browser_and_the_token_is_refreshed(real):
    login = await asyncio.create_subprocess_exec(*GOFER, "auth", "login", "a_token", stderr=-1)
    await login.stderr.readline()
    url = (await login.stderr.readline()).decode().strip()
    assert "code_challenge_method=S256" in url
    await browse(url, follow=True)
    assert await login.wait() == 0
    assert (await credentials.require("a_token")).count(".") == 2
    change_file("a_token", access_token="old", renew_at=1, expires_at=1)
    assert (await credentials.require("a_token")).count(".") == 2


async def test_a_login_ends_once_and_only_for_who_began_it(real):
    store = MemoryStore()
    with credentials.acting_as("ann", store):
        back = await browse(await credentials.begin_login("a_token", BACK))
    with credentials.acting_as("bob", store), pytest.raises(GoferError, match="someone else's"):
        await credentials.finish_login("a_token", back)
    with credentials.acting_as("ann", store):
        with pytest.raises(GoferError):
            await credentials.finish_login("a_token", re.sub("state=", "state=x", back))
        await credentials.finish_login("a_token", back)
        assert await credentials.find("a_token")
        with pytest.raises(GoferError, match="used up"):
            await credentials.finish_login("a_token", back)
    assert await credentials.find("a_token") is None


async def test_the_server_checks_the_verifier(real):
    back = await browse(await credentials.begin_login("a_token", BACK))
    change_file("a_token?", verifier="x" * 64)
    with pytest.raises(GoferError, match="does not match"):
        await credentials.finish_login("a_token", back)


async def test_the_device_flow_waits_for_the_person(strict):
    shown, strict.polls = [], ["authorization_pending", "slow_down", "access_denied"]
    with pytest.raises(GoferError, match="access_denied"):
        await credentials.device_login("a_token", lambda *what: shown.append(what))
    await credentials.device_login("a_token", lambda *what: None)
    assert shown == [("https://here", "AB-12")] and await credentials.find("a_token") == "t1"


@pytest.mark.parametrize("as_user", ["", "with c.acting_as('ann', 'sqlite:///a.db'): "])
async def test_many_processes_and_tasks_refresh_once(strict, as_user):
    if as_user:
        with credentials.acting_as("ann", "sqlite:///a.db"):
            await log_in_expired(strict)
    else:
        await log_in_expired(strict)
    Path("many.py").write_text(
        "import asyncio\nimport aiohttp\nfrom gofer import credentials as c\nasync def main():\n"
        "    print(flush=True); input()\n"
        f"    {as_user}print(*set(await asyncio.gather(*(c.find('a_token') for _ in range(10)))))\n"
        "asyncio.run(main())"
    )
    start = asyncio.create_subprocess_exec
    children = [await start(sys.executable, "many.py", stdin=-1, stdout=-1) for _ in range(3)]
    for child in children:
        await child.stdout.readline()
    said = await asyncio.gather(*(child.communicate(b"\n") for child in children))
    assert [out.strip() for out, _ in said] == [b"t2"] * 3 and strict.refreshes == 1


@pytest.mark.parametrize("style", ["form", "basic", "basic_json"])
async def test_the_client_secret_goes_where_the_server_wants_it(style):
    async def handle(request):
        is_json = request.content_type == "application/json"
        body = await request.json() if is_json else await request.post()
        client = (
            body.get("client_id"),
            body.get("client_secret"),
            request.headers.get("Authorization"),
        )
        basic = None, None, "Basic YXBwOnMlMkIx"  # app:s%2B1
        if client != (("app", "s+1", None) if style == "form" else basic):
            return web.json_response({"error": "invalid_client"}, status=401)
        assert is_json == (style == "basic_json")
        token = "refreshed-by-the-server" if body.get("refresh_token") == "r" else "first"
        tokens = {"access_token": token, "refresh_token": "r", "expires_in": 1e-6}
        return web.json_response(tokens)

    async with RawTestServer(handle, host="127.0.0.1") as server:
        url = str(server.make_url("/"))
        app = {"client_id": "app", "token_url": url, "authorize_url": url, "style": style}
        configure(credentials={"oauth": {"a_token": app}, "per_user": ["a_token_client_secret"]})
        await credentials.save("a_token_client_secret", "s+1")
        with credentials.acting_as("ann", MemoryStore()):
            state = re.search(r"state=[\w-]+", await credentials.begin_login("a_token", BACK))[0]
            await credentials.finish_login("a_token", f"{BACK}?code=c&{state}")
            assert await credentials.find("a_token") == "refreshed-by-the-server"


async def test_a_cancelled_refresh_loses_no_token(strict):
    await log_in_expired(strict)
    strict.answer.clear()
    first = asyncio.create_task(credentials.find("a_token"))
    await strict.asked.wait()
    first.cancel()
    strict.answer.set()
    assert await credentials.find("a_token") == "t2" and strict.refreshes == 1


async def test_a_login_outlasts_an_outage_and_a_dead_process(strict):
    await log_in_expired(strict)
    strict.down = True
    with pytest.raises(GoferError, match="503"):
        await credentials.find("a_token")
    strict.down = False
    change_file("a_token", claimed_until=1.0)
    assert await credentials.find("a_token") == "t2"


async def test_a_revoked_login_says_so_and_is_not_tried_again(strict):
    await log_in_expired(strict)
    strict.issued += 1
    for _ in range(2):
        with pytest.raises(GoferError, match="Log in again"):
            await credentials.find("a_token")
    assert strict.refreshes == 1


async def test_a_damaged_reply_gives_a_usable_token_or_a_clear_error():
    offer = {"device_code": "d", "user_code": "AB", "verification_uri": "https://here"}
    sound = {"/device": offer | {"interval": 0}, "/token": {"access_token": "t", "expires_in": 99}}
    refused = [
        Fault(("/device", "interval"), 1e308),
        Fault(("/device", "user_code"), MISSING),
        Fault(("/token", "access_token"), "a\r\nb"),
        Fault(("/token", "other"), "DEEP"),
    ]

    async def handle(request):
        text = json.dumps(fault(sound).get(request.path))
        return web.Response(text=text.replace('"DEEP"', "[" * 100_000))

    async with RawTestServer(handle, host="127.0.0.1") as server:
        urls = {f"{name}_url": str(server.make_url(f"/{name}")) for name in ("token", "device")}
        configure(credentials={"oauth": {"a_token": {"client_id": "app", **urls}}})
        for fault in [*refused, *faults(sound, 25, lambda path: path[0] == "/token")]:
            try:
                await credentials.device_login("a_token", lambda *_: None)
                token = await credentials.require("a_token")
            except GoferError as error:
                assert "The login for a_token" in str(error), fault
            else:
                assert fault not in refused and token.isprintable(), fault
