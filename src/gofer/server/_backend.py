"""The runner as one user's request sees it."""

import contextlib
import shlex
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from msgspec.structs import asdict, replace
from starlette.requests import Request

from gofer import Event, Runner, Session
from gofer import events as ev
from gofer._core.store_scan import Scanner
from gofer._util.hints import did_you_mean
from gofer.errors import SessionNotFound, UsageError
from gofer.extensions._grants import describe_grant
from gofer.server._access import Action, Authorize, allowed
from gofer.server._bodies import SessionState
from gofer.server._digest import Digest, is_command_run_here
from gofer.server._gate import SLASH
from gofer.server._relay import Relay
from gofer.server._wire import Refusal
from gofer.stores import SessionInfo
from gofer.stores._command import store_flags

_WAITING_KEPT = 1000
_FORBIDDEN = {"write": "change this session", "answer": "answer this session's calls"}


async def log_of(session: Session[Any]) -> list[Event]:
    """The events of a session that was there a moment ago."""
    if events := await session.events():
        return events
    raise SessionNotFound(f'The session "{session.id}" has been deleted.')


class AppState:
    """What one app's requests share. Nothing here knows who asks."""

    def __init__(self, runner: Runner, authorize: Authorize | None, max_body: int) -> None:
        self.max_body = max_body
        self.runner = runner
        self.authorize = authorize
        self.closed = False
        self.scanner = Scanner(runner.store)
        self._relays: WeakKeyDictionary[Session[Any], Relay] = WeakKeyDictionary()
        self._digests: WeakKeyDictionary[Session[Any], Digest] = WeakKeyDictionary()
        self._waiting: dict[str, tuple[Digest, SessionState]] = {}  # least recently shown first

    async def load(self, id: str) -> Session[Any]:
        try:
            return await self.runner.session(id)
        except UsageError:  # a sub-agent's, or another host's
            return await Session.load(id, self.runner.store)

    async def digest(self, session: Session[Any]) -> Digest:
        digest = self._digests.setdefault(session, Digest(session.id))
        await digest.update(session)
        return digest

    def may_run(self, opening: ev.SessionStarted | SessionInfo) -> bool:
        """Only the runner that began a session has its agent, its workspace and its mode."""
        return (
            opening.parent is None
            and opening.meta.get("runner") == self.runner.name
            and opening.agent in self.runner.agents
        )

    async def state(self, session: Session[Any]) -> SessionState:
        digest = await self.digest(session)
        state = SessionState(**asdict(digest.info), writable=self.may_run(digest.opening))
        if digest.is_at_rest and (end := digest.end):
            state.text, state.output, state.reason = end.text, end.output, end.reason
            state.error, state.until = end.error, end.until
            state.signals = await digest.signals(session)
        if not (state.writable or state.parent) and is_command_run_here(state.meta):
            state.command = shlex.join(["gofer", "resume", *store_flags(session.store), session.id])
        state.grants, state.pending = await digest.grants(session), await session.pending()
        offered = (rule for asked in state.pending for rule in asked.grants)
        state.grant_descriptions = {rule: describe_grant(rule) for rule in offered}
        return _with_outdated(state, await self.digest(session))

    async def listed_state(self, info: SessionInfo) -> SessionState:
        """`state` for the inbox, which is polled and must not read the same logs each time."""
        kept = self._waiting.pop(info.id, None)
        if not kept or (kept[1].seq, kept[1].created) != (info.seq, info.created):
            session = await self.load(info.id)
            kept = await self.digest(session), await self.state(session)
        digest, state = kept
        if state.pending:
            self._waiting[info.id] = kept
            if len(self._waiting) > _WAITING_KEPT:
                del self._waiting[next(iter(self._waiting))]
        return _with_outdated(state, digest)

    def relay(self, session: Session[Any]) -> Relay:
        if session not in self._relays:
            self._relays[session] = session.on_event(Relay())
        if self.closed:
            self._relays[session].close()
        return self._relays[session]

    def close(self) -> None:
        """End every stream, since a server waits for its responses before it stops."""
        self.closed = True
        for relay in list(self._relays.values()):
            relay.close()


def _with_outdated(state: SessionState, digest: Digest) -> SessionState:
    return replace(state, outdated=[one.id for one in state.pending if digest.is_outdated(one)])


