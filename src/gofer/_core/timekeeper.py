"""Rings a runner's alarms when their time comes."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable

from gofer._core.alarms import Alarm, Alarms
from gofer._util import clock

logger = logging.getLogger("gofer")
LONGEST_TICK = 1.0
_PAUSE_AFTER_ERROR = 10  # in ticks


class Timekeeper:
    def __init__(
        self, alarms: Alarms, ring: Callable[[Alarms, Alarm], Awaitable[None]], gap: float = 0.0
    ) -> None:
        """`ring` removes the alarm once it has served. Two rings are `gap` seconds apart."""
        self.alarms = alarms
        self._ring, self._gap = ring, gap
        self._poked = asyncio.Event()
        self._postponed: dict[Alarm, float] = {}

    def poke(self, time: float) -> None:
        """This process has set an alarm, which may be due before the next look."""
        if time < clock.now() + LONGEST_TICK:
            self._poked.set()

    async def keep_time(self, tick: float) -> None:
        """Look at the store every `tick` seconds, until cancelled."""
        self._poked = asyncio.Event()  # this may be another event loop than last time
        while True:
            self._poked.clear()
            try:
                pause = await self._ring_due(tick)
            except Exception as error:  # whatever a user's store raises, time must go on
                logger.warning("Cannot look for sessions to wake: %s", error)
                pause = tick
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._poked.wait()

    async def _ring_due(self, tick: float) -> float:
        """Returns the seconds until the next look."""
        now = clock.now()
        self._postponed = {alarm: time for alarm, time in self._postponed.items() if time > now}
        for alarm in await self.alarms.until(now + tick):
            if alarm.time > clock.now():
                return alarm.time - clock.now()
            if alarm not in self._postponed:
                try:
                    await self._ring(self.alarms, alarm)
                except Exception as error:  # one session's trouble must not hold up the others
                    logger.warning("Cannot wake %s: %s", alarm.session, error)
                    self._postponed[alarm] = clock.now() + _PAUSE_AFTER_ERROR * tick
                await asyncio.sleep(self._gap)
        return now + tick - clock.now()
