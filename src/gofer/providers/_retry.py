"""The one back-off for model calls."""

import asyncio
import logging
import random
import weakref
from contextvars import ContextVar
from typing import TYPE_CHECKING

from gofer.errors import ProviderError
from gofer.events import ModelRetrying

if TYPE_CHECKING:
    from gofer._core.run import Run

RETRIES = 4
FIRST_DELAY = 0.5
LONGEST_WAIT = 60.0
# The run that is told before each wait. The reference is weak, since a pooled connection keeps the
# context in which it was opened, and would keep the run too.
run_to_tell: "ContextVar[weakref.ref[Run] | None]" = ContextVar("run_to_tell", default=None)


async def wait(error: ProviderError, attempt: int, retries: int = RETRIES) -> bool:
    """After failed attempt number `attempt` (from 0): sleep and return True, or give up.

    An error that was given up on stops being `retryable`, so that nested retries do not multiply.
    """
    asked = error.retry_after or 0.0
    if not error.retryable or attempt >= retries or asked > LONGEST_WAIT:
        error.retryable = False
        return False
    backoff = min(FIRST_DELAY * 2 ** min(attempt, 16), LONGEST_WAIT)
    delay = max(asked * random.uniform(1, 1.1), backoff * random.uniform(0.5, 1))
    logging.getLogger("gofer.providers").info("Trying again in %.1f s: %s", delay, error)
    if (reference := run_to_tell.get()) and (run := reference()):
        run.emit(ModelRetrying(str(error), delay))
    await asyncio.sleep(delay)
    return True
