"""OAuth 2: the authorization code with PKCE, the device flow, and refreshing."""

import asyncio
import base64
import hashlib
import os
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, quote_plus, urlencode, urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gofer import _http, _threads
from gofer._core.acting import acting
from gofer._secrets import mask, remember
from gofer.credentials._chain import find, require
from gofer.credentials._config import OAuthApp, checked_name, config
from gofer.credentials._vaults import Attempt, Grant, Vault, current_vault, put
from gofer.errors import GoferError, UsageError

LOGIN_SECONDS = 600
_REQUEST_SECONDS = 30
_CLAIM_SECONDS = 45  # longer than a request, so only a dead process's claim runs out
_SLOWER = 5
_SPENT = ("invalid_grant", "bad_refresh_token", "invalid_refresh_token")  # also GitHub's, Slack's


class _Answer(Struct):
    """What a token or device endpoint says. GitHub sends its errors with the status 200."""

    error: str | None = None
    error_description: str | None = None
    access_token: str = ""
    refresh_token: str | None = None
    expires_in: float | None = None
    device_code: str = ""
    user_code: str = ""
    verification_uri: str = ""
    verification_url: str = ""  # Google's name
    interval: float = 5

    @property
    def problem(self) -> str:
        words = ": ".join(filter(None, (self.error, self.error_description)))
        return mask(words)[:300].rstrip(".") or "its answer holds no token"


async def begin_login(name: str, redirect_uri: str) -> str:
    """The address to send the acting user's browser to. It comes back to `redirect_uri`."""
    name = checked_name(name)
    app = _app(name, "authorize_url")
    state, verifier = _base64(os.urandom(24)), _base64(os.urandom(48))
    attempt = Attempt(state, verifier, redirect_uri, time.time() + LOGIN_SECONDS)
    await put(current_vault(), f"{name}?", attempt)
    query = {
        "response_type": "code",
        "client_id": app.client_id,
        "redirect_uri": redirect_uri,
        "state": state,
        "code_challenge": _base64(hashlib.sha256(verifier.encode()).digest()),
        "code_challenge_method": "S256",
        **_scope(app),
    }
    return f"{app.authorize_url}{'&' if '?' in str(app.authorize_url) else '?'}{urlencode(query)}"


async def finish_login(name: str, callback_url: str) -> None:
    """Save the grant that the browser came back with. Any process may do it, as the same user."""
    name, vault = checked_name(name), current_vault()
    app, query = _app(name, "authorize_url"), dict(parse_qsl(urlsplit(callback_url).query))
    attempt = await vault.get(f"{name}?")
    if (
        not isinstance(attempt, Attempt)
        or attempt.state != query.get("state")
        or not await vault.swap(f"{name}?", attempt, None)
        or attempt.expires_at < time.time()
    ):
        raise UsageError("This login is used up, too old or someone else's. Begin it again.")
    answer = _Answer(query.get("error", "no code came back"), query.get("error_description"))
    if code := query.get("code"):
        form = {"code": code, "code_verifier": attempt.verifier}
        form |= {"grant_type": "authorization_code", "redirect_uri": attempt.redirect_uri}
        answer = await _post(name, app.token_url, app, form)
    await put(vault, name, _grant(name, answer, app))


async def device_login(name: str, show: Callable[[str, str], object]) -> None:
    """Call `show(address, code)`, wait until the person has typed the code there, and save."""
    name = checked_name(name)
    app = _app(name, "device_url")
    offer = await _post(name, str(app.device_url), app, _scope(app))
    if not offer.device_code:
        raise GoferError(f"The login for {name} was refused: {offer.problem}.")
    await _threads.call(show, offer.verification_uri or offer.verification_url, offer.user_code)
    form = {"grant_type": "urn:ietf:params:oauth:grant-type:device_code"}
    form["device_code"] = offer.device_code
    end, interval = time.monotonic() + (offer.expires_in or LOGIN_SECONDS), offer.interval
    while time.monotonic() < end:
        await asyncio.sleep(max(interval, 0.05))
        answer = await _post(name, app.token_url, app, form)
        if answer.error == "slow_down":
            interval += _SLOWER
        elif answer.error != "authorization_pending":
            await put(current_vault(), name, _grant(name, answer, app))
            return
    raise GoferError(f"The code for {name} was not entered in time. Log in again.")


