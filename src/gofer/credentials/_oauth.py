"""OAuth 2 logins: the authorization code with PKCE, and the device flow."""

import asyncio
import base64
import hashlib
import os
import time
from collections.abc import Callable
from urllib.parse import parse_qsl, urlencode, urlsplit

from gofer._util import threads
from gofer.credentials._chain import look_up
from gofer.credentials._config import OAuthApp, checked_name, config
from gofer.credentials._oauth_tokens import TokenAnswer, grant_from, post_form
from gofer.credentials._vaults import Attempt, current_vault, put
from gofer.errors import GoferError, UsageError

LOGIN_SECONDS = 600
_SLOWER = 5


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
    answer = TokenAnswer(query.get("error", "no code came back"), query.get("error_description"))
    if code := query.get("code"):
        form = {"code": code, "code_verifier": attempt.verifier}
        form |= {"grant_type": "authorization_code", "redirect_uri": attempt.redirect_uri}
        answer = await post_form(name, app.token_url, app, form, look_up)
    await put(vault, name, grant_from(name, answer, app))


async def device_login(name: str, show: Callable[[str, str], object]) -> None:
    """Call `show(address, code)`, wait until the person has typed the code there, and save."""
    name = checked_name(name)
    app = _app(name, "device_url")
    offer = await post_form(name, str(app.device_url), app, _scope(app), look_up)
    address = offer.verification_uri or offer.verification_url
    if not (offer.device_code and offer.user_code and address):
        raise GoferError(f"The login for {name} was refused: {offer.problem}.")
    await threads.call(show, address, offer.user_code)
    form = {"grant_type": "urn:ietf:params:oauth:grant-type:device_code"}
    form["device_code"] = offer.device_code
    end, interval = time.monotonic() + (offer.expires_in or LOGIN_SECONDS), offer.interval
    while time.monotonic() < end:
        await asyncio.sleep(max(interval, 0.05))
        answer = await post_form(name, app.token_url, app, form, look_up)
        if answer.error == "slow_down":
            interval += _SLOWER
        elif answer.error != "authorization_pending":
            await put(current_vault(), name, grant_from(name, answer, app))
            return
    raise GoferError(f"The code for {name} was not entered in time. Log in again.")


def _app(name: str, needs: str) -> OAuthApp:
    app = config().oauth.get(name)
    if app is None or not getattr(app, needs):
        raise UsageError(f"Set client_id, token_url and {needs} under [credentials.oauth.{name}].")
    return app


def _scope(app: OAuthApp) -> dict[str, str]:
    return {"scope": " ".join(app.scopes)} if app.scopes else {}


def _base64(data: bytes) -> str:
    return base64.urlsafe_b64encode(data).decode().rstrip("=")
