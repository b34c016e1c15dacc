"""Time limits that are seldom reached. One timer serves all those of an event loop.

A timer for each request, as aiohttp and `asyncio.timeout` set, is a twentieth of a turn's CPU time.
"""

import asyncio
import math
from contextvars import Context
from weakref import WeakKeyDictionary


class TimeLimit:
    """`with TimeLimit(seconds):` acts as `async with asyncio.timeout(seconds):` does."""

    __slots__ = ("_earlier_cancels", "_is_over", "_task", "_watch", "deadline")

    def __init__(self, seconds: float) -> None:
        task = asyncio.current_task()
        assert task is not None
        loop = task.get_loop()
        self.deadline = loop.time() + seconds
        self._task, self._earlier_cancels, self._is_over = task, task.cancelling(), False
        self._watch = _watches.get(loop) or _watches.setdefault(loop, _Watch())

    def __enter__(self) -> None:
        self._watch.add(self)

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if not self._is_over:
            self._watch.limits.remove(self)
        elif self._task.uncancel() <= self._earlier_cancels and kind is asyncio.CancelledError:
            raise TimeoutError

    def end(self) -> None:
        self._is_over = True
        self._task.cancel()


class _Watch:
    """It keeps no timer's handle, since that would keep the loop alive."""

    def __init__(self) -> None:
        self.limits: set[TimeLimit] = set()
        self._next_check = math.inf

    def add(self, limit: TimeLimit) -> None:
        self.limits.add(limit)
        if limit.deadline < self._next_check:
            self._next_check = when = limit.deadline
            # The caller's context would keep its session alive.
            asyncio.get_running_loop().call_at(when, self._check, when, context=Context())

    def _check(self, when: float) -> None:
        if when != self._next_check:  # an earlier timer has taken this one's place
            return
        now = max(when, asyncio.get_running_loop().time())
        limits, self.limits, self._next_check = self.limits, set(), math.inf
        for limit in sorted(limits, key=lambda limit: limit.deadline):
            if limit.deadline <= now:
                limit.end()
            else:
                self.add(limit)


_watches: WeakKeyDictionary[asyncio.AbstractEventLoop, _Watch] = WeakKeyDictionary()
