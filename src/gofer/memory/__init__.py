"""What agents remember across sessions, apart for each user."""

from gofer.memory._memory import Memory, Note

__all__ = ["Memory", "Note"]
