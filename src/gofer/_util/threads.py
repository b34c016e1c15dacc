"""Bridges between blocking code and the event loop."""

import _thread
import asyncio
import atexit
import contextlib
import contextvars
import inspect
import os
import sys
import threading
import time
from _queue import Empty, SimpleQueue  # gevent replaces `queue`'s by one for a single thread
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError
from functools import partial
from typing import Any, Generic, TypeVar, cast

from gofer._util.signals import is_signalled_exit
from gofer.errors import UsageError

T = TypeVar("T")
_POLL_SECONDS = 0.005
_SPARE_SECONDS = 0.05
_loop: asyncio.AbstractEventLoop | None = None
_lock = threading.Lock()
_tasks: set[asyncio.Future[Any]] = set()
_Jobs = SimpleQueue[Callable[[], None] | None]
Starter = Callable[[Callable[[], None]], None]
# What starts users' blocking functions, if not a new thread: the caller of `run_sync(inline=True)`,
# or `SpareThreads`.
_starter: contextvars.ContextVar[Starter | None] = contextvars.ContextVar("starter", default=None)
# A thread cannot be stopped. Set this to learn of those that a cancelled call leaves running.
left_running: contextvars.ContextVar[list["Job[Any]"]] = contextvars.ContextVar("left_running")


def spawn(work: Awaitable[T]) -> asyncio.Future[T]:
    """Start a task that nobody awaits; asyncio itself keeps only a weak reference."""
    task = asyncio.ensure_future(work)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call a blocking function on a thread of its own.

    A pool would let a few stuck calls starve every other session, and hold up the exit.
    """
    return await _run_elsewhere(start_thread, partial(function, *args, **kwargs))


async def _run_elsewhere(start: Starter, function: Callable[[], T]) -> T:
    job = Job(function)
    start(job.run)
    try:
        return await job.outcome
    except asyncio.CancelledError:
        if not job.withdraw():
            left_running.get([]).append(job)
        raise


class Job(Generic[T]):
    """A call on another thread. `concurrent.futures` would do, with more locks and callbacks."""

    def __init__(self, function: Callable[[], T]) -> None:
        self.outcome: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self.has_ended = False
        self._function, self._context = function, contextvars.copy_context()
        self._claim = real_lock()  # taken for good by whichever comes first: run or withdraw

    def withdraw(self) -> bool:
        """See that it never runs. False if it is too late for that."""
        return self._claim.acquire(blocking=False)

    def run(self) -> None:
        if not self._claim.acquire(blocking=False):
            return
        try:
            self._report(self.outcome.set_result, self._context.run(self._function))
        except StopIteration as error:  # an asyncio future cannot hold this one
            self._report(self.outcome.set_exception, RuntimeError(repr(error)))
        except KeyboardInterrupt:  # on the caller's own thread, and meant for the caller
            if threading.current_thread() is threading.main_thread():
                self.has_ended = True
                raise
            self._report(self.outcome.set_exception, RuntimeError("KeyboardInterrupt"))
        except BaseException as error:
            if is_signalled_exit(error):  # meant for the caller too
                self.has_ended = True
                raise
            self._report(self.outcome.set_exception, error)

    def _report(self, settle: Callable[[Any], None], value: object) -> None:
        def unless_cancelled() -> None:
            if not self.outcome.done():
                settle(value)

        self.has_ended = True
        with contextlib.suppress(RuntimeError):  # the loop has closed
            self.outcome.get_loop().call_soon_threadsafe(unless_cancelled)


def start_thread(work: Callable[[], None], name: str = "gofer-call") -> None:
    """Start a daemon thread, which is a real one under gevent too."""

    def work_and_tidy_up() -> None:
        try:
            work()
        finally:
            # Django opens a connection for each thread, and closes only those of its requests.
            if "django.db" in sys.modules:
                with contextlib.suppress(Exception):
                    sys.modules["django.db"].connections.close_all()

    if _under_gevent():  # its threads are greenlets, all of which would see one running loop
        start = sys.modules["gevent.monkey"].get_original("_thread", "start_new_thread")
        start(work_and_tidy_up, ())
    else:
        threading.Thread(target=work_and_tidy_up, name=name, daemon=True).start()


class SpareThreads:
    """Keeps each thread a moment for the next job, which is cheaper than starting one.

    Jobs then share thread-local data, so one instance must serve only one call's steps.
    """

    def __init__(self) -> None:
        self._idle: list[_Jobs] = []  # the inboxes of the threads that wait for a job

    def use_in_this_task(self) -> None:
        if _starter.get() is None:
            _starter.set(self._start)

    def _start(self, job: Callable[[], None]) -> None:
        try:
            inbox = self._idle.pop()
        except IndexError:
            start_thread(partial(self._serve, inbox := _Jobs()))
        inbox.put(job)

    def _serve(self, inbox: _Jobs) -> None:
        job = inbox.get()
        while job:
            job()
            self._idle.append(inbox)
            job = self._wait_for_job(inbox)

    def _wait_for_job(self, inbox: _Jobs) -> Callable[[], None] | None:
        try:
            return inbox.get(timeout=_SPARE_SECONDS)
        except Empty:
            try:
                self._idle.remove(inbox)
            except ValueError:  # it has just been chosen for a job
                return inbox.get()
            return None


def real_lock() -> _thread.LockType:
    """A lock between threads, under gevent too. Never hold it while a greenlet may switch."""
    if _under_gevent():
        allocate = sys.modules["gevent.monkey"].get_original("_thread", "allocate_lock")
        return cast(_thread.LockType, allocate())
    return _thread.allocate_lock()


def real_queue() -> SimpleQueue[Any]:
    """A queue between threads, under gevent too."""
    return SimpleQueue()


def _under_gevent() -> bool:
    monkey = sys.modules.get("gevent.monkey")
    return monkey is not None and bool(monkey.is_module_patched("threading"))


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function, sync or async, without blocking the loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    start = _starter.get() or start_thread
    value = await _run_elsewhere(start, partial(function, *args, **kwargs))
    return await value if inspect.isawaitable(value) else value


def run_sync(work: Awaitable[T], *, inline_tools: bool = False) -> T:
    """Wait for any of gofer's coroutines from blocking code, on one shared background loop.

    If an exception such as a time limit interrupts the wait, the work is cancelled.

        pending = run_sync(session.pending())

    With `inline_tools`, sync tools and hooks run on this thread and so share its transaction.
    """
    return wait_for(work, inline=inline_tools)


def wait_for(work: Awaitable[T], *, inline: bool) -> T:
    """`run_sync`. With `inline`, this thread runs users' blocking functions, one at a time."""
    loop = _background_loop()
    if asyncio._get_running_loop() is loop:
        if inspect.iscoroutine(work):
            work.close()
        raise UsageError("run_sync would block the loop that it runs on. Use await here.")
    jobs = _Jobs()  # ends with None
    tasks: list[asyncio.Future[T]] = []

    def begin() -> None:
        _starter.set(jobs.put if inline else None)
        tasks.append(spawn(_awaited(work)))
        tasks[0].add_done_callback(lambda _: jobs.put(None))

    def cancel() -> None:
        for task in tasks:
            loop.call_soon(task.cancel)  # after its first step, so that it can tidy up

    try:  # a signal's handler may raise at any point from here on
        loop.call_soon_threadsafe(begin)
        while job := _next_job(jobs):
            job()
    except BaseException:
        loop.call_soon_threadsafe(cancel)
        deadline = time.monotonic() + 5  # the run logs its own end and stops its child processes
        while not (tasks and tasks[0].done()) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        raise
    if tasks[0].cancelled():
        raise CancelledError
    return tasks[0].result()


