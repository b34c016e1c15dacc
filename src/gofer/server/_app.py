"""Puts the app together: the gate, the routes, the page and the runner's lifetime."""

import asyncio
import contextlib
import re
import secrets
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from gofer import GoferError, Runner
from gofer._config.settings import variable
from gofer._runner import AgentLike
from gofer._secrets import remember
from gofer.errors import UsageError
from gofer.server import _ag_ui, _ai_sdk, _api, _listings, _openai, _openapi
from gofer.server._access import Authorize
from gofer.server._backend import AppState, Endpoint, Visit
from gofer.server._gate import Gate, identify
from gofer.server._wire import Refusal, read_body, read_query, refuse, refuse_user, respond

MAX_BODY = 10_000_000
_ENDPOINTS = [
    *_api.ENDPOINTS,
    *_listings.ENDPOINTS,
    *_openai.ENDPOINTS,
    *_ag_ui.ENDPOINTS,
    *_ai_sdk.ENDPOINTS,
]
# Not left to mimetypes: Windows' registry often calls JavaScript plain text.
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def create_app(
    agents: Runner | Iterable[AgentLike] | Mapping[str, AgentLike],
    store: Any = None,
    *,
    token: str | None = None,
    user: Callable[[Request], Any] | None = None,
    authorize: Authorize | None = None,
    hosts: Sequence[str] = (),
    origins: Sequence[str] = (),
    max_body: int = MAX_BODY,
) -> Starlette:
    """The HTTP API and the web page, to serve or to mount under any path.

    Give it a `Runner` that you open and close, or agents and a store for a runner of its own.

    `user` maps a request to its user's id, or to None if nobody is signed in; each user then
    reaches only their own sessions. Without it, requests need `token`, which defaults to
    GOFER_TOKEN or else is made up and put in `app.state.token`.

    `authorize(user, action, info)`, sync or async, says whether a user may "read" a session,
    "write" to it or "answer" its pending calls. Without it, users approve their own calls.

        def may(user, action, info):
            if action == "answer":
                return user in STAFF
            return user == info.user or (action == "read" and user in STAFF)

        app.mount("/agents", create_app(runner, user=who, authorize=may))

    `hosts` are the names that it answers to, beside localhost and addresses. `origins` are other
    sites whose pages may call it.
    """
    if isinstance(agents, Runner) and store is not None:
        raise UsageError("A Runner has its store already. Leave out store=.")
    runner = agents if isinstance(agents, Runner) else Runner(agents, store)
    if "" in runner.agents:
        raise UsageError('An agent needs a name to be served. Give it Agent(name="...").')
    if token is None and user is None:
        token = variable("GOFER_TOKEN") or secrets.token_urlsafe(24)
    if token is not None:
        if not re.fullmatch(r"[!-~]+", token):
            raise UsageError("The token must be ASCII letters, digits and signs, with no spaces.")
        remember(token)
    if authorize is not None and user is None:
        raise UsageError("authorize needs to know who asks. Pass user= too.")
    site = _Site(AppState(runner, authorize, max_body), runner is not agents, token, user)
    app = Starlette(
        routes=site.routes(),
        middleware=_middleware(_many(hosts), _many(origins)),
        exception_handlers={404: _no_route, 405: _no_route, 500: _crashed},
        lifespan=site.lifespan,
    )
    app.router.redirect_slashes = False
    app.state.token, app.state.end_streams = token, site.backend.close
    return app


def _middleware(hosts: Sequence[str], origins: Sequence[str]) -> list[Middleware]:
    origins = [origin.lower().rstrip("/") for origin in origins]
    for origin in origins:
        if not re.fullmatch(r"[a-z][a-z+.-]*://[^/*\s]+", origin):
            raise UsageError(f'"{origin}" is not an origin. Write it like https://example.com.')
    for host in hosts:
        if "/" in host:
            raise UsageError(f'"{host}" is not a host\'s name. Write it like example.com.')
    middleware = [Middleware(Gate, hosts, origins)]
    if origins:
        allowed = {"allow_methods": ["*"], "allow_headers": ["*"], "allow_credentials": True}
        allowed["expose_headers"] = ["Link"]
        middleware.append(Middleware(CORSMiddleware, origins, **allowed))  # type: ignore[arg-type]
    return middleware


def _many(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


class _Site:
    def __init__(
        self,
        backend: AppState,
        owns_runner: bool,
        token: str | None,
        user: Callable[[Request], Any] | None,
    ) -> None:
        self.backend = backend
        self._owns_runner = owns_runner
        self._token = token
        self._user = user
        self._opened = False
        self._opening = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def lifespan(self, _: Starlette) -> AsyncIterator[None]:
        self.backend.closed = False
        await self._open()
        try:
            yield
        finally:
            self.backend.close()
            if self._opened:
                self._opened = False
                await self.backend.runner.__aexit__()

    async def _open(self) -> None:
        """A mounted app gets no lifespan, so the first request does this too."""
        if self._owns_runner and not self._opened:
            async with self._opening:
                if not self._opened:
                    await self.backend.runner.__aenter__()
                    self._opened = True

    def routes(self) -> list[Route]:
        by_path: dict[str, dict[str, Endpoint]] = {}
        for endpoint in _ENDPOINTS:
            by_path.setdefault(endpoint.path, {})[endpoint.method] = endpoint
        return [
            *(self._route(path, methods) for path, methods in by_path.items()),
            Route("/openapi.json", self._describe),
            Route("/", _page_file),
            Route("/page/{name}", _page_file),
        ]

    def _route(self, path: str, methods: dict[str, Endpoint]) -> Route:
        async def handle(request: Request) -> Response:
            try:
                return await self._handle(request, methods.get(request.method) or methods["GET"])
            except GoferError as error:
                return refuse_user(error) if self._user else refuse(error)

        return Route(path, handle, methods=list(methods))

    async def _handle(self, request: Request, endpoint: Endpoint) -> Response:
        user = None if endpoint.public else await identify(request, self._token, self._user)
        given: list[Any] = []
        if endpoint.query:
            given.append(read_query(request, endpoint.query))
        if endpoint.body:
            given.append(await read_body(request, endpoint.body, self.backend.max_body))
        await self._open()
        value = await endpoint.handler(Visit(self.backend, request, user), *given)
        if isinstance(value, Response):
            return value
        return Response(None, endpoint.status) if value is None else respond(value, endpoint.status)

    async def _describe(self, request: Request) -> Response:
        prefix = request.scope.get("root_path", "")
        return respond(_openapi.document(_ENDPOINTS, prefix, self._token is not None))


@cache
def _page() -> dict[str, tuple[bytes, str]]:
    found = {file.name: file for file in (files("gofer.server") / "page").iterdir()}
    kinds = {name: _TYPES.get(name.rpartition(".")[2]) for name in found}
    return {name: (found[name].read_bytes(), kind) for name, kind in kinds.items() if kind}


async def _page_file(request: Request) -> Response:
    if found := _page().get(request.path_params.get("name", "index.html")):
        return Response(found[0], media_type=found[1])
    return await _no_route(request, LookupError())


async def _no_route(request: Request, error: Exception) -> Response:
    status, headers = getattr(error, "status_code", 404), getattr(error, "headers", None)
    message = f"There is no {request.method} {request.scope['path']}. See openapi.json."
    return refuse(Refusal(status, message, headers))


async def _crashed(request: Request, error: Exception) -> Response:
    return refuse(Refusal(500, "The server failed. Its log has the cause."))
