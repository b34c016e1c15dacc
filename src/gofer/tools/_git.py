"""What git's own files say of a repository. Running git would run what its settings name."""

import re
from pathlib import Path

from gofer import GoferError
from gofer._sandbox.repository import Repository
from gofer._util.textfile import read_bytes, to_text


def branch(repository: Repository) -> str:
    """In words, the branch that is checked out."""
    head = _text(Path(repository.git_dir, "HEAD"))
    name = head.removeprefix("ref: refs/heads/")
    return f"branch {name[:200]}" if name != head else "no branch (detached HEAD)"


def moves(repository: Repository) -> list[tuple[int, str]]:
    """The latest commits, checkouts and resets that git has logged, each with its second."""
    found = []
    for line in _text(Path(repository.git_dir, "logs", "HEAD"), 100_000_000).split("\n")[-100:]:
        record, _, message = line.partition("\t")
        words = record.split()
        # A branch's renaming is logged twice, first with a commit of zeros.
        if len(words) > 3 and re.fullmatch("[0-9]{1,12}", words[-2]) and words[1].strip("0"):
            found.append((int(words[-2]), f"{words[1][:7]} {message}"))
    return found


def _text(path: Path, limit: int = 4096) -> str:
    try:
        return to_text(read_bytes(path, limit), "replace").strip()
    except (GoferError, ValueError):
        return ""
