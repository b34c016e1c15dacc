"""The one way to a chat: write down what is due, then claim it and deliver it."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from gofer import GoferError, Runner, Session
from gofer._session import state_of
from gofer.channels._channel import Channel
from gofer.channels._claim import Claim, ClaimLost, describe
from gofer.channels._delivery import Delivery
from gofer.channels._records import UNPLACED, Address, ChannelRecords, Due, digest

logger = logging.getLogger("gofer.channels")
_HOLD_SECONDS = 120.0
_LONGEST_PAUSE = 300.0


class Outbox:
    def __init__(self, runner: Runner, channels: Mapping[str, Channel]) -> None:
        self.records = ChannelRecords(runner.store, runner.name)
        self._runner = runner
        self._channels = channels
        self._tasks: dict[str, tuple[asyncio.Task[None], asyncio.Event]] = {}
        self._again: set[str] = set()
        self._closed = False

    async def post(self, address: Address, text: str, key: str | None, *, outside: bool) -> bool:
        name = digest(str(address), "text", os.urandom(16) if key is None else key)
        if key is not None and await self.records.receipts.get(name) is not None:
            return False
        new = Due(str(address), text, outside=outside, remember=key is not None)
        stored = await self.records.due.change(name, lambda due: due or new)
        self.wake(name)
        return stored is new

    async def post_first(self, address: Address, text: str, key: str) -> None:
        """Post a text once, and give it the time to arrive before what is said next."""
        await self.post(address, text, key, outside=False)
        if sending := self._tasks.get(digest(str(address), "text", key)):
            await asyncio.wait([sending[0]], timeout=5)

    async def attach(self, address: Address, session: str) -> None:
        name, hold = digest(str(address), session), time.time() + _HOLD_SECONDS
        new = Due(str(address), session=session, outside=True, remember=True, hold=hold)
        await self.records.due.change(name, lambda due: due or new)
        self.wake(name)

    async def expect(self, address: Address, session: Session[Any], key: str, message: str) -> None:
        """Call it before a message is appended, so that no crash can lose the answer."""
        name, new = digest(str(address), session.id), Due(str(address), session=session.id)

        def hold(due: Due | None) -> Due:
            due = due or replace(new, cursor=UNPLACED)
            due.expected = [*due.expected[-20:], key]
            due.message, due.hold, due.parked = message, time.time() + _HOLD_SECONDS, False
            if not due.owner:
                # A message shows that the platform is up, so a pause after a failure is over.
                due.until = due.hold if due.cursor == UNPLACED else 0.0
            return due

        def place(due: Due | None) -> Due:
            due = due or hold(None)
            if due.cursor in (held.cursor, UNPLACED):
                due.cursor, due.until = head, due.until if due.owner else 0.0
            return due

        held = await self.records.due.change(name, hold) or new
        # Only now: an end that was read earlier may lie before an answer that is out by now.
        await session.status()
        head = state_of(session).seq
        if not 0 <= held.cursor <= head:  # it is past the end if the session was deleted
            await self.records.due.change(name, place)

    async def run(self, address: Address, session: Session[Any]) -> None:
        """Start what is due in a session, once someone listens for its first words."""
        await self.wake(digest(str(address), session.id)).wait()
        await self._runner.start(session)

    def wake(self, key: str) -> asyncio.Event:
        """See to a `Due`. The event is set once its log is followed, or will not be here."""
        if key in self._tasks:
            self._again.add(key)
            return self._tasks[key][1]
        listening = asyncio.Event()
        if self._closed:
            listening.set()
        else:
            self._tasks[key] = asyncio.create_task(self._work(key, listening)), listening
        return listening

    async def keep_sweeping(self, seconds: float) -> None:
        self._closed = False
        while True:
            try:
                await self._sweep()
            except GoferError as error:
                logger.warning("Cannot look for undelivered messages: %s", error)
            await asyncio.sleep(seconds)

    async def close(self, grace: float) -> None:
        self._closed = True
        if tasks := [task for task, _ in self._tasks.values()]:
            _, late = await asyncio.wait(tasks, timeout=grace)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)

    async def _sweep(self) -> None:
        free = {key: due for key, due in (await self.records.due.all()).items() if self._free(due)}
        parked = [due.session for due in free.values() if due.parked]
        heads = await self._runner.store.heads(parked) if parked else {}
        for key, due in free.items():
            if key not in self._tasks and not (due.parked and heads.get(due.session) == due.cursor):
                self.wake(key)

    def _free(self, due: Due) -> bool:
        return due.until <= time.time() and due.address.partition(":")[0] in self._channels

    async def _work(self, key: str, listening: asyncio.Event) -> None:
        try:
            while True:
                self._again.discard(key)
                if claim := await self._claim(key):
                    await self._deliver(claim, listening)
                if key not in self._again:
                    return
        except GoferError as error:  # the next sweep finds it again
            logger.warning("Cannot deliver for now: %s", error)
        finally:
            del self._tasks[key]
            self._again.discard(key)
            listening.set()

    async def _claim(self, key: str) -> Claim | None:
        owner, seconds = os.urandom(8).hex(), self._runner.store.lease_seconds

        def take(due: Due | None) -> Due | None:
            if due and self._free(due):
                due.owner, due.until, due.parked = owner, time.time() + seconds, False
            return due

        due = await self.records.due.change(key, take)
        if due is None or due.owner != owner:
            return None
        channel = self._channels[due.address.partition(":")[0]]
        return Claim(self.records, key, due, channel, seconds)

    async def _deliver(self, claim: Claim, listening: asyncio.Event) -> None:
        keeper = asyncio.create_task(claim.keep())
        try:
            await Delivery(self._runner, claim, listening).run()
        except ClaimLost:
            pass
        except asyncio.CancelledError:
            with contextlib.suppress(ClaimLost, GoferError):
                await claim.save(owner="", until=0.0)
            raise
        except Exception as error:
            failures = claim.due.failures
            pause = min(2.0 ** min(failures, 20) / 2, _LONGEST_PAUSE)
            logger.warning(
                "Cannot deliver to %s, next try in %g s: %s", claim.address, pause, describe(error)
            )
            with contextlib.suppress(ClaimLost):
                await claim.save(owner="", until=time.time() + pause, failures=failures + 1)
        finally:
            keeper.cancel()
            await asyncio.gather(keeper, return_exceptions=True)
