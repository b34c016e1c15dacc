"""Starts jobs and sends reminders when they are due, once however many hosts are up."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Self

from msgspec.structs import replace

from gofer import GoferError, Runner, Session
from gofer._config.zones import spelled
from gofer._schedule import reminders
from gofer._schedule.chat_jobs import ChatJob, ChatJobs
from gofer._schedule.jobs import Ledger, ScheduledJob, Slot, configured_jobs
from gofer._util.clock import now as present_time
from gofer.channels import ChannelHost
from gofer.errors import UsageError
from gofer.events import RunEnded

logger = logging.getLogger("gofer.schedules")
# Under a day, so that an approval that nobody saw does not cost a daily job its next run.
_LONGEST_WAIT = 20 * 3600


class Scheduler:
    """Use it with `async with`, inside those of its runner and its channel host."""

    def __init__(
        self,
        runner: Runner,
        host: ChannelHost,
        jobs: Iterable[ScheduledJob] = (),
        *,
        poll_seconds: float = 1.0,
        clock: Callable[[], float] = present_time,
    ) -> None:
        self.jobs = list(jobs)
        self._runner = runner
        self._host = host
        self._ledger = Ledger(runner)
        self._chat_jobs = ChatJobs(runner.store, runner.name)
        self._idle_until: dict[str, float] = {}  # by chat job, of which there may be many
        self._reminders = reminders.ReminderSender(runner, host)
        self._poll_seconds = poll_seconds
        self._clock = clock
        self._problems: dict[str, str] = {}
        for job in self.jobs:
            try:
                if job.schedule.deliver:
                    host._checked(job.schedule.deliver)
            except UsageError as error:
                raise UsageError(f'The schedule "{job.name}": {error}') from None

    @classmethod
    def from_settings(cls, runner: Runner, host: ChannelHost, **options: Any) -> Self:
        return cls(runner, host, configured_jobs(runner.agents), **options)

    async def __aenter__(self) -> Self:
        for job in self.jobs:
            slot = await self._ledger.enrol(job, self._clock())
            logger.info('"%s" is due %s.', job.name, spelled(slot.next, job.rule.zone))
        self._task = asyncio.create_task(self._keep_ticking())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._task.cancel()
        await asyncio.gather(self._task, return_exceptions=True)

    async def _keep_ticking(self) -> None:
        # Polling also follows a clock that is set, a machine that slept, and other processes.
        while True:
            await self.tick()
            await asyncio.sleep(self._poll_seconds)

    async def tick(self) -> None:
        """Do all that is due. What fails is tried again at the next tick."""
        for job in self.jobs:
            await self._try(f'the schedule "{job.name}"', self._tend_configured(job))
        await self._try("the chats' jobs", self._tend_chat_jobs())
        await self._try("reminders", self._reminders.send_due(self._clock()))

    async def _try(self, name: str, work: Awaitable[None]) -> None:
        try:
            await work
            self._problems.pop(name, None)
        except Exception as error:
            if self._problems.get(name) != str(error):
                logger.warning("Cannot see to %s for now: %s", name, error)
            self._problems[name] = str(error)

    async def _tend_configured(self, job: ScheduledJob) -> None:
        ledger = self._ledger
        await self._tend(job, await ledger.read(job) or await ledger.enrol(job, self._clock()))

    async def _tend_chat_jobs(self) -> None:
        now = self._clock()
        jobs = await self._chat_jobs.current(now)
        self._idle_until = {id: at for id, at in self._idle_until.items() if id in jobs}
        for id, job in list(jobs.items()):
            if self._idle_until.get(id, 0) <= now:
                await self._try(f'the job "{id}"', self._tend_chat_job(id, job))

    async def _tend_chat_job(self, id: str, job: ChatJob) -> None:
        slot = await self._chat_jobs.slot(id)
        if slot is None or (slot.status and not slot.busy and not job.repeats):
            await self._chat_jobs.remove(id)
        elif not slot.busy and slot.next > self._clock():
            self._idle_until[id] = slot.next
        elif slot.busy or await self._has_the_chats_rights(id, job):
            await self._tend(job.as_job(id), slot)

    async def _has_the_chats_rights(self, id: str, job: ChatJob) -> bool:
        """The settings may have changed since the job was set."""
        if not self._host._hears(job.chat, job.by):
            raise UsageError(f"{job.by} set it, and is no longer among the channel's users.")
        if self._host._agent_in(job.chat) == job.agent:
            return True
        text = f"I have cancelled a job, since `{job.agent}` no longer serves this chat: {job.task}"
        await self._host.deliver(job.chat, text, key=f"job-cancelled:{id}")
        await self._chat_jobs.remove(id)
        return False

    async def _tend(self, job: ScheduledJob, stored: Slot) -> None:
        ledger, now = self._ledger, self._clock()
        slot = await ledger.look(stored)
        if slot != stored:
            if not await ledger.swap(job, stored, slot):
                return
            if slot.status not in ("running", "deleted"):
                await self._report(job, slot)
        if slot.next <= now and not slot.busy:
            claimed = ledger.claimed(job, slot, now)
            if await ledger.swap(job, slot, claimed):
                await self._begin(job, claimed)
        elif slot.status == "claimed":  # whoever claimed it may have died
            await self._begin(job, slot)
        elif slot.status == "waiting" and slot.next <= now and now - slot.began > _LONGEST_WAIT:
            session: Session[Any] = Session(None, slot.session, self._runner.store)
            if await session.pending():  # a workflow may sleep for longer, and that is its right
                await session.cancel(by="schedule")

    async def _begin(self, job: ScheduledJob, slot: Slot) -> None:
        address = job.schedule.deliver
        try:
            session = await self._ledger.open(job, slot)
        except GoferError as error:
            if not isinstance(error, UsageError | LookupError):
                raise
            logger.error('"%s" could not start: %s', job.name, error)
            if address:
                text = f'"{job.name}" could not start: {error}'
                await self._host.deliver(address, text, key=slot.session)
            await self._ledger.swap(job, slot, replace(slot, status="failed"))
            return
        if address:
            await self._host.attach(session, address)
        await self._runner.start(session)
        await self._ledger.swap(job, slot, replace(slot, status="running"))

    async def _report(self, job: ScheduledJob, slot: Slot) -> None:
        """A chat is told by its host. Without one, the log gets the answer too."""
        events = await self._runner.store.read(slot.session)
        end = next((e for e in reversed(events) if isinstance(e, RunEnded)), RunEnded("done"))
        if end.status == "failed" and end.until:
            logger.warning('"%s" will be tried again: %s', job.name, end.reason)
        elif slot.status == "waiting":
            if not await Session(None, slot.session, self._runner.store).pending():
                return
            how = f"gofer sessions show {slot.session}"
            logger.warning('"%s" waits for a person. To see the question: %s', job.name, how)
        elif slot.status == "done":
            answer = "" if job.schedule.deliver else f": {end.text or end.output}"
            logger.info('"%s" is done (session %s)%s', job.name, slot.session, answer)
        else:
            about = job.name, slot.status, slot.session, end.reason
            logger.warning('"%s" ended with the status %s (session %s). %s', *about)
