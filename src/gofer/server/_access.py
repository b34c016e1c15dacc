"""What a signed-in user may do with a session."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Literal

from starlette.concurrency import run_in_threadpool

from gofer.stores import SessionInfo

Action = Literal["read", "write", "answer"]
Authorize = Callable[[str, Action, SessionInfo], bool | Awaitable[bool]]


async def allowed(
    authorize: Authorize | None, user: str | None, action: Action, sessions: Sequence[SessionInfo]
) -> list[SessionInfo]:
    """Those of the sessions with which the user may do this. The token's holder may do anything."""
    if user is None:
        return list(sessions)
    if authorize is None:
        return [info for info in sessions if info.user == user]

    def ask() -> list[bool | Awaitable[bool]]:
        return [authorize(user, action, info) for info in sessions]

    if inspect.iscoroutinefunction(authorize):
        return [info for info in sessions if await authorize(user, action, info)]
    verdicts = zip(sessions, await run_in_threadpool(ask), strict=True)
    return [info for info, yes in verdicts if (await yes if inspect.isawaitable(yes) else yes)]
