"""Tells an exit that a signal asked for from one that a tool or a hook called.

Python runs a signal's handler inside whatever code is running, so both look alike to `except`.
"""

import inspect
import signal
from itertools import pairwise
from traceback import walk_tb
from types import FrameType


def raise_if_signalled(error: BaseException) -> None:
    """Let the process end if `error` is a `sys.exit` in a signal's handler."""
    if isinstance(error, SystemExit):
        frames = [frame for frame, _ in walk_tb(error.__traceback__)]
        if any(_is_handler(frame, caller) for caller, frame in pairwise(frames)):
            raise error


def _is_handler(frame: FrameType, caller: FrameType) -> bool:
    """It is installed as one. If it has since been replaced, it shows by its argument `frame`."""
    handlers = map(signal.getsignal, signal.valid_signals())
    if any(getattr(handler, "__code__", None) is frame.f_code for handler in handlers):
        return True
    names, rest, _, values = inspect.getargvalues(frame)
    arguments = [*map(values.get, names), *values.get(rest or "", ())]
    return any(argument is caller for argument in arguments)
