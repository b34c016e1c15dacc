"""What git's own files say of a folder. Running git would run what its settings name."""

import os
from pathlib import Path

from gofer import GoferError
from gofer._util.textfile import read_bytes, to_text


def top_folder(start: Path) -> Path | None:
    """The root of the repository that holds a folder."""
    for folder in (start, *start.parents):
        if os.path.exists(marker := folder / ".git"):
            # Like git, pass over one that another user has left above us, as in /tmp.
            is_ours = os.name == "nt" or marker.stat().st_uid in (os.getuid(), start.stat().st_uid)
            return folder if is_ours else None
    return None


def branch(top: Path) -> str:
    """In words: the branch that is checked out, or the commit."""
    head = _text(_git_dir(top) / "HEAD")
    name = head.removeprefix("ref: refs/heads/")
    return f"branch {name[:200]}" if name != head else "no branch (detached HEAD)"


def moves_since(top: Path, moment: float) -> list[str]:
    """What git has logged of commits, checkouts and resets from that second on."""
    moves = []
    for line in _text(_git_dir(top) / "logs" / "HEAD", 100_000_000).split("\n")[-100:]:
        record, _, message = line.partition("\t")
        words = record.split()
        if len(words) > 3 and words[-2].isdigit() and int(words[-2]) >= int(moment):
            moves.append(f"{words[1][:7]} {message}")
    return moves


def _git_dir(top: Path) -> Path:
    marker = top / ".git"  # in a worktree or a submodule, a file that names the folder
    return top / _text(marker).removeprefix("gitdir: ") if marker.is_file() else marker


def _text(path: Path, limit: int = 4096) -> str:
    try:
        return to_text(read_bytes(path, limit), "replace").strip()
    except (GoferError, ValueError):
        return ""
