"""Runs sessions in the background for a long-lived host, and resumes what was interrupted."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Mapping
from contextlib import aclosing, nullcontext, suppress
from functools import partial
from typing import Any, Self

from gofer._agent import Agent, as_agent
from gofer._core import inputs, lease, recovery
from gofer._core.alarms import Alarm, Alarms
from gofer._core.driver import wait_for_holder
from gofer._core.extension import Extension
from gofer._core.host import DepsFailed, Host
from gofer._core.journal import Journal
from gofer._core.kept_additions import KeptAdditions
from gofer._core.options import StoreLike
from gofer._core.orphans import Orphans
from gofer._core.poller import Watching
from gofer._core.result import Result
from gofer._core.run_queue import RunQueue, StepAside
from gofer._core.session_cache import SessionCache
from gofer._core.state import State
from gofer._core.suspects import one_at_a_time
from gofer._core.sweeper import PAGE, Sweeper
from gofer._core.timekeeper import LONGEST_TICK, Timekeeper
from gofer._core.workflow import Workflow
from gofer._session import Session, Task
from gofer._util import clock
from gofer._util.hints import did_you_mean
from gofer._util.validate import expect, seconds
from gofer.errors import GoferError, SessionNotFound, UsageError
from gofer.events import (
    CallAnswered,
    Event,
    HooksRequired,
    ModelReplied,
    RunEnded,
    RunStarted,
    UserMessage,
)
from gofer.stores import SessionInfo, open_store

logger = logging.getLogger("gofer")
AgentLike = Agent[Any] | Workflow[..., Any]
_RETRIES_A_SECOND = 50
_SWEEPS_FOR_OTHERS = 12  # for at least so long, work that cannot be done here is left to others


class Runner:
    """Runs sessions in the background of a server, a bot or a worker.

        async with Runner([support], "sqlite:///sessions.db") as runner:
            session = await runner.session("ticket-7", "support", user="ada")
            result = await runner.run(session, "Where is my parcel?")

    It resumes what a crash or a shutdown cut, wakes timers, and retries runs that failed for a
    passing reason. Several processes may share the store and the work.

    Args:
        agents: Agents and workflows: one, a list, or a mapping by name.
        store: A URL such as "sqlite:///sessions.db", or a `Store`; memory by default.
        name: A runner looks after the sessions that runners of its name began.
        max_runs: How many sessions run at once. The rest wait their turn, already stored.
        sweep_seconds: How often it looks for sessions that nobody is working on.
        grace: On leaving, the seconds that runs get before they are left for the next start.
        deps: A function of the session that gives `context.deps`, or an async context manager
            of it. It is called for each stretch of work, also after a restart.
        retry_for: For how many seconds a failed run is tried again; 0 for never.
        cache_bytes: The memory for logs that are kept between requests; 0 for none.

    Attributes:
        extensions: Every session of this runner gets these, beside its agent's.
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
        retry_for: float = 3600.0,
        cache_bytes: int = 256 * 2**20,
    ) -> None:
        if type(max_runs) is not int or max_runs < 1:
            raise UsageError(f"max_runs must be a whole number above 0, not {max_runs!r}.")
        seconds(sweep_seconds, "sweep_seconds")
        for option, value in ("retry_for", retry_for), ("cache_bytes", cache_bytes):
            if not (isinstance(value, int | float) and value >= 0):
                raise UsageError(f"{option} must be a number, 0 or more, not {value!r:.80}.")
        if deps is not None and not callable(deps):
            raise UsageError("A runner's deps is a function of the session: lambda session: shop.")
        self.agents = _by_name(agents)
        self.store = open_store(store)
        self.name, self.max_runs, self.grace = name, max_runs, grace
        self._sweep_seconds, self._retry_for = sweep_seconds, retry_for
        self._session_cache = SessionCache(cache_bytes)
        self._kept_additions = added = KeptAdditions(self._session_cache)
        self.extensions: list[Extension] = [added]
        self._session_host = Host(
            self.agents,
            self.extensions,
            deps,
            added.added,
            added.keep,
            added.check,
            self._plan_retry,
            self._wait_for_holder,
        )
        self._run_queue = RunQueue(self._run, lambda: self.max_runs)
        self._wait_timers = Timekeeper(Alarms(self.store, name), self._wake_session)
        retries = Alarms(self.store, name, "retries")
        self._retry_timers = Timekeeper(retries, self._wake_session, gap=1 / _RETRIES_A_SECOND)
        self._orphans = Orphans(max(retry_for, _SWEEPS_FOR_OTHERS * sweep_seconds))
        self._chores: list[asyncio.Task[None]] = []

    async def __aenter__(self) -> Self:
        await self.store.heads([])  # a store that cannot be reached fails the start
        self._run_queue.closed = False
        tick = min(self._sweep_seconds, LONGEST_TICK)
        self._chores += [
            asyncio.create_task(self._keep_sweeping(Sweeper(self.store, self.name))),
            asyncio.create_task(self._wait_timers.keep_time(tick)),
            asyncio.create_task(self._retry_timers.keep_time(tick)),
        ]
        return self

    async def __aexit__(self, *_: object) -> None:
        self._run_queue.closed = True
        chores, self._chores = self._chores, []
        for chore in chores:
            chore.cancel()
        await asyncio.gather(*chores, return_exceptions=True)
        await self._run_queue.close(self.grace, self._suspend_session)
        self._session_cache.release_idle(0)

    @property
    def active(self) -> int:
        """How many sessions run here or wait for their turn."""
        return len(self._run_queue)

    async def session(
        self,
        id: str | None = None,
        agent: str | None = None,
        *,
        user: str | None = None,
        meta: dict[str, Any] | None = None,
    ) -> Session[Any]:
        """The session with this id. Given `agent`, one that does not exist is begun.

        With `user`, another user's session is not found. Callers share one object a session.
        """
        session = await self._open_session(id, agent, user, meta)
        session._toolbox.reopen()
        self._session_cache.hold(session)
        return session

    async def start(self, session: Session[Any]) -> None:
        """See to it that what is due gets done. Call it after `send`, `approve` and the like."""
        self._run_queue.add(session.id, self._session_cache.add(session))

    async def resume(self, session: Session[Any]) -> bool:
        """`start`, also after a failure, a limit or a cancel. Returns whether any work is due."""
        state = session._journal.state

        def events() -> list[Event]:
            stopped = state.status in ("failed", "limit", "cancelled")
            return [RunStarted()] if stopped and (state.unfinished or state.open.by_id) else []

        await session._journal.append(events, sync=True, fenced=False)
        await inputs.wake(session._journal)
        due = state.status == "running"
        await self.start(session)
        return due

    async def run(self, session: Session[Any], prompt: Task | None = None) -> Result[Any]:
        """`send`, `start` and `wait` in one. The run goes on if the caller is cancelled.

        A failed run raises its error, even one that the runner will try again.
        """
        position = 0 if prompt is None else await _send(session, prompt)
        await inputs.wake(session._journal)
        await self.start(session)
        await self.wait(session)
        return session._read_result(message=position)

    async def wait(self, session: Session[Any]) -> RunEnded | None:
        """Wait for the answer, wherever the session runs, and return its last end.

        A background call may run on. After a failure, the end's `until` is the next try.
        """
        while await session.status() == "running" and not _is_answered(session._journal.state):
            with suppress(TimeoutError):  # a deleted session has no end, so look again
                async with asyncio.timeout(self._sweep_seconds):
                    await _next_end(session)
            if not session._journal.state.seq:
                raise SessionNotFound(f'The session "{session.id}" has been deleted.')
        return session._journal.state.ended

    async def remove_hooks(self, session: Session[Any]) -> None:
        """Take off the hooks and extensions that were added to a session, in every process.

        Its next runs go on without them, also after a restart. The agent's own hooks stay.
        """
        await session.emit(HooksRequired((), removed=True))
        session._toolbox.remove_extensions()

    # For a runner that hands its work to other processes: override `start` and `recover_session`

    async def recover_session(self, info: SessionInfo) -> None:
        """Take up a session that is due and stands still. Sweeps call it until it moves."""
        if info.agent in self.agents and await self._is_free(info.id):
            if type(self).start is Runner.start:
                self._run_queue.add(info.id)  # its log is read only when its turn comes
            else:
                await self.start(await self._open_due(info.id))

    async def run_here(self, session: Session[Any]) -> None:
        """Do what is due in this process, whatever `start` does, and return when that has stopped.

        A failure is logged, not raised: see `session.status()`. A cancel leaves the run going.
        """
        self._run_queue.add(session.id, self._session_cache.add(session))
        while session.id in self._run_queue:
            await self._run_queue.changed()

    def cached_session(self, id: str) -> Session[Any] | None:
        """The session's object, if this process has it open. The store is not asked."""
        return self._session_cache.get(id)

    # Opening

    async def _open_session(
        self,
        id: str | None,
        agent: str | None = None,
        user: str | None = None,
        meta: dict[str, Any] | None = None,
    ) -> Session[Any]:
        session = await self._refreshed(id) if id else None
        if session is None:
            meta = {**(meta or {}), "runner": self.name}
            session = Session(
                self._agent(agent) if agent else None, id, self.store, user=user, meta=meta
            )
            await session.status()
            # Before the check of the user: someone else may have opened this id meanwhile.
            session = self._session_cache.get(session.id) or session
        opening = session._journal.opening
        if user not in (None, opening.user) or not (agent or session._journal.state.seq):
            raise SessionNotFound(f'There is no session "{id}".')
        if agent and agent != opening.agent:
            raise UsageError(
                f'The session "{id}" belongs to the agent "{opening.agent}", not "{agent}". '
                "Use another id, or let the first agent hand off with handoffs=[...]."
            )
        session._agent = self._agent(opening.agent)
        if session._runner_host is None:
            session._runner_host = self._session_host
            self._kept_additions.restore(session)
        self._kept_additions.drop_removed(session)
        return self._session_cache.add(session)

    async def _open_due(self, id: str) -> Session[Any]:
        """For work that no caller asked for. A subclass's `session` may add hooks or tools."""
        return await (
            self._open_session(id) if type(self).session is Runner.session else self.session(id)
        )

    async def _refreshed(self, id: str) -> Session[Any] | None:
        """The open object, up to date. One that was deleted is dropped: its id may be used anew."""
        if (session := self._session_cache.get(id)) is None:
            return None
        with suppress(SessionNotFound):
            if session._journal.state.seq or not session._journal.opening.at:
                await session.status()
                return session
        self._session_cache.remove(session)
        return None

    def _agent(self, name: str) -> Agent[Any]:
        if name not in self.agents:
            raise UsageError(f'Unknown agent "{name}". {did_you_mean(name, self.agents)}')
        agent = as_agent(self.agents[name], "Runner")
        return agent if agent.name == name else agent.replace(name=name)

    # Running

    async def _run(self, id: str, session: Session[Any] | None) -> None:
        if session is None:
            if not await self._is_free(id):
                return
            session = await self._open_due(id)
        status = await session.status()
        if session._runner_host is None and self._kept_additions.lost(session):
            self._session_cache.remove(session)  # the caller made it, so it knows of no guards
            session = await self._open_due(id)
        if status == "waiting" and (time := session._journal.state.wakes_at):
            await self._wait_timers.alarms.set(id, time)  # a fork or a rewind has none yet
        while not self._run_queue.closed and session._journal.state.status == "running":
            if not await self._work_on(session):
                break  # the next sweep tries again
            await session.status()
        self._session_cache.update(id)
        if session._journal.state.wakes_at:
            keeper = (
                self._retry_timers
                if session._journal.state.status == "failed"
                else self._wait_timers
            )
            keeper.poke(session._journal.state.wakes_at)

    async def _work_on(self, session: Session[Any]) -> bool:
        """Returns whether it came to an end."""
        state = session._journal.state
        self._kept_additions.drop_removed(session)
        ended, starts = state.ended, recovery.fruitless_starts(state)
        if starts >= recovery.MAX_STARTS and await recovery.give_up(session._journal):
            logger.error("Session %s was given up: it may crash the process.", session.id)
            return True
        try:
            async with one_at_a_time() if starts >= recovery.SUSPECT_STARTS else nullcontext():
                await session.resume(retry=False)
        except GoferError as error:
            if not self._run_queue.closed:
                _log_failure(session, error)
            return session._journal.state.ended is not ended
        return True

    async def _wait_for_holder(self, journal: Journal) -> None:
        """A run of the queue waits without its slot: the work is another process's."""
        if self._run_queue.running.get(journal.id) is asyncio.current_task():
            raise StepAside(partial(self._until_free, journal))
        await wait_for_holder(journal)

    async def _until_free(self, journal: Journal) -> None:
        with Watching(journal):
            await wait_for_holder(journal)
            while journal.state.status == "running" and not await self._is_free(journal.id):
                await wait_for_holder(journal)

    async def _is_free(self, id: str) -> bool:
        """Whether no living process holds the session's lease."""
        if holder := await lease.take(self.store, id):
            await lease.give_up(self.store, id, holder)
        return holder is not None

    def _suspend_session(self, id: str) -> bool:
        session = self._session_cache.get(id)
        return session is not None and session.suspend()

    async def _plan_retry(self, journal: Journal, error: GoferError) -> float | None:
        if time := recovery.retry_time(journal.state, error, self._retry_for):
            await self._retry_timers.alarms.set(journal.id, time)
        return time

    # Chores

    async def _wake_session(self, alarms: Alarms, alarm: Alarm) -> None:
        while len(self._run_queue.waiting) >= self.max_runs:  # each of them holds its log
            await self._run_queue.changed()
        try:
            session = await self._open_due(alarm.session)
        except SessionNotFound:
            await alarms.remove(alarm)
            return
        except GoferError:  # such as for an agent that this runner lacks
            if clock.now() < alarm.time + _SWEEPS_FOR_OTHERS * self._sweep_seconds:
                raise
            session = Session(None, alarm.session, self.store)  # once due, it is the sweeps' case
            await session.status()
        if await inputs.wake(session._journal):
            await alarms.remove(alarm)
            if session._runner_host:
                await self.start(session)
        # A run may yet go to sleep, with this very alarm.
        elif session._journal.state.status != "running":
            await alarms.remove(alarm)

    async def _keep_sweeping(self, sweeper: Sweeper) -> None:
        while True:
            pause = self._sweep_seconds
            self._session_cache.release_idle()
            try:
                self._kept_additions.trim()
                if not await self._sweep(sweeper):
                    pause = min(pause, LONGEST_TICK)
            except Exception as error:  # whatever a user's store raises, the sweeps must go on
                logger.warning("Cannot look for interrupted sessions: %s", error)
            await asyncio.sleep(pause)

    async def _sweep(self, sweeper: Sweeper) -> bool:
        """Returns False if it stopped early, since the queue holds enough for now."""
        if len(self._run_queue.waiting) >= PAGE:
            return False
        is_newest = True
        async with aclosing(sweeper.stalled()) as pages:
            async for page in pages:
                found_work = False
                for info in page:
                    found_work |= await self._take_up(info)
                    if len(self._run_queue.waiting) >= PAGE:
                        return False
                if not (found_work or is_newest):
                    break
                is_newest = False
        return True

    async def _take_up(self, info: SessionInfo) -> bool:
        """Returns whether this process had anything to do for a session that stands still."""
        if info.id in self._run_queue:
            return False
        try:
            if await self._give_up_if_orphaned(info):
                return True
            await self.recover_session(info)
        except Exception as error:
            logger.warning("Cannot resume %s: %s", info.id, error)
        return info.id in self._run_queue

    async def _give_up_if_orphaned(self, info: SessionInfo) -> bool:
        try:
            self._agent(info.agent)
        except GoferError as error:
            if not (self._orphans.is_overdue(info, error) and await self._is_free(info.id)):
                return False
            await self._orphans.give_up(Session(None, info.id, self.store)._journal, info, error)
            return True
        self._orphans.found(info.agent)
        return False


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


