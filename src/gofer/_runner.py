"""Runs sessions in the background for a long-lived host, and resumes what was interrupted."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import aclosing, suppress
from typing import Any, Self
from weakref import WeakValueDictionary

from gofer._agent import Agent, as_agent
from gofer._core import inputs
from gofer._core.alarms import Alarm, Alarms
from gofer._core.extension import Extension
from gofer._core.host import Host
from gofer._core.options import StoreLike
from gofer._core.result import Result
from gofer._core.workflow import Workflow
from gofer._session import Session, Task
from gofer._util import clock
from gofer._util.hints import did_you_mean
from gofer._util.validate import expect, seconds
from gofer.errors import GoferError, SessionNotFound, UsageError
from gofer.events import RunEnded, SessionStarted
from gofer.stores import SessionInfo, open_store

logger = logging.getLogger("gofer")
_PAGE = 500
AgentLike = Agent[Any] | Workflow[..., Any]


class Runner:
    """Use it with `async with`. It resumes only sessions that a runner of this `name` began.

    At most `max_runs` run at once; the rest wait their turn, already stored. On leaving, runs get
    `grace` seconds to end and are then suspended for the next start.
    """

    def __init__(
        self,
        agents: AgentLike | Iterable[AgentLike] | Mapping[str, AgentLike],
        store: StoreLike | None = None,
        *,
        name: str = "gofer",
        max_runs: int = 1000,
        sweep_seconds: float = 5.0,
        grace: float = 10.0,
        deps: Callable[[Session[Any]], Any] | None = None,
    ) -> None:
        if type(max_runs) is not int or max_runs < 1:
            raise UsageError(f"max_runs must be a whole number above 0, not {max_runs!r}.")
        seconds(sweep_seconds, "sweep_seconds")
        if deps is not None and not callable(deps):
            raise UsageError("A runner's deps is a function of the session: lambda session: shop.")
        self.agents = _by_name(agents)
        self.extensions: list[Extension] = []  # every session of this runner gets these
        self._kept: dict[str, Session[Any]] = {}  # those that were given hooks, tools or context
        self._host = Host(self.agents, self.extensions, deps, self._keep)
        self.store = open_store(store)
        self.name = name
        self.max_runs = max_runs
        self._sweep_seconds = sweep_seconds
        self._grace = grace
        self._slots = asyncio.Semaphore(max_runs)
        # One object a session, so that whoever follows it sees the deltas of its run.
        self._live: WeakValueDictionary[str, Session[Any]] = WeakValueDictionary()
        self._runs: dict[str, asyncio.Task[None]] = {}
        self._again: set[str] = set()
        self._seen: dict[str, tuple[bool | None, int]] | None = None
        self._sweeper: asyncio.Future[Any] | None = None
        self._alarms = Alarms(self.store, name)
        self._closing = False

    async def __aenter__(self) -> Self:
        await self.store.heads([])  # a store that cannot be reached fails the start
        self._closing = False
        self._sweeper = asyncio.gather(self._keep_sweeping(), self._keep_time())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closing = True
        if self._sweeper:
            self._sweeper.cancel()
            await asyncio.gather(self._sweeper, return_exceptions=True)
        if self._runs:
            await asyncio.wait(self._runs.values(), timeout=self._grace)
        while self._runs:
            for id, task in self._runs.items():
                if not ((session := self._live.get(id)) and session.suspend()):
                    task.cancel()  # it only waits for a slot or a lease
            await asyncio.wait(self._runs.values(), timeout=1)

    @property
    def active(self) -> int:
        """How many sessions run or wait for their turn."""
        return len(self._runs)

    async def session(
        self,
        id: str | None = None,
        agent: str | None = None,
        *,
        user: str | None = None,
        meta: dict[str, Any] | None = None,
    ) -> Session[Any]:
        """The session with this id. Given `agent`, one that does not exist is begun."""
        session = self._live.get(id) if id else None
        if session is not None:
            try:
                await session.status()
            except SessionNotFound:  # deleted elsewhere; its id may name another by now
                if self._live.get(session.id) is session:
                    del self._live[session.id]
                session = None
        if session is None:
            meta = {**(meta or {}), "runner": self.name}
            session = Session(
                self._agent(agent) if agent else None, id, self.store, user=user, meta=meta
            )
            await session.status()
            # Before the check of the user: someone else may have opened this id meanwhile.
            session = self._live.get(session.id, session)
        opening = session._journal.opening
        if user not in (None, opening.user) or not (agent or session._journal.state.seq):
            raise SessionNotFound(f'There is no session "{id}".')
        if agent and agent != opening.agent:
            raise UsageError(
                f'The session "{id}" belongs to the agent "{opening.agent}", not "{agent}". '
                "Use another id, or let the first agent hand off with handoffs=[...]."
            )
        session._agent, session._host = self._agent(opening.agent), self._host
        return self._live.setdefault(session.id, session)

    def _keep(self, session: Session[Any]) -> None:
        self._kept[session.id] = session

    async def start(self, session: Session[Any]) -> None:
        """See to it that what is due gets done. Call it after `send`, `approve` and the like."""
        self._launch(session)

    def _launch(self, session: Session[Any]) -> None:
        if session.id in self._runs:
            self._again.add(session.id)
        elif not self._closing:
            session = self._live.setdefault(session.id, session)
            task = self._runs[session.id] = asyncio.create_task(self._run(session))
            task.add_done_callback(lambda _: self._finished(session))

    async def run(self, session: Session[Any], prompt: Task | None = None) -> Result[Any]:
        """`send`, `start` and `wait` in one. The run goes on if the caller is cancelled."""
        if prompt is not None:
            await session.send(prompt)
        await self.start(session)
        await self.wait(session)
        return session._result()

    async def wait(self, session: Session[Any]) -> RunEnded | None:
        """Wait until nothing is due, wherever the session runs; returns its last end."""
        while await session.status() == "running":
            with suppress(TimeoutError):  # a deleted session has no end, so look again
                async with asyncio.timeout(self._sweep_seconds):
                    await _next_end(session)
            if not session._journal.state.seq:
                raise SessionNotFound(f'The session "{session.id}" has been deleted.')
        return session._journal.state.ended

    def _agent(self, name: str) -> Agent[Any]:
        if name not in self.agents:
            raise UsageError(f'Unknown agent "{name}". {did_you_mean(name, self.agents)}')
        agent = self.agents[name]
        return agent if agent.name == name else agent.replace(name=name)

    async def _run(self, session: Session[Any]) -> None:
        async with self._slots:
            while not self._closing and await session.status() == "running":
                self._again.discard(session.id)
                ended = session._journal.state.ended
                try:
                    await session.resume(retry=False)
                except GoferError as error:
                    if not self._closing:
                        logger.warning("Session %s: %s", session.id, error)
                    if session._journal.state.ended is ended:
                        return  # no progress: the next sweep tries again

    def _finished(self, session: Session[Any]) -> None:
        task = self._runs.pop(session.id)
        if not task.cancelled() and (error := task.exception()):
            logger.warning("Session %s: %s", session.id, error)
        if session.id in self._again:
            self._again.discard(session.id)
            self._launch(session)

    async def _keep_time(self) -> None:
        """Wake each session whose timer, timeout or approval has run out."""
        tick = min(self._sweep_seconds, 1.0)
        while True:
            pause = tick
            try:
                for alarm in await self._alarms.until(clock.now() + tick):
                    if alarm.time > clock.now():
                        pause = alarm.time - clock.now()
                        break
                    await self._wake(alarm)
            except Exception as error:
                logger.warning("Cannot look for sessions to wake: %s", error)
            await asyncio.sleep(pause)

    async def _wake(self, alarm: Alarm) -> None:
        try:
            session = await self.session(alarm.session)
            if await inputs.wake(session._journal):
                await self.start(session)
            elif session._journal.state.status == "running":
                return  # it may yet go to sleep, with this very alarm
        except SessionNotFound:
            pass
        except UsageError as error:  # another replica may have its agent
            logger.warning("Cannot wake %s: %s", alarm.session, error)
            return
        await self._alarms.remove(alarm)

    async def _keep_sweeping(self) -> None:
        while True:
            try:
                await self._sweep()
            except Exception as error:  # whatever a user's store raises, the sweeps must go on
                logger.warning("Cannot look for interrupted sessions: %s", error)
            await asyncio.sleep(self._sweep_seconds)

    async def _sweep(self) -> None:
        due: list[SessionInfo] = []
        while page := await self.store.sessions(status="running", limit=_PAGE, offset=len(due)):
            due += page
        seen, self._seen = self._seen, {}
        for info in due:
            try:
                mine, seq = (seen or {}).get(info.id, (None, 0))
                # One that has moved since the last sweep is in somebody's hands.
                if info.id not in self._runs and (seen is None or seq == info.seq):
                    if mine := await self._is_mine(info.id) if mine is None else mine:
                        await self._revive(info)
            except Exception as error:
                logger.warning("Cannot resume %s: %s", info.id, error)
            self._seen[info.id] = mine, info.seq

    async def _is_mine(self, id: str) -> bool:
        first = next(iter(await self.store.read(id)), None)
        return isinstance(first, SessionStarted) and first.meta.get("runner") == self.name

    async def _revive(self, info: SessionInfo) -> None:
        await self.start(await self.session(info.id))


def _by_name(agents: Any) -> Mapping[str, Agent[Any]]:
    if isinstance(agents, dict) and any(isinstance(each, Workflow) for each in agents.values()):
        return {name: as_agent(agent, "Runner") for name, agent in agents.items()}
    if isinstance(agents, Mapping):  # it may load each agent only when it is asked for
        return agents
    found: dict[str, Agent[Any]] = {}
    for agent in agents if isinstance(agents, Iterable) and type(agents) is not str else [agents]:
        expect(agent, Agent | Workflow, "A runner's agent", "an Agent (see Agent.load)")
        agent = as_agent(agent, "Runner")
        if found.setdefault(agent.name, agent) is not agent:
            raise UsageError(f'Two agents are named "{agent.name}". Give each a name of its own.')
    return found


async def _next_end(session: Session[Any]) -> None:
    async with aclosing(session.follow(session._journal.state.seq)) as events:
        async for event in events:
            if isinstance(event, RunEnded):
                return
