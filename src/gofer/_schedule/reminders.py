"""Texts that an agent has sent to its user later. No model is needed when they are due."""

import logging

from msgspec import Struct
from msgspec.structs import replace

from gofer import Context, Runner, Store, ToolResult, tool
from gofer._config.time_phrases import first_time, reminder_settings, rule
from gofer._config.zones import spelled, zone
from gofer._schedule.caller import run_of, timezone_of
from gofer._secrets import mask
from gofer._util import clock
from gofer._util.records import Records
from gofer.channels import ChannelHost
from gofer.channels._preferences import chat_meta
from gofer.errors import UsageError

logger = logging.getLogger("gofer.schedules")
_NEWEST = "reminders.newest", "id"
_LONGEST_QUIET = 60
_MOST, _LONGEST = 100, 2000


class Reminder(Struct, frozen=True):
    text: str
    next: float
    user: str | None
    deliver: str | None
    runner: str | None  # whose chat it is: two projects may each have a channel "telegram"
    timezone: str | None
    repeats: str | None
    sent: int = 0

    def __str__(self) -> str:
        again = f" ({self.repeats})" if self.repeats else ""
        return f"{spelled(self.next, zone(self.timezone))}{again}: {self.text}"


def records(store: Store) -> Records[Reminder]:
    return Records(store, "reminders", Reminder)


async def stored(store: Store) -> dict[str, Reminder]:
    """Everyone's reminders by id, the nearest first."""
    found = await records(store).all()
    return dict(sorted(found.items(), key=lambda pair: pair[1].next))


class ReminderSender:
    """Reads the reminders only when one is due or new, since there may be many."""

    def __init__(self, runner: Runner, host: ChannelHost) -> None:
        self._runner = runner
        self._host = host
        self._newest: bytes | None = None
        self._read_at = self._quiet_until = 0.0

    async def send_due(self, now: float) -> None:
        store = self._runner.store
        newest = await store.record(*_NEWEST)
        if newest == self._newest and self._read_at <= now < self._quiet_until:
            return
        # A process may die between storing a reminder and saying so.
        quiet_until = now + _LONGEST_QUIET
        for id, reminder in (await records(store).all()).items():
            if self._is_mine(reminder):
                quiet_until = min(quiet_until, reminder.next)
                if reminder.next <= now:
                    await self._send(id, reminder, now)
        self._newest, self._read_at, self._quiet_until = newest, now, quiet_until

    def _is_mine(self, reminder: Reminder) -> bool:
        if reminder.runner not in (None, self._runner.name):
            return False
        try:
            if reminder.deliver:
                self._host._checked(reminder.deliver)
        except UsageError:
            return False  # it waits for a host that has the channel
        return True

    async def _send(self, id: str, reminder: Reminder, now: float) -> None:
        reminders, text = records(self._runner.store), f"Reminder: {reminder.text}"
        if address := reminder.deliver:
            if reminder.runner is None:  # or each project that has such a channel would send it
                claimed = replace(reminder, runner=self._runner.name)
                if not await reminders.swap(id, reminder, claimed):
                    return
                reminder = claimed
            # First, since the key makes it safe to repeat after a crash.
            await self._host.deliver(address, text, key=f"reminder:{id}:{reminder.sent}")
        following = None
        if reminder.repeats:
            at = rule(reminder.repeats, reminder.timezone).after(now, reminder.next)
            following = replace(reminder, next=at, sent=reminder.sent + 1)
        if await reminders.swap(id, reminder, following) and not address:
            logger.info("%s%s", text, f" (for {reminder.user})" if reminder.user else "")


async def _own(context: Context) -> dict[str, Reminder]:
    found = await stored(run_of(context).store)
    return {id: reminder for id, reminder in found.items() if reminder.user == context.user}


@tool(effect="idempotent")
async def set_reminder(
    text: str, when: str, context: Context, timezone: str | None = None
) -> str | ToolResult:
    """Send the user a text later, once or again and again.

    Args:
        text: What the user will read.
        when: Such as "in 20 minutes", "tomorrow at 9:00", "friday at 17:00", "2030-01-31 08:00"
            or "every weekday at 07:30".
        timezone: Such as Europe/Berlin. Leave it out unless the user has named one.
    """
    store, own, id = run_of(context).store, await _own(context), context.call_key[:12]
    meta = chat_meta(run_of(context))
    chat, runner = meta.get("chat"), meta.get("runner")
    if id not in own:
        if not 0 < len(text.strip()) <= _LONGEST:
            return ToolResult.failure(f"A reminder has 1 to {_LONGEST:,} characters.")
        if len(own) >= _MOST:
            return ToolResult.failure(f"The user has {_MOST} reminders. Cancel one first.")
        timezone = timezone or await timezone_of(context)
        try:
            at, repeating = first_time(when, timezone, clock.now())
        except UsageError as error:
            return ToolResult.failure(str(error))
        if repeating and 0 < repeating.seconds < 60:
            return ToolResult.failure("A reminder repeats at most once a minute.")
        text = mask(text.strip()).encode(errors="replace").decode()
        # The setting names its owner's chat, which is no place for another user's reminders.
        chat = chat or (None if context.user else reminder_settings().deliver)
        repeats = when if repeating else None
        own[id] = Reminder(text, at, context.user, chat, runner, timezone, repeats)
        await records(store).swap(id, None, own[id])
    while not await store.swap(*_NEWEST, await store.record(*_NEWEST), id.encode()):
        pass
    if own[id].deliver:
        return f"Set [{id}] for {own[id]}"
    return f"Set [{id}] for {own[id]}\nThis is no chat, so it appears in the log of `gofer serve`."


@tool(effect="read")
async def list_reminders(context: Context) -> str:
    """The user's reminders with their ids, and the present date and time."""
    now = spelled(clock.now(), zone(await timezone_of(context)))
    lines = [f"[{id}] {reminder}" for id, reminder in (await _own(context)).items()]
    return "\n".join([f"It is {now}.", *(lines or ["There are no reminders."])])


@tool(effect="idempotent")
async def cancel_reminder(id: str, context: Context) -> str:
    """Cancel one of the user's reminders, by its id."""
    if (id := id.strip("[] ")) not in await _own(context):
        return "The user has no such reminder. list_reminders shows those that there are."
    await records(run_of(context).store).put(id, None)
    return "Cancelled."


REMINDERS = [set_reminder, list_reminders, cancel_reminder]
