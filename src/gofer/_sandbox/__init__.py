"""Runs a command confined to a workspace."""

from gofer._sandbox.backends import Backend, backend
from gofer._sandbox.command import Command, Finished
from gofer._sandbox.process import check, execute, run
from gofer._sandbox.space import Space, end_session

__all__ = [
    "Backend",
    "Command",
    "Finished",
    "Space",
    "backend",
    "check",
    "end_session",
    "execute",
    "run",
]
