"""Runs a command confined to a workspace."""

from gofer._sandbox.backends import Backend, backend
from gofer._sandbox.process import Finished, run

__all__ = ["Backend", "Finished", "backend", "run"]
