"""`gofer auth`."""

import asyncio
import contextlib
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gofer import credentials
from gofer._cli.common import command_store, json_option, print_rows, store_option, trust_option
from gofer._config.settings import settings
from gofer._project.registry import mcp_servers
from gofer._project.trust import enter
from gofer._secrets.current_user import acting
from gofer._util import textfile
from gofer._util.hints import did_you_mean
from gofer._util.terminal import plain
from gofer.credentials._chain import locate, place_of
from gofer.credentials._config import checked_name, config, plain_name
from gofer.credentials._vaults import OAuthGrant, kept_by_users, login_name, owners_file
from gofer.errors import GoferError, UsageError

if TYPE_CHECKING:
    from gofer.mcp import Server

T = TypeVar("T")
_OTHERS = {
    **{name: f"{name}_token" for name in ("github", "slack", "notion", "sentry", "honeybadger")},
    "linear": "linear_api_key",
    "telegram": "telegram_bot_token",
    "discord": "discord_bot_token",
    "slack_bot": "slack_bot_token",
    "slack_app": "slack_app_token",
    "brave": "brave_api_key",
}
_TERMINAL_LINE = 4095 if sys.platform == "linux" else 1023  # it drops the rest without a word
user_option = click.option("--user", help="Act on this user's secrets in the store.")


@click.group()
def auth() -> None:
    """Log in to providers, services, channels and MCP servers."""


@auth.command(context_settings={"allow_extra_args": True})
@click.argument("name")
@click.option("--device", is_flag=True, help="With OAuth: type a code on any device.")
@click.option("--paste", is_flag=True, help="Ask for a token although OAuth is set up.")
@user_option
@store_option
@trust_option
def login(
    name: str, device: bool, paste: bool, user: str | None, store: str | None, trust: bool
) -> None:
    """Save the secret of NAME (anthropic, github, telegram, my_token …), typed or piped in.

    If NAME is an MCP server of the settings, log in to it in the browser.
    """
    enter(trust)
    if click.get_current_context().args:
        raise UsageError("A secret on the command line stays in the shell's history. Pipe it in.")
    piped = ""
    if not (paste or device) and (server := _mcp_server(name)):
        # "notion" may be a service too, whose token is what is piped in.
        piped = _read_secret(name) if _is_credential(name) and not sys.stdin.isatty() else ""
        if not piped.strip():
            _run(partial(_mcp_login, server), user, store)
            return
    name = _credential(name)
    app = None if paste or piped else config().oauth.get(name)
    secret = None if app or device else piped or _read_secret(name)

    async def work() -> None:
        if secret is not None:
            await credentials.save(name, secret)
        elif app and app.authorize_url and not device:
            await _browser_login(name, app.port)
        else:
            await credentials.device_login(name, _show_code)
        click.echo(
            plain(f"Saved {name} " + (f"for {user}." if user else f"in {owners_file().path}."))
        )
        if (found := await locate(name)) and found.source == "environment":
            click.echo(f"{name.upper()} is set too, and comes first.", err=True)

    _run(work, user, store)


@auth.command()
@click.argument("name")
@user_option
@store_option
@trust_option
def logout(name: str, user: str | None, store: str | None, trust: bool) -> None:
    """Forget the saved secret of NAME. It stays valid until you revoke it with its issuer."""
    enter(trust)
    if server := _mcp_server(name):
        had_login = _run(server.logout, user, store)
        click.echo(
            plain(f"Logged out of {name}." if had_login else f"No login to {name} is saved.")
        )
        return
    name = _credential(name)

    async def work() -> None:
        click.echo(f"Forgot {name}." if await credentials.delete(name) else f"No {name} is saved.")
        if found := await locate(name):
            click.echo(f"One is still found in: {place_of(name, found)}.", err=True)

    _run(work, user, store)


@auth.command()
@click.argument("name", required=False)
@user_option
@store_option
@trust_option
@json_option
def status(
    name: str | None, user: str | None, store: str | None, trust: bool, as_json: bool
) -> None:
    """Say where each secret comes from, offline. With NAME, exit 1 if it cannot be used."""
    enter(trust)
    saved = [key for key in owners_file().entries() if not key.endswith("?")]
    every = {*_known().values(), *saved, *config().oauth, *config().per_user}

    async def work() -> list[dict[str, Any]]:
        if name and _mcp_server(name):
            if await locate(login_name(name)) or not _is_credential(name):
                return [await _row(login_name(name))]
        if who := acting.get():
            every.update(await kept_by_users(who.store))
        return [await _row(key) for key in ([_credential(name)] if name else sorted(every))]

    rows = [row for row in _run(work, user, store) if name or row["source"]]
    print_rows(rows, ["credential", "source", "state"], as_json)
    if not rows and not as_json:
        click.echo("No credentials. Run: gofer auth login NAME")
    if name and rows[0]["state"] in ("missing", "expired"):
        sys.exit(1)


