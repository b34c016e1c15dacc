"""The built-in tools, which agents list by name, and `Checkpoints`, which `gofer undo` needs."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gofer.tools._checkpoints import Checkpoints

__all__ = ["Checkpoints"]

if not TYPE_CHECKING:  # a tool imports this package, and should not pay for the others

    def __getattr__(name):
        if name == "Checkpoints":
            from gofer.tools._checkpoints import Checkpoints

            return Checkpoints
        raise AttributeError(f"module 'gofer.tools' has no attribute {name!r}")