@dataclass
class Visit:
    """One request. Every way to a session leads through `open` or `begin`, which know the user."""

    backend: AppState
    request: Request
    user: str | None

    @property
    def runner(self) -> Runner:
        return self.backend.runner

    @property
    def id(self) -> str:
        """The id in the path."""
        return str(self.request.path_params["id"]).replace(SLASH, "/")

    def known_agent(self, name: str) -> str:
        if name not in self.runner.agents:
            hint = did_you_mean(name[:512], self.runner.agents)
            raise Refusal(404, f'There is no agent "{name[:512]}". {hint}')
        return name

    async def allowed(self, action: Action, sessions: Sequence[SessionInfo]) -> list[SessionInfo]:
        return await allowed(self.backend.authorize, self.user, action, sessions)

    async def begin(
        self, agent: str, meta: dict[str, Any] | None = None, id: str | None = None
    ) -> Session[Any]:
        """A new session of the user's. If `id` names one already, that is opened to write."""
        session = await self.runner.session(id, self.known_agent(agent), user=self.user, meta=meta)
        if id and await self.runner.store.heads([id]):
            return await self.open_to_run("write", id)
        info = SessionInfo(session.id)
        info.add([ev.SessionStarted(ev.FORMAT, agent, self.user, meta=meta or {})])
        if not await self.allowed("write", [info]):
            raise Refusal(403, f'You may not begin this session with "{agent}".')
        await session.create()
        return session

    async def open(self, id: str | None = None, action: Action = "read") -> Session[Any]:
        """A session with which the user may do this: by default the one in the path."""
        id = id or self.id
        with contextlib.suppress(SessionNotFound):
            if id.isprintable() and await self.runner.store.heads([id]):
                session = await self.backend.load(id)
                info = await self._info_to_judge(session)
                if await self.allowed("read", [info]):
                    if action != "read" and not await self.allowed(action, [info]):
                        raise Refusal(403, f"You may not {_FORBIDDEN[action]}.")
                    return session
        # The same words for another user's session, so that its existence stays unknown.
        raise SessionNotFound(f'There is no session "{id}".')

    async def _info_to_judge(self, session: Session[Any]) -> SessionInfo:
        """A sub-agent's session is judged as the session that it works for."""
        info = (await self.backend.digest(session)).info
        if info.parent and self.backend.authorize:
            return await self._info_to_judge(await self.backend.load(info.parent))
        return replace(info)

    async def open_to_run(self, action: Action = "write", id: str | None = None) -> Session[Any]:
        """Like `open`, for a session that this server may run."""
        session = await self.open(id, action)
        opening = (await self.backend.digest(session)).opening
        if opening.parent:
            raise Refusal(409, f'This is a sub-agent\'s session. Go on in "{opening.parent}".')
        if not self.backend.may_run(opening):
            raise Refusal(
                409,
                "This session was begun by another program or project, or its agent is gone. "
                "Here it can only be read: go on with it where it began.",
            )
        return session

    def check_room(self) -> None:
        if self.runner.active >= (limit := self.runner.max_runs):
            message = f"The limit of {limit} runs at once is reached (max_runs). Try again soon."
            raise Refusal(429, message, {"retry-after": "1"})

    async def start(self, session: Session[Any], wait: bool = False) -> None:
        self.backend.relay(session)  # from now on, the text so far is kept for late readers
        await self.runner.start(session)
        if wait:
            await self.wait(session)

    async def wait(self, session: Session[Any]) -> None:
        async for _ in self.until_rest(session, (await self.backend.digest(session)).info.seq):
            pass

    async def until_rest(
        self, session: Session[Any], after: int
    ) -> AsyncGenerator[list[Event], None]:
        """A run's events, until no work is due but that of background calls."""
        if await self._is_at_rest(session):
            yield await session.events(after)
            return
        async with contextlib.aclosing(self.backend.relay(session).read(session, after)) as batches:
            async for batch in batches:
                yield batch
                ended = any(isinstance(event, ev.RunEnded) for event in batch)
                if ended and await self._is_at_rest(session):
                    yield await session.events(max(event.seq for event in batch))
                    return
        if self.backend.closed:
            raise Refusal(503, f'The server is stopping. "{session.id}" is stored and will go on.')
        raise SessionNotFound(f'The session "{session.id}" has been deleted.')

    async def _is_at_rest(self, session: Session[Any]) -> bool:
        if await session.status() != "running":
            return True
        digest = await self.backend.digest(session)
        return digest.is_at_rest and digest.end is not None and digest.end.background

    async def state(self, session: Session[Any]) -> SessionState:
        """The session now, with what this user may do with it."""
        state, info = await self.backend.state(session), await self._info_to_judge(session)
        state.may_write = bool(await self.allowed("write", [info]))
        state.may_answer = bool(await self.allowed("answer", [info]))
        return state


@dataclass
class Endpoint:
    """A row of the API, from which both its route and its description are made."""

    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]  # takes the Visit, then the query or the body
    gives: Any = None
    query: type | None = None
    body: type | None = None
    status: int = 200
    header: str | None = None
    streams: bool = False
    public: bool = False
    promised: bool = True  # if not, it serves the web page alone and is not described
