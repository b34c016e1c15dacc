"""Bridges between blocking code and the event loop."""

import asyncio
import atexit
import contextlib
import contextvars
import inspect
import os
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from gofer.errors import UsageError

T = TypeVar("T")
_loop: asyncio.AbstractEventLoop | None = None
_lock = threading.Lock()
_tasks: set[asyncio.Future[Any]] = set()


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
    outcome: Future[T] = Future()
    context = contextvars.copy_context()

    def work() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(context.run(function, *args, **kwargs))
            except StopIteration as error:  # an asyncio future cannot hold this one
                outcome.set_exception(RuntimeError(repr(error)))
            except BaseException as error:
                outcome.set_exception(error)

    threading.Thread(target=work, name="gofer-call", daemon=True).start()
    return await asyncio.wrap_future(outcome)


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function, sync or async, without blocking the loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    value = await in_thread(function, *args, **kwargs)
    return await value if inspect.isawaitable(value) else value


def run_sync(work: Awaitable[T]) -> T:
    """Wait for any of gofer's coroutines from blocking code, on one shared background loop."""
    loop = _background_loop()
    if asyncio._get_running_loop() is loop:
        if inspect.iscoroutine(work):
            work.close()
        raise UsageError("run_sync would block the loop that it runs on. Use await here.")
    ended = threading.Event()

    async def wait() -> T:
        try:
            return await work
        finally:
            ended.set()

    future = asyncio.run_coroutine_threadsafe(wait(), loop)
    try:
        return future.result()
    except KeyboardInterrupt:
        future.cancel()
        ended.wait(5)  # the run logs its own end and stops its child processes
        raise


def _background_loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _lock:
        if _loop is None:
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_loop.run_forever, name="gofer-loop", daemon=True).start()
        return _loop


@atexit.register
def _close_connections() -> None:
    if _loop is not None:
        with contextlib.suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(_loop.shutdown_asyncgens(), _loop).result(5)


def _forget_loop() -> None:
    global _loop, _lock
    _loop, _lock = None, threading.Lock()


if hasattr(os, "register_at_fork"):  # the loop's thread does not survive a server's fork
    os.register_at_fork(after_in_child=_forget_loop)