async def _row(name: str) -> dict[str, Any]:
    found = await locate(name)
    state = "set" if found else "missing"
    if found and isinstance(found.secret, OAuthGrant) and found.secret.expired:
        state = "will refresh" if found.secret.refresh_token else "expired"
    return {"credential": name, "source": found and place_of(name, found), "state": state}


def _run(work: Callable[[], Awaitable[T]], user: str | None, url: str | None) -> T:
    if url and user is None:
        raise UsageError("--store holds users' secrets. Name one with --user.")

    async def main() -> T:
        if user is None:
            return await work()
        async with contextlib.AsyncExitStack() as stack:
            store = command_store(url)
            stack.push_async_callback(store.close)
            stack.enter_context(credentials.acting_as(user, store))
            return await work()

    return asyncio.run(main())


def _mcp_server(name: str) -> "Server | None":
    """The server of this name, unless it gets its secrets some other way than by a login."""
    try:
        servers: dict[str, Server] = {key.lower(): item for key, item in mcp_servers().items()}
    except UsageError:
        if _is_credential(name):  # a flaw in the servers' settings is not this login's concern
            return None
        raise
    server = servers.get(name.lower())
    if server and not server._link.address.takes_login and _is_credential(name):
        return None  # "github" may well be both a server and the token that it is given
    return server


def _is_credential(name: str) -> bool:
    name = plain_name(name)
    return name in _known() or name.endswith(("_token", "_key", "_secret"))


async def _mcp_login(server: "Server") -> None:
    try:
        await server.login()
        click.echo(plain(f"Logged in to {server.name}. It has {len(await server.tools())} tools."))
    finally:
        await server.close()


def _known() -> dict[str, str]:
    from gofer.providers._vendors import VENDORS, Vendor, credential_of

    known = {name: credential_of(name, vendor) for name, vendor in VENDORS.items()}
    for name, table in settings().providers.items():
        own = table.get("credential") if isinstance(table, dict) else None
        known[name] = str(own or known.get(name) or credential_of(name, Vendor())).lower()
    short = {key.removesuffix("_api_key"): key for key in known.values()}
    return short | {name.lower().replace("-", "_"): key for name, key in known.items()} | _OTHERS


def _credential(name: str) -> str:
    name, known = checked_name(name), _known()
    if name not in known and "_" not in name and name not in owners_file().entries():
        hint = did_you_mean(name, known)
        raise UsageError(f"Unknown name. {hint} Or give a credential's full name: stripe_api_key.")
    return known.get(name, name)


def _read_secret(name: str) -> str:
    if not sys.stdin.isatty():
        return textfile.decode(sys.stdin.buffer.read(100_000), "standard input")
    try:
        secret = str(click.prompt(f"{name} (not shown)", hide_input=True, err=True))
    except click.Abort:
        click.echo(err=True)
        sys.exit(130)
    if len(secret.encode(errors="replace")) >= _TERMINAL_LINE:
        raise UsageError("The terminal has cut this secret short. Pipe it in.")
    return secret


def _show_code(address: str, code: str) -> None:
    click.echo(plain(f"Open {address} and enter the code {code}"), err=True)


async def _browser_login(name: str, port: int) -> None:
    from urllib.parse import parse_qs, urlsplit

    from aiohttp import web

    from gofer.credentials._oauth import LOGIN_SECONDS

    arrived: asyncio.Queue[str] = asyncio.Queue()
    state: list[str] = []

    async def callback(request: web.BaseRequest) -> web.Response:
        if request.path != "/callback" or request.query.get("state") not in state:
            return web.Response(status=404, text="This is not the login that gofer waits for.")
        arrived.put_nowait(request.raw_path)
        return web.Response(text="You can close this page and go back to the terminal.")

    runner = web.ServerRunner(web.Server(callback, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except (OSError, OverflowError) as error:
            raise UsageError(f"[credentials.oauth.{name}]: port {port}: {error}.") from None
        back = f"http://127.0.0.1:{runner.addresses[0][1]}/callback"
        url = await credentials.begin_login(name, back)
        state += parse_qs(urlsplit(url).query)["state"]
        click.echo(plain(f"Open this address to log in:\n{url}"), err=True)
        if sys.stderr.isatty():
            with contextlib.suppress(OSError):
                click.launch(url)
        await credentials.finish_login(name, await asyncio.wait_for(arrived.get(), LOGIN_SECONDS))
    except TimeoutError:
        raise GoferError("The browser did not come back. Try again, or use --device.") from None
    finally:
        await runner.cleanup()
