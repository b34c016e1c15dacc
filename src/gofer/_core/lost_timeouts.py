"""Warns of an asyncio timeout around a wait. It cannot fire, since parking ends the code in it.

asyncio has no way to ask for a task's timeouts, so this looks at what its coroutines hold. That may
miss one, such as another library's, and so the outcome of a run never depends on it.
"""

import asyncio
import gc
import logging
from collections.abc import Iterable
from functools import cache, partial
from itertools import pairwise
from types import CoroutineType, MethodType
from typing import Any

logger = logging.getLogger("gofer")
_TAKE_A_TIMEOUT = asyncio.wait_for.__code__, asyncio.wait.__code__


def warn_of_lost_timeouts(
    name: str, body: asyncio.Timeout, waiting: Iterable[asyncio.Task[Any]]
) -> None:
    """The call `name` is about to be parked. Its code runs in the scope `body`."""
    body_tasks = (held for held in vars(body).values() if isinstance(held, asyncio.Task))
    for task in {*body_tasks, *waiting}:
        if _is_under_wait_for(task) or any(map(_has_timeout, _own_coroutines(task))):
            _warn_once(name)
            return


@cache
def _warn_once(name: str) -> None:
    logger.warning(
        "%s waits inside asyncio.wait_for, asyncio.timeout or asyncio.wait(timeout=...), which "
        "will never time out: a waiting session runs no code. Give timeout= to context.wait or "
        "context.ask, or race the step against context.sleep.",
        name,
    )


def _own_coroutines(task: asyncio.Task[Any]) -> list[Any]:
    """What a task is in the middle of, without the code that runs the tool."""
    found: list[Any] = []
    coroutine: Any = task.get_coro()
    while isinstance(coroutine, CoroutineType) and (frame := coroutine.cr_frame):
        found.append(coroutine)
        if frame.f_globals.get("__name__") == "gofer._core.tool_exec":
            found.clear()
        coroutine = coroutine.cr_await
    return found


def _has_timeout(coroutine: Any) -> bool:
    if coroutine.cr_code in _TAKE_A_TIMEOUT:
        return coroutine.cr_frame.f_locals.get("timeout") is not None
    # `async with` keeps the `__aexit__` of its manager until the block ends.
    held = gc.get_referents(coroutine)
    scopes = [each.__self__ for each in held if type(each) is MethodType]
    # From Python 3.14 on, that is no bound method, but the function and then the manager.
    scopes += [manager for each, manager in pairwise(held) if each is asyncio.Timeout.__aexit__]
    return any(type(scope) is asyncio.Timeout and scope.when() is not None for scope in scopes)


def _is_under_wait_for(task: asyncio.Task[Any]) -> bool:
    """In Python 3.11, `wait_for` makes a task of its own, and shows only in that one's callback."""
    callbacks = (held.func for held in gc.get_referents(task) if type(held) is partial)
    return any(getattr(callback, "__name__", "") == "_release_waiter" for callback in callbacks)
