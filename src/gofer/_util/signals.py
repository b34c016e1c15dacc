"""Tells an exit that a signal asked for from one that a tool or a hook called.

Python runs a signal's handler inside whatever code is running, so both look alike to `except`.
But it passes a handler the frame that it interrupted, which is also the handler's caller. A handler
that deletes this argument is not recognized.
"""

import inspect
from itertools import pairwise
from traceback import walk_tb
from types import FrameType


def raise_if_signalled(error: BaseException) -> None:
    """Let the process end if `error` is a `sys.exit` in a signal's handler."""
    if is_signalled_exit(error):
        raise error


def is_signalled_exit(error: BaseException) -> bool:
    frames = (frame for frame, _ in walk_tb(error.__traceback__))
    return isinstance(error, SystemExit) and any(
        argument is caller for caller, called in pairwise(frames) for argument in _arguments(called)
    )


def _arguments(frame: FrameType) -> list[object]:
    names, name_of_rest, _, values = inspect.getargvalues(frame)
    rest = values.get(name_of_rest or "")
    return [*map(values.get, names), *(rest if isinstance(rest, tuple) else ())]
