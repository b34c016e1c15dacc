"""Hands events to those who listen, none of whom can break a run."""

import asyncio
import inspect
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from gofer._util.signals import raise_if_signalled
from gofer._util.threads import spawn
from gofer.errors import UsageError
from gofer.events import Event, OutputDelta, TextDelta, ThinkingDelta

logger = logging.getLogger("gofer")
Listener = Callable[[Any], object]
_GRACE_SECONDS = 1.0
_STREAMED = (TextDelta, ThinkingDelta, OutputDelta)


class Subscription:
    """Async listeners get their events in order, from a queue of their own."""

    __slots__ = ("_queue", "busy", "deltas", "kinds", "listener")

    def __init__(self, listener: Listener, kinds: tuple[type[Event], ...], deltas: bool) -> None:
        self.listener = listener
        self.kinds = kinds
        self.deltas = deltas
        self.busy: asyncio.Future[None] | None = None
        self._queue: deque[Event]  # made when needed, since even an empty one takes 760 bytes

    def deliver(self, event: Event) -> None:
        if self.busy and not self.busy.done():
            self._queue.append(event)
            return
        try:
            value = self.listener(event)
        except (Exception, SystemExit) as error:
            raise_if_signalled(error)
            logger.exception("A subscriber failed on %s", event.type)
        else:
            if value is not None and inspect.isawaitable(value):
                self._queue = deque()
                self.busy = spawn(self._drain(value))

    async def _drain(self, first: Awaitable[object] | None) -> None:
        while first or self._queue:
            try:
                value, first = first or self.listener(self._queue.popleft()), None
                if inspect.isawaitable(value):
                    await value
            except (Exception, SystemExit) as error:
                raise_if_signalled(error)
                logger.exception("A subscriber failed")


class Subscribers:
    def __init__(self) -> None:
        self._all: tuple[Subscription, ...] = ()
        self._with_deltas: tuple[Subscription, ...] = ()
        self.want_text = False  # whether anybody would see a reply as it streams

    def add(self, listener: Listener, *kinds: type[Event], deltas: bool = True) -> Subscription:
        if not callable(listener) or (isinstance(listener, type) and issubclass(listener, Event)):
            raise UsageError(f"A listener is a function that takes an event, not {listener!r:.80}.")
        for kind in kinds:
            if not (isinstance(kind, type) and issubclass(kind, Event)):
                raise UsageError(f"Choose events by class, such as ToolEnded, not by {kind!r:.80}.")
        subscription = Subscription(listener, kinds, deltas)
        self._all += (subscription,)
        if deltas:
            self._note_deltas()
        return subscription

    def remove(self, *subscriptions: Subscription) -> None:
        self._all = tuple([other for other in self._all if other not in subscriptions])
        if self._with_deltas:
            self._note_deltas()

    def _note_deltas(self) -> None:
        self._with_deltas = tuple([each for each in self._all if each.deltas])
        self.want_text = any(
            not s.kinds or any(issubclass(kind, s.kinds) for kind in _STREAMED)
            for s in self._with_deltas
        )

    def publish(self, event: Event) -> None:
        for subscription in self._all if event.seq else self._with_deltas:
            if not subscription.kinds or isinstance(event, subscription.kinds):
                subscription.deliver(event)

    async def settle(self, only: Iterable[Subscription] | None = None) -> None:
        """Give async listeners a moment to catch up; a slow one goes on in the background."""
        if busy := [s.busy for s in only or self._all if s.busy and not s.busy.done()]:
            await asyncio.wait(busy, timeout=_GRACE_SECONDS)


class Feed:
    """A listener that is read as a queue."""

    def __init__(self) -> None:
        self.events: deque[Event] = deque()
        self._waiter: asyncio.Future[None] | None = None

    def put(self, event: Event) -> None:
        self.events.append(event)
        if self._waiter:
            self.wake()

    def wake(self, _: object = None) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and not waiter.done():
            waiter.set_result(None)

    def wait(self) -> Awaitable[None]:
        self._waiter = asyncio.get_running_loop().create_future()
        return self._waiter
