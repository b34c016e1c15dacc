"""Ends a group of asyncio tasks."""

import asyncio
from collections.abc import Collection
from typing import Any


async def wait_out(tasks: Collection[asyncio.Task[Any]], *, cancel: bool) -> None:
    """Wait until all have ended. They are cancelled with `cancel`, or if this wait is."""
    try:
        if tasks and not cancel:
            await asyncio.wait(tasks)
    finally:
        if unfinished := [task for task in tasks if task.cancel()]:
            await asyncio.wait(unfinished)
