"""Connections to a database server, each on a thread of its own.

Threads belong to no event loop, so one store serves any number of loops, and has nothing to close
when one of them ends.
"""

import asyncio
import atexit
import contextlib
import os
import queue
import re
import threading
import time
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, Generic, Protocol, TypeVar
from urllib.parse import unquote

from gofer._core.store import Store
from gofer._secrets import MASK, remember_url
from gofer._util.threads import in_thread, real_lock, real_queue, start_thread
from gofer.errors import GoferError, StoreError, UsageError


class _Closable(Protocol):
    def close(self) -> None: ...


C = TypeVar("C", bound=_Closable)
T = TypeVar("T")
RETRY_SECONDS = 10.0
SILENCE_SECONDS = 30.0  # that a server may say nothing in reply
QUEUE_SECONDS = RETRY_SECONDS + SILENCE_SECONDS
_LANES = 4
_IDLE_SECONDS = 60.0
_lanes: "weakref.WeakSet[_Lane]" = weakref.WeakSet()
_inherited: list[object] = []


class RemoteStore(Store, Generic[C]):
    """The URL's `prefix` parameter begins the name of every table or key."""

    def __init__(self, url: str, default_prefix: str) -> None:
        scheme, _, rest = url.partition("://")
        login = rest.rpartition("@")[0]
        if re.search(r"[/@?#\s]|%(?![0-9a-fA-F]{2})", login):
            raise UsageError(
                "The store's URL is ambiguous. In a name or password, write / as %2F, @ as %40, "
                "? as %3F, # as %23, % as %25 and a space as %20."
            )
        remember_url(url)
        address, _, query = rest.partition("?")
        options = [option for option in query.split("&") if option]
        passwords = [login.partition(":")[2], *_values(options, "password")]
        self._passwords = {form for p in passwords if p for form in (p, unquote(p))}
        self._prefix = unquote([default_prefix, *_values(options, "prefix")][-1])
        others = "&".join(option for option in options if not option.startswith("prefix="))
        self._url = f"{scheme}://{address}?{others}".removesuffix("?")
        self._where = f"{scheme}://{address.rpartition('@')[2]}"
        self._lanes = [_Lane() for _ in range(_LANES + 1)]
        self._reached = False

    @abstractmethod
    def _connect(self) -> C:
        """A connection to a database that is ready for use."""

    @abstractmethod
    def _may_pass(self, error: Exception, connection: C | None) -> bool:
        """Whether a new connection may well succeed."""

    @abstractmethod
    def _broadcasts(self, connection: C) -> Iterator[bytes | None]:
        """Subscribe, and yield what comes; None whenever nothing has come for a moment."""

    async def listen(self, receive: Callable[[bytes], object]) -> None:
        loop, stopped = asyncio.get_running_loop(), threading.Event()

        def work() -> None:
            with contextlib.closing(self._connect()) as connection:
                for data in self._broadcasts(connection):
                    if stopped.is_set():
                        return
                    if data is not None:
                        loop.call_soon_threadsafe(receive, data)

        try:
            await in_thread(work)
        except Exception as error:
            raise StoreError(self._explain(error)) from None
        finally:
            stopped.set()

    async def _run(self, key: str | None, work: Callable[[C], T]) -> T:
        """Do work that is safe to repeat. That of one key is done in order.

        Work without a key may be slow, so it has a lane of its own.
        """
        lane = self._lanes[-1 if key is None else hash(key) % _LANES]
        deadline = time.monotonic() + RETRY_SECONDS
        job: Future[T] = Future()
        outcome = asyncio.wrap_future(job)
        lane.submit(lambda: self._retry(lane, work, deadline), job)
        try:
            await asyncio.wait([outcome], timeout=QUEUE_SECONDS)
            if job.cancel():  # it has not even begun: the one before it is stuck
                raise StoreError(self._explain(TimeoutError("it does not answer")))
            return await outcome
        finally:
            outcome.cancel()

    async def _run_once(self, key: str, ping: Callable[[C], object], work: Callable[[C], T]) -> T:
        """Do work whose second try could not tell the first one's effect from a rival's."""

        def attempt(connection: C) -> T:
            ping(connection)  # so a connection that broke while idle is still replaced
            try:
                return work(connection)
            except Exception as error:
                unsure = self._may_pass(error, connection)
                note = " The change may or may not have been made." if unsure else ""
                raise StoreError(f"{self._explain(error)}{note}") from None

        return await self._run(key, attempt)

    def _retry(self, lane: "_Lane", work: Callable[[C], T], deadline: float) -> T:
        if lane.outage and time.monotonic() > deadline:
            raise StoreError(lane.outage)  # its time went by while those before it tried
        pause, lane.outage = 0.0, ""
        while True:
            try:
                if lane.connection is None:
                    lane.connection = self._connect()
                    self._reached = True
                return work(lane.connection)
            except GoferError:
                raise
            except Exception as error:
                # A server that was never reached is more likely misnamed than restarting.
                passing = self._may_pass(error, lane.connection)
                lane.disconnect()
                if not (passing and self._reached) or time.monotonic() > deadline:
                    lane.outage = self._explain(error) if passing else ""
                    raise StoreError(self._explain(error)) from None
            time.sleep(pause)
            pause = min(pause * 2 + 0.02, 0.5)

    def _explain(self, error: Exception) -> str:
        cause = " ".join(str(error).split()).rstrip(".")
        for password in self._passwords:
            cause = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", MASK, cause)
        fix = "Check the URL, and that the server is up and has room."
        return f"Cannot use the store {self._where}: {cause}. {fix}"

    async def close(self) -> None:
        for lane in self._lanes:
            await in_thread(lane.close)


def _values(options: list[str], name: str) -> list[str]:
    return [option.partition("=")[2] for option in options if option.startswith(f"{name}=")]


class _Lane:
    """A connection, and a thread that lasts while there is work."""

    def __init__(self) -> None:
        self.reset()
        _lanes.add(self)

    def reset(self) -> None:
        self.connection: Any = None
        self.outage = ""  # why the last job gave up on the server, if it did
        self._busy = real_lock()
        self._queue_lock = real_lock()
        self._queue: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = real_queue()
        self._serving = False

    def submit(self, work: Callable[[], T], future: Future[T]) -> None:
        with self._queue_lock:
            if not self._serving:
                start_thread(self._serve, "gofer-store")
                self._serving = True
            self._queue.put((work, future))

    def _serve(self) -> None:
        while True:
            try:
                work, future = self._queue.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                self.close()
                with self._queue_lock:
                    if self._queue.empty():
                        self._serving = False
                        return
                continue
            if future.set_running_or_notify_cancel():
                try:
                    with self._busy:
                        value = work()
                    future.set_result(value)
                except Exception as error:
                    future.set_exception(error)

    def close(self, timeout: float = -1) -> None:
        if self._busy.acquire(timeout=timeout):
            self.disconnect()
            self._busy.release()

    def disconnect(self) -> None:
        connection, self.connection = self.connection, None
        if connection is not None:
            with contextlib.suppress(Exception):
                connection.close()


@atexit.register
def _close_all(timeout: float = 0.2) -> None:
    for lane in list(_lanes):
        lane.close(timeout)


def _forget_all() -> None:
    for lane in list(_lanes):
        _inherited.append(lane.connection)  # the parent's: to close it would end it there too
        lane.reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lambda: _close_all(0), after_in_child=_forget_all)
