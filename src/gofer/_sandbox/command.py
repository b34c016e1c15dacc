"""What is asked of the sandbox, and what comes of it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gofer._sandbox.space import Space

KEPT_ASIDE = "If the change was the user's, tell them that it is kept in NAME.unapproved."


@dataclass
class Command:
    """A shell command or an argv, and what it may do."""

    line: str | Sequence[str]
    workspace: Path
    read_only: bool = False
    only_looks: bool = False  # it is read-only, and cannot change the temporary folder either
    network: bool = False
    variables: Mapping[str, str] = field(default_factory=dict)
    # From the settings: opened whole.
    readable: Sequence[str | Path] = ()
    writable: Sequence[str | Path] = ()
    # Guarded like the workspace. A secret or protected path that is itself named here is opened.
    may_read: Sequence[str] = ()
    may_write: Sequence[str] = ()
    allowed: Callable[[str], bool] = lambda path: False  # more protected paths that it may change
    sandbox: str = "auto"
    unconfined: bool = False  # the user's word that it may run where there is no sandbox
    as_user: bool = False  # with sandbox="none": it gets the user's variables, less their secrets
    space: Space | None = None  # what it shares with the session's other commands
    is_private: bool = False  # it has a temporary folder and a loopback of its own all the same

    @property
    def text(self) -> str:
        return self.line if isinstance(self.line, str) else " ".join(self.line)


@dataclass
class Finished:
    output: str  # standard output and standard error, in order
    status: int | None  # None if it was stopped
    undone: Sequence[str] = ()  # protected paths whose change was taken back
    notes: Sequence[str] = ()  # what the sandbox had to do with the outcome
    cancelled: bool = False

    @property
    def text(self) -> str:
        """All of it, for a model."""
        lines = [self.output.rstrip("\n")] if self.output.strip("\n") else []
        if self.cancelled:
            lines.append("[cancelled while it ran; it may have done part of its work]")
        elif self.status != 0:
            lines.append(f"[exit status {self.status}]" if self.status else "[timed out]")
        if self.undone:
            lines.append(
                f"[Taken back, as it needs the user's approval: {', '.join(self.undone[:20])}. "
                f'Use the write or edit tool, or needs=["write:PATH"]. {KEPT_ASIDE}]'
            )
        return "\n".join([*lines, *(f"[{note}]" for note in self.notes)]) or "[no output]"
