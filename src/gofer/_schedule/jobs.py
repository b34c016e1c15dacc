"""The jobs that settings and agents define, and the record that hosts keep of each."""

import re
import secrets
from collections.abc import Iterator, Mapping
from typing import Any, Self

from msgspec import Struct
from msgspec.structs import replace

from gofer import Agent, GoferError, Runner, Session, Store
from gofer._config.settings import check, origins, settings
from gofer._config.time_phrases import Recurrence, Schedule, check_schedule, rule
from gofer._config.zones import spelled
from gofer._project.agents import default_agent, list_agents
from gofer._util import clock
from gofer._util.hints import did_you_mean
from gofer._util.records import Records
from gofer._util.textfile import warn
from gofer.channels._records import wakes_at
from gofer.errors import UsageError

Agents = Mapping[str, Agent[Any]]


class _Table(Schedule, frozen=True):
    agent: str | None = None


class ScheduledJob(Struct, frozen=True):
    name: str
    agent: str
    schedule: Schedule
    rule: Recurrence

    @classmethod
    def of(cls, name: str, agent: str, value: Any) -> Self:
        schedule = check_schedule(value)
        return cls(name, agent, schedule, rule(schedule.when, schedule.timezone))

    @property
    def timing(self) -> str:
        return f"{self.schedule.when} | {self.schedule.timezone or ''}"

    @property
    def user(self) -> str | None:
        """By default that of the chat's own conversation, so that the two share a memory."""
        if self.schedule.user or not self.schedule.deliver:
            return self.schedule.user
        channel, _, place = (part.strip() for part in self.schedule.deliver.partition(":"))
        channel, chat = channel.lower(), place.partition("/")[0]
        # A direct chat has its person's id only on Telegram, where a group's id is negative.
        table = {name.lower(): t for name, t in settings().channels.items()}.get(channel)
        kind = table.get("type", channel) if isinstance(table, dict) else channel
        direct = str(kind).lower() == "telegram" and not chat.startswith("-")
        return f"{channel}:{chat}" if direct else f"{channel}:group:{chat}"


class Slot(Struct, frozen=True):
    """A job's record. Whoever moves `next` on has claimed the run, and names its session."""

    timing: str
    next: float
    session: str = ""
    status: str = ""  # "claimed" until the session is surely begun, and then the session's
    seq: int = 0  # the position in the log that `status` was read at
    began: float = 0.0

    @property
    def busy(self) -> bool:
        return self.status in ("claimed", "running", "waiting")


def slots(store: Store, runner: str) -> Records[Slot]:
    return Records(store, f"schedules.{runner}", Slot)


class Ledger:
    """The slots of one runner's jobs. Projects that share a store keep theirs apart."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._slots = slots(runner.store, runner.name)

    async def read(self, job: ScheduledJob) -> Slot | None:
        return await self._slots.get(job.name)

    async def swap(self, job: ScheduledJob, old: Slot | None, new: Slot) -> bool:
        return await self._slots.swap(job.name, old, new)

    async def enrol(self, job: ScheduledJob, now: float) -> Slot:
        """A job that is new, or whose times have changed, begins with its next time."""
        while (old := await self.read(job)) is None or old.timing != job.timing:
            new = replace(old or Slot("", 0), timing=job.timing, next=job.rule.after(now))
            await self.swap(job, old, new)
        return old

    async def look(self, slot: Slot) -> Slot:
        """The slot with the status that its session has now."""
        if slot.status not in ("running", "waiting"):
            return slot
        if (await self._runner.store.heads([slot.session])).get(slot.session) == slot.seq:
            return slot
        session: Session[Any] = Session(None, slot.session, self._runner.store)
        events, status = await session.events(), await session.status()
        seq = len(events)
        if status == "failed" and wakes_at(events):  # the runner will try again
            status = "waiting"
        if not (seq or slot.seq) and abs(clock.now() - slot.began) < 60:
            return slot  # `gofer schedule run` is about to write it
        return replace(slot, status=status if seq else "deleted", seq=seq)

    def claimed(self, job: ScheduledJob, slot: Slot, now: float) -> Slot:
        """The slot for a run that begins now. All the times that have passed are used up."""
        readable = re.sub(r"[^A-Za-z0-9]+", "-", job.name)[:40]
        session = f"{readable}-{secrets.token_hex(6)}"  # so that no client can take it first
        following = job.rule.after(now, slot.next) if slot.next <= now else slot.next
        return Slot(job.timing, following, session, "claimed", began=now)

    async def open(self, job: ScheduledJob, slot: Slot) -> Session[Any]:
        """The claimed run's session with its prompt. Doing this twice adds nothing."""
        meta = {"schedule": job.name}
        if job.schedule.deliver:
            meta["chat"] = job.schedule.deliver
        session = await self._runner.session(slot.session, job.agent, user=job.user, meta=meta)
        prompt = job.schedule.prompt
        if not session.agent._workflow_tool:  # whose argument is the prompt alone
            prompt += f"\n\n(It is {spelled(clock.now(), job.rule.zone)}.)"
        await session.send(prompt, key="schedule", by=f"schedule:{job.name}")
        return session


def configured_jobs(agents: Agents) -> list[ScheduledJob]:
    jobs = {job.name: job for job in _of_agents(agents)}
    for name, table in settings().schedules.items():
        places = " and ".join(where for where, _ in origins(f"schedules.{name}"))
        where = f"{places} [schedules.{name}]"
        if name in jobs:
            raise UsageError(f'{where}: the agent "{name}" has a schedule. Choose another name.')
        given = check(table, _Table, where).agent
        agent = given or default_agent(agents)
        try:
            if agent not in agents:
                raise UsageError(f'unknown agent "{agent}". {did_you_mean(agent, agents)}')
            if "prompt" not in table:
                raise UsageError('the key "prompt" is missing. Say what the agent is to do.')
            jobs[name] = ScheduledJob.of(
                name, agent, {k: v for k, v in table.items() if k != "agent"}
            )
        except UsageError as error:
            raise UsageError(f"{where}: {error}") from None
        _load(agents, agent)  # a fault is reported now, and not at the job's time
    return list(jobs.values())


def _of_agents(agents: Agents) -> Iterator[ScheduledJob]:
    names = list(agents) if isinstance(agents, dict) else _maybe_scheduled(agents)
    for name in names:
        if schedule := agents[name].schedule:
            yield ScheduledJob.of(name, name, schedule)


def _load(agents: Agents, name: str) -> Agent[Any]:
    """Looking up one of a project's agents loads it, and raises if it is broken."""
    return agents[name]


def _maybe_scheduled(agents: Agents) -> Iterator[str]:
    """A project's agents load on first use, and a broken one must not stop the others."""
    for row in list_agents():
        if row.name in agents and (row.schedule or row.has_code or row.problem):
            try:
                _load(agents, row.name)
            except GoferError as error:
                if row.schedule:
                    raise
                warn(f'If "{row.name}" has a schedule, it will not run: {error}')
            else:
                yield row.name
