"""Who may ask: the Host and Origin checks, the token, and the embedding app's user."""

import hmac
import inspect
import ipaddress
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import unquote
from uuid import UUID

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gofer.server._wire import Refusal, refuse

# Routing sees a decoded path, where a slash in a session's id would split it. No id has this one.
SLASH = "\x1f"
_POLICY = (
    b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    b"connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    b"require-trusted-types-for 'script'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


class Gate:
    """Middleware that keeps other sites' pages out."""

    def __init__(self, app: ASGIApp, hosts: Sequence[str], origins: Sequence[str]) -> None:
        self._app = app
        self._hosts = {"localhost", *map(_host_name, hosts)}
        self._origins = origins

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_HEADERS]
            await send(message)

        if b"%2f" in (raw := scope.get("raw_path") or b"").lower():
            path = raw.decode("latin-1").replace("%2F", SLASH).replace("%2f", SLASH)
            scope = {**scope, "path": unquote(path)}
        problem = self._problem(Headers(scope=scope))
        app = refuse(Refusal(403, problem)) if problem else self._app
        return await app(scope, receive, send_guarded)

    def _problem(self, headers: Headers) -> str | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin", "").lower()
        name = _host_name(host)
        # Another site can point its own name at this machine, but it cannot own an address.
        if not (name in self._hosts or "*" in self._hosts or _is_address(name)):
            return f'The host "{name}" is not allowed. Add it to the server\'s hosts.'
        if origin and origin.partition("://")[2] != host and origin not in self._origins:
            return f'The origin "{origin}" is not allowed. Add it to the server\'s origins.'
        return None


def _host_name(host: str) -> str:
    host = host.lower()
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


async def identify(
    request: Request, token: str | None, user: Callable[[Request], Any] | None
) -> str | None:
    """The user who asks. Without a `user` function, the token's holder is everyone."""
    if token is not None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(
            given.strip().encode("latin-1"), token.encode()
        ):
            problem = "The token is wrong." if given else "Send Authorization: Bearer TOKEN."
            raise Refusal(401, problem, {"www-authenticate": "Bearer"})
    if user is None:
        return None
    is_async = inspect.iscoroutinefunction(user)
    found = user(request) if is_async else await run_in_threadpool(user, request)
    found = await found if inspect.isawaitable(found) else found
    if found is None or found is False or found == "":
        raise Refusal(401, "Sign in first.")
    # Text made from any object, such as an anonymous user or True, would be shared by many people.
    if type(found) is not int and not isinstance(found, str | UUID):
        raise TypeError(f"The user function must return an id or None, not {type(found).__name__}.")
    return str(found)