def _log_failure(session: Session[Any], error: GoferError) -> None:
    """With the time of the next try, and with the traceback of a bug in the program's code."""
    state, outlook = session._journal.state, ""
    if state.status == "failed":
        wait = max(state.wakes_at - clock.now(), 0) if state.wakes_at else None
        outlook = " (final)" if wait is None else f" (next try in {wait:.0f} s)"
    bug = error.__cause__ if type(error) in (GoferError, DepsFailed) else None
    logger.warning("Session %s%s: %s", session.id, outlook, error, exc_info=bug)


async def _send(session: Session[Any], prompt: Task) -> int:
    """Store a message, by a subclass's own `send` if it has one, and return its position."""
    if type(session).send is Session.send:
        sent = await session._append_message(prompt, None, None, None)
        return sent.seq if sent else 0
    await session.send(prompt)
    return max((each.seq for each in session._journal.state.all(UserMessage)), default=0)


def _is_answered(state: State) -> bool:
    """Whether the conversation has its answer while a background call runs on."""
    if not (state.ended and state.ended.background) or state.inbox or state.cancel:
        return False
    since = state.events[state.ended.seq :]
    return not any(isinstance(event, ModelReplied | CallAnswered) for event in since)


async def _next_end(session: Session[Any]) -> None:
    async with aclosing(session.follow(session._journal.state.seq)) as events:
        async for event in events:
            if isinstance(event, RunEnded):
                return
