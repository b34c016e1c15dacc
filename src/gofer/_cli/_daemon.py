"""What the commands that run until they are stopped share: their log and their signals."""

import asyncio
import logging
import signal
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gofer._secrets import mask_url
from gofer._util.terminal import plain

if TYPE_CHECKING:
    from gofer import Agent

MODES = ("ask_before_changes", "read_only", "full_access")
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def hosted_agents(mode: str | None = None) -> Mapping[str, "Agent[Any]"]:
    """The project's agents. Those that name no mode ask before changes."""
    from gofer._project.agents import agent_map

    return agent_map({"approval": "ask_before_changes"}, mode=mode)


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        # Further lines are indented, so that text in a message cannot pass for a record.
        return plain(mask_url(super().format(record))).replace("\n", "\n    ")


def log_to_stderr() -> None:
    """Log gofer's news and everyone's warnings, without secrets or control characters."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("gofer").setLevel(logging.INFO)


def until_stopped() -> "asyncio.Future[None]":
    """Ends at SIGTERM or Ctrl-C, which count from this call on. A second one ends the process."""
    loop = asyncio.get_running_loop()
    stopped = loop.create_future()

    def end() -> None:
        if not stopped.done():
            stopped.set_result(None)

    def stop(*_: object) -> None:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        if not loop.is_closed():
            loop.call_soon_threadsafe(end)

    for number in _SIGNALS:
        try:  # this way wakes the loop whichever thread the signal reaches
            loop.add_signal_handler(number, stop)
        except NotImplementedError:  # Windows
            signal.signal(number, stop)
    return stopped