async def _awaited(work: Awaitable[T]) -> T:
    return await work


def _next_job(jobs: _Jobs) -> Callable[[], None] | None:
    while _under_gevent() and jobs.empty():  # to block would stop this thread's other greenlets
        time.sleep(_POLL_SECONDS)
    return jobs.get()


def _background_loop() -> asyncio.AbstractEventLoop:
    global _loop
    if _loop is not None:
        return _loop
    with _lock:
        if _loop is None:
            made: list[asyncio.AbstractEventLoop] = []

            def run() -> None:  # under gevent, a loop works only on the thread that made it
                made.append(asyncio.new_event_loop())
                _run_for_good(made[0])

            time.sleep(0)  # gevent sets itself up here, or two threads do and may deadlock
            start_thread(run, "gofer-loop")
            while not made:
                time.sleep(0.0005)
            _loop = made[0]
        return _loop


def _run_for_good(loop: asyncio.AbstractEventLoop) -> None:
    """asyncio stops a loop when a task raises an exit. The task's caller still gets that exit."""
    while True:
        with contextlib.suppress(KeyboardInterrupt, SystemExit):
            loop.run_forever()


@atexit.register
def _close_connections() -> None:
    if _loop is not None:
        with contextlib.suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(_loop.shutdown_asyncgens(), _loop).result(5)


def _forget_loop() -> None:
    global _loop, _lock
    _loop, _lock = None, threading.Lock()


if sys.platform != "win32":  # the loop's thread does not survive a server's fork
    os.register_at_fork(after_in_child=_forget_loop)
