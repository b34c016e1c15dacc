"""Jobs that were set in a chat. They lie in the store, so they need no settings and no restart."""

import os
from contextlib import suppress

from msgspec import Struct

from gofer import Session, Store
from gofer._config.time_phrases import Recurrence, Schedule, rule
from gofer._config.zones import zone
from gofer._schedule.jobs import ScheduledJob, Slot, slots
from gofer._util.records import Records
from gofer.channels._phrases import SILENCE
from gofer.errors import SessionNotFound

_VERSION = "jobs.version", "latest"  # it changes with every job that is added
_LONGEST_QUIET = 60
_HOW_TO_ANSWER = (
    "(The user set this job earlier, and your answer is sent to their chat. If they asked to hear "
    f"from you only in some case, and it is not that case, answer {SILENCE} and nothing else.)"
)


class ChatJob(Struct, frozen=True):
    task: str
    when: str
    repeats: bool
    timezone: str | None
    runner: str
    chat: str  # its address
    agent: str  # the chat's own agent and user, so that the job has the chat's rights
    user: str | None
    by: str | None  # who asked for it; the job runs only while the channel hears them

    def as_job(self, id: str) -> ScheduledJob:
        prompt = f"{self.task}\n\n{_HOW_TO_ANSWER}"
        schedule = Schedule(self.when, self.timezone, prompt, self.chat, self.user)
        if self.repeats:
            return ScheduledJob(id, self.agent, schedule, rule(self.when, self.timezone))
        return ScheduledJob(id, self.agent, schedule, Recurrence.never(zone(self.timezone)))


class ChatJobs:
    """The jobs of one runner's chats. Each has a `Slot` for as long as it is in force."""

    def __init__(self, store: Store, runner: str) -> None:
        self._store = store
        self._runner = runner
        self._jobs = Records(store, "jobs", ChatJob)
        self._slots = slots(store, runner)
        self._known: dict[str, ChatJob] = {}
        self._version: bytes | None = None
        self._read_at = 0.0

    async def all(self) -> dict[str, ChatJob]:
        return {
            id: job for id, job in (await self._jobs.all()).items() if job.runner == self._runner
        }

    async def current(self, now: float) -> dict[str, ChatJob]:
        """`all`, but read again only after a job was added. It may hold cancelled ones."""
        version = await self._store.record(*_VERSION)
        # A process may die between storing a job and saying so.
        if version != self._version or not 0 <= now - self._read_at < _LONGEST_QUIET:
            self._known, self._version, self._read_at = await self.all(), version, now
        return self._known

    async def slot(self, id: str) -> Slot | None:
        return await self._slots.get(id)

    async def add(self, id: str, job: ChatJob, first: float) -> None:
        """Doing this twice adds nothing."""
        await self._slots.swap(id, None, Slot(job.as_job(id).timing, first))
        await self._jobs.swap(id, None, job)
        await Records(self._store, _VERSION[0], str).put(_VERSION[1], os.urandom(8).hex())

    async def remove(self, id: str, *, sparing: str | None = None) -> None:
        """Forget a job, and stop its run under way unless that is the session `sparing`."""
        slot = await self._slots.get(id)
        await self._slots.put(id, None)
        await self._jobs.put(id, None)
        self._known.pop(id, None)
        if slot and slot.busy and slot.session != sparing:
            with suppress(SessionNotFound):
                await Session(None, slot.session, self._store).cancel(by="schedule")
