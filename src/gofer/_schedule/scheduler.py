"""Starts jobs and sends reminders when they are due, once however many hosts are up."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from typing import Any, Self

from msgspec.structs import replace

from gofer import GoferError, Runner, Session
from gofer._config.zones import spelled
from gofer._schedule import reminders
from gofer._schedule.jobs import Job, Ledger, Slot, configured_jobs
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
        jobs: Iterable[Job] = (),
        *,
        poll_seconds: float = 1.0,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.jobs = list(jobs)
        self._runner = runner
        self._host = host
        self._ledger = Ledger(runner)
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
        for job in [*self.jobs, None]:
            name = f'the schedule "{job.name}"' if job else "reminders"
            try:
                if job:
                    await self._tend(job)
                else:
                    await self._reminders.send_due(self._clock())
                self._problems.pop(name, None)
            except Exception as error:
                if self._problems.get(name) != str(error):
                    logger.warning("Cannot see to %s for now: %s", name, error)
                self._problems[name] = str(error)

    async def _tend(self, job: Job) -> None:
        ledger, now = self._ledger, self._clock()
        stored = await ledger.read(job) or await ledger.enrol(job, now)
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
            await Session(None, slot.session, self._runner.store).cancel(by="schedule")

    async def _begin(self, job: Job, slot: Slot) -> None:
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

    async def _report(self, job: Job, slot: Slot) -> None:
        """A chat is told by its host. Without one, the log gets the answer too."""
        events = await self._runner.store.read(slot.session)
        end = next((e for e in reversed(events) if isinstance(e, RunEnded)), RunEnded("done"))
        if slot.status == "waiting":
            how = f"gofer resume {slot.session}"
            logger.warning('"%s" waits for a person. To see the question: %s', job.name, how)
        elif slot.status == "done":
            answer = "" if job.schedule.deliver else f": {end.text or end.output}"
            logger.info('"%s" is done (session %s)%s', job.name, slot.session, answer)
        else:
            about = job.name, slot.status, slot.session, end.reason
            logger.warning('"%s" ended with the status %s (session %s). %s', *about)
