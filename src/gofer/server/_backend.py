"""The runner as one user's request sees it."""

import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from starlette.requests import Request

from gofer import Event, Runner, Session
from gofer import events as ev
from gofer._util.hints import did_you_mean
from gofer.errors import SessionNotFound, UsageError
from gofer.server._bodies import SessionState
from gofer.server._gate import SLASH
from gofer.server._relay import Relay
from gofer.server._wire import Refusal
from gofer.stores import SessionInfo

_STATES_KEPT = 1000


async def log_of(session: Session[Any]) -> list[Event]:
    """The events of a session that was there a moment ago."""
    if events := await session.events():
        return events
    raise SessionNotFound(f'The session "{session.id}" has been deleted.')


class Backend:
    """What one app's requests share."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self._relays: WeakKeyDictionary[Session[Any], Relay] = WeakKeyDictionary()
        self.closed = False
        self.states: dict[str, SessionState] = {}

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


@dataclass
class Visit:
    """One request. Every way to a session leads through `open` or `begin`, which know the user."""

    backend: Backend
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

    async def begin(self, agent: str) -> Session[Any]:
        session = await self.runner.session(agent=self.known_agent(agent), user=self.user)
        await session.create()
        return session

    async def open(self, id: str | None = None) -> Session[Any]:
        """Any of the user's sessions, to read: by default the one in the path."""
        id, store = id or self.id, self.runner.store
        with contextlib.suppress(SessionNotFound):
            if id.isprintable() and await store.heads([id]):
                try:
                    return await self.runner.session(id, user=self.user)
                except (UsageError, SessionNotFound):  # a sub-agent's, or another host's
                    return await Session.load(id, store, user=self.user)
        # The same words for another user's session, so that its existence stays unknown.
        raise SessionNotFound(f'There is no session "{id}".')

    async def open_to_run(self) -> Session[Any]:
        session = await self.open()
        opening = (await log_of(session))[0]
        if not self.may_run(opening):
            if parent := getattr(opening, "parent", None):
                raise Refusal(409, f'This is a sub-agent\'s session. Go on in "{parent}".')
            raise Refusal(
                409,
                "This session was begun by another program or project, or its agent is gone. "
                "Here it can only be read: go on with it where it began.",
            )
        return await self.runner.session(session.id, user=self.user)

    def may_run(self, opening: Event) -> bool:
        """Only the runner that began a session has its agent, its workspace and its mode."""
        return (
            isinstance(opening, ev.SessionStarted)
            and opening.parent is None
            and opening.meta.get("runner") == self.runner.name
            and opening.agent in self.runner.agents
        )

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
        async for _ in self.until_rest(session, len(await session.events())):
            pass

    async def until_rest(
        self, session: Session[Any], after: int
    ) -> AsyncGenerator[list[Event], None]:
        """A run's events, until no work is due."""
        if await session.status() != "running":
            yield await session.events(after)
            return
        async with contextlib.aclosing(self.backend.relay(session).read(session, after)) as batches:
            async for batch in batches:
                yield batch
                ended = any(isinstance(event, ev.RunEnded) for event in batch)
                if ended and await session.status() != "running":
                    yield await session.events(max(event.seq for event in batch))
                    return
        if self.backend.closed:
            raise Refusal(503, f'The server is stopping. "{session.id}" is stored and will go on.')
        raise SessionNotFound(f'The session "{session.id}" has been deleted.')

    async def state(self, session: Session[Any]) -> SessionState:
        events = await log_of(session)
        state = SessionState(session.id, writable=self.may_run(events[0]))
        state.add(events)
        state.forked_from = getattr(events[0], "forked_from", None)
        state.pending = await session.pending()
        if state.status not in ("new", "running"):
            end = next(event for event in reversed(events) if isinstance(event, ev.RunEnded))
            state.text, state.output, state.reason = end.text, end.output, end.reason
        return state

    async def listed_state(self, info: SessionInfo) -> SessionState:
        """The inbox is polled, and must not read every waiting session's log each time."""
        states = self.backend.states
        state = states.pop(info.id, None)
        if not state or (state.seq, state.created, state.user) != (
            info.seq,
            info.created,
            info.user,
        ):
            state = await self.state(await self.open(info.id))
        states[info.id] = state
        if len(states) > _STATES_KEPT:
            del states[next(iter(states))]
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