async def fresh_token(vault: Vault, name: str, grant: Grant) -> str:
    """A refresh token may work only once, so whoever refreshes first claims the stored grant."""
    while grant.renew_at is not None and grant.renew_at <= time.time():
        if grant.refresh_token and grant.claimed_until <= time.time():
            # A cancelled caller must not drop the answer, which holds the next refresh token.
            if token := await asyncio.shield(_threads.spawn(_refresh(vault, name, grant))):
                return token
        elif not grant.expired:
            break
        elif not grant.refresh_token:
            raise _ended(name, "it has expired")
        await asyncio.sleep(0.05)
        entry = await vault.get(name)
        if isinstance(entry, str):
            return entry
        if not isinstance(entry, Grant):
            raise _ended(name, "it was deleted")
        grant = entry
    return grant.access_token


async def _refresh(vault: Vault, name: str, grant: Grant) -> str | None:
    claimed = replace(grant, claimed_until=time.time() + _CLAIM_SECONDS)
    if not await vault.swap(name, grant, claimed):
        return None
    after = grant
    try:
        form = {"grant_type": "refresh_token", "refresh_token": str(grant.refresh_token)}
        remember(form["refresh_token"], lasting=False)
        answer = await _post(name, grant.token_url, grant, form)
        if answer.error in _SPENT:
            after = replace(grant, refresh_token=None)
            raise _ended(name, answer.problem)
        after = _grant(name, answer, grant)
        after = replace(after, refresh_token=after.refresh_token or grant.refresh_token)
    except GoferError:
        if grant.expired:
            raise
    finally:
        await vault.swap(name, claimed, after)
    return after.access_token


def _grant(name: str, answer: _Answer, server: OAuthApp | Grant) -> Grant:
    if answer.error or not answer.access_token:
        raise GoferError(f"The login for {name} was refused: {answer.problem}.")
    remember(answer.access_token, lasting=False)
    remember(answer.refresh_token or "", lasting=False)
    grant = Grant(answer.access_token, server.token_url, server.client_id, answer.refresh_token)
    grant = replace(grant, style=server.style)
    if not answer.expires_in:
        return grant
    end = time.time() + answer.expires_in
    return replace(grant, expires_at=end, renew_at=end - min(60, answer.expires_in / 2))


async def _post(name: str, url: str, server: OAuthApp | Grant, form: dict[str, str]) -> _Answer:
    import aiohttp

    try:
        async with asyncio.timeout(_REQUEST_SECONDS):
            options = await _as_client(name, server, form)
            client, proxy = await _http.client(), _http.proxy_for(url)
            async with client.post(url, proxy=proxy, allow_redirects=False, **options) as reply:
                data = await reply.read()
    except (aiohttp.ClientError, TimeoutError) as error:
        raise GoferError(f"Cannot reach {url} for {name}: {str(error) or 'no answer'}.") from None
    try:
        return msgspec.json.decode(data, type=_Answer, strict=False)
    except (msgspec.DecodeError, UnicodeError):
        return _Answer(f"{url} answered {reply.status}, and not in OAuth's JSON")


async def _as_client(name: str, server: OAuthApp | Grant, form: dict[str, str]) -> dict[str, Any]:
    """A request's body and headers, with the client's id and secret where the server wants them."""
    headers, user = {"Accept": "application/json"}, acting.set(None)  # the secret is the app's
    try:
        secret = await (find if server.style == "form" else require)(f"{name}_client_secret")
    finally:
        acting.reset(user)
    if server.style == "form":
        form = (
            form | {"client_id": server.client_id} | ({"client_secret": secret} if secret else {})
        )
    else:
        pair = f"{quote_plus(server.client_id)}:{quote_plus(str(secret))}"
        remember(basic := base64.b64encode(pair.encode()).decode())
        headers["Authorization"] = f"Basic {basic}"
    return {"headers": headers, "json" if server.style == "basic_json" else "data": form}


def _app(name: str, needs: str) -> OAuthApp:
    app = config().oauth.get(name)
    if app is None or not getattr(app, needs):
        raise UsageError(f"Set client_id, token_url and {needs} under [credentials.oauth.{name}].")
    return app


def _ended(name: str, why: str) -> GoferError:
    return GoferError(f"The login for {name} has ended: {why}. Log in again.")


def _scope(app: OAuthApp) -> dict[str, str]:
    return {"scope": " ".join(app.scopes)} if app.scopes else {}


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
