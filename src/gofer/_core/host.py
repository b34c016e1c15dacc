"""What a runner gives each of its sessions."""

import contextlib
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from gofer._core.extension import Extension
from gofer._core.journal import Journal
from gofer._util import threads
from gofer.errors import GoferError

if TYPE_CHECKING:
    from gofer._agent import Agent
    from gofer._session import Session


# When a run that fails with this error is to be tried again, or None.
PlanRetry = Callable[[Journal, GoferError], Awaitable[float | None]]


class DepsFailed(GoferError):
    """The runner's `deps` function raised, as it does while a database is away."""


class Host(Struct):
    agents: "Mapping[str, Agent[Any]]"  # those that a handoff may name
    extensions: list[Extension]
    make_deps: "Callable[[Session[Any]], Any] | None"
    keep: "Callable[[Session[Any]], None]"  # called when something is added to the object
    before_send: "Callable[[Session[Any]], None]"
    check_guards: "Callable[[Session[Any]], None]"  # raises if hooks that the log names are lost
    plan_retry: PlanRetry
    wait_for_holder: Callable[[Journal], Awaitable[None]]  # while another has the lease


@contextlib.asynccontextmanager
async def open_deps(make: Callable[[Any], Any], session: "Session[Any]") -> AsyncIterator[Any]:
    """The dependencies for one stretch of work."""
    async with contextlib.AsyncExitStack() as stack:
        try:
            if inspect.isasyncgenfunction(make):
                make = contextlib.asynccontextmanager(make)
            deps = await threads.call(make, session)
            if isinstance(deps, contextlib.AbstractAsyncContextManager):
                deps = await stack.enter_async_context(deps)
        except GoferError:
            raise
        except Exception as error:
            raise DepsFailed(f"The runner's deps function raised {error!r}") from error
        yield deps
