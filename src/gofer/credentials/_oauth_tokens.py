"""An OAuth server's token endpoint: getting a grant, and keeping it fresh."""

import asyncio
import base64
import time
from collections.abc import Awaitable, Callable
from typing import Annotated, Any
from urllib.parse import quote_plus

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from gofer._secrets import mask, remember
from gofer._secrets.current_user import acting
from gofer._util import http, threads
from gofer.credentials._config import OAuthApp
from gofer.credentials._vaults import OAuthGrant, Vault
from gofer.errors import GoferError

# Gives a secret by name; the flag says whether it must exist.
LookUp = Callable[[str, bool], Awaitable[str | None]]
_REQUEST_SECONDS = 30
_CLAIM_SECONDS = 45  # longer than a request, so only a dead process's claim runs out
_SPENT = ("invalid_grant", "bad_refresh_token", "invalid_refresh_token")  # also GitHub's, Slack's


class TokenAnswer(Struct):
    """What a token or device endpoint says. GitHub sends its errors with the status 200."""

    error: str | None = None
    error_description: str | None = None
    access_token: Annotated[str, Meta(pattern=r"^[ -~]*\Z")] = ""  # it goes into a header
    refresh_token: str | None = None
    expires_in: float | None = None
    device_code: str = ""
    user_code: str = ""
    verification_uri: str = ""
    verification_url: str = ""  # Google's name
    interval: Annotated[float, Meta(le=600)] = 5

    @property
    def problem(self) -> str:
        words = mask(": ".join(filter(None, (self.error, self.error_description))))
        return words[:300].rstrip(".") or "its answer is incomplete. Check the URLs in the settings"


async def fresh_token(vault: Vault, name: str, grant: OAuthGrant, look_up: LookUp) -> str:
    """A refresh token may work only once, so whoever refreshes first claims the stored grant."""
    while grant.renew_at is not None and grant.renew_at <= time.time():
        if grant.refresh_token and grant.claimed_until <= time.time():
            # A cancelled caller must not drop the answer, which holds the next refresh token.
            if token := await asyncio.shield(threads.spawn(_refresh(vault, name, grant, look_up))):
                return token
        elif not grant.expired:
            break
        elif not grant.refresh_token:
            raise _ended(name, "it has expired")
        await asyncio.sleep(0.05)
        entry = await vault.get(name)
        if isinstance(entry, str):
            return entry
        if not isinstance(entry, OAuthGrant):
            raise _ended(name, "it was deleted")
        grant = entry
    return grant.access_token


async def _refresh(vault: Vault, name: str, grant: OAuthGrant, look_up: LookUp) -> str | None:
    claimed = replace(grant, claimed_until=time.time() + _CLAIM_SECONDS)
    if not await vault.swap(name, grant, claimed):
        return None
    after = grant
    try:
        form = {"grant_type": "refresh_token", "refresh_token": str(grant.refresh_token)}
        remember(form["refresh_token"], lasting=False)
        answer = await post_form(name, grant.token_url, grant, form, look_up)
        if answer.error in _SPENT:
            after = replace(grant, refresh_token=None)
            raise _ended(name, answer.problem)
        after = grant_from(name, answer, grant)
        after = replace(after, refresh_token=after.refresh_token or grant.refresh_token)
    except GoferError:
        if grant.expired:
            raise
    finally:
        await vault.swap(name, claimed, after)
    return after.access_token


def grant_from(name: str, answer: TokenAnswer, server: OAuthApp | OAuthGrant) -> OAuthGrant:
    if answer.error or not answer.access_token:
        raise GoferError(f"The login for {name} was refused: {answer.problem}.")
    remember(answer.access_token, lasting=False)
    remember(answer.refresh_token or "", lasting=False)
    grant = OAuthGrant(
        answer.access_token, server.token_url, server.client_id, answer.refresh_token
    )
    grant = replace(grant, style=server.style)
    if not answer.expires_in:
        return grant
    end = time.time() + answer.expires_in
    return replace(grant, expires_at=end, renew_at=end - min(60, answer.expires_in / 2))


async def post_form(
    name: str, url: str, server: OAuthApp | OAuthGrant, form: dict[str, str], look_up: LookUp
) -> TokenAnswer:
    import aiohttp

    try:
        async with asyncio.timeout(_REQUEST_SECONDS):
            options = await _as_client(name, server, form, look_up)
            client, proxy = await http.client(), http.proxy_for(url)
            async with client.post(url, proxy=proxy, allow_redirects=False, **options) as reply:
                data = await reply.read()
    except (aiohttp.ClientError, TimeoutError) as error:
        raise GoferError(f"Cannot reach {url} for {name}: {str(error) or 'no answer'}.") from None
    try:
        return msgspec.json.decode(data, type=TokenAnswer, strict=False)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        return TokenAnswer(f"{url} answered {reply.status}, and not in OAuth's JSON", str(error))


async def _as_client(
    name: str, server: OAuthApp | OAuthGrant, form: dict[str, str], look_up: LookUp
) -> dict[str, Any]:
    """A request's body and headers, with the client's id and secret where the server wants them."""
    headers, user = {"Accept": "application/json"}, acting.set(None)  # the secret is the app's
    try:
        secret = await look_up(f"{name}_client_secret", server.style != "form")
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


def _ended(name: str, why: str) -> GoferError:
    return GoferError(f"The login for {name} has ended: {why}. Log in again.")
