"""Calls that were under way at several crashes run alone, so only the guilty one is blamed."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from contextvars import ContextVar
from weakref import WeakKeyDictionary

_LONGEST_WAIT = 60.0  # a call that has lived this long is not the one that crashes at once
_turns: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Lock] = WeakKeyDictionary()
_has_turn = ContextVar("gofer_has_turn", default=False)


@contextlib.asynccontextmanager
async def one_at_a_time() -> AsyncIterator[None]:
    if _has_turn.get():  # a step of the call whose turn it is
        yield
        return
    loop = asyncio.get_running_loop()
    lock = _turns.setdefault(loop, asyncio.Lock())
    await lock.acquire()
    held, token = [lock], _has_turn.set(True)

    def release() -> None:
        if held:
            held.pop().release()

    timer = loop.call_later(_LONGEST_WAIT, release)
    try:
        yield
    finally:
        timer.cancel()
        release()
        _has_turn.reset(token)
