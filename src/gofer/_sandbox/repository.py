"""Finds the git repository around a workspace."""

import contextlib
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from gofer._sandbox.paths import is_within, program


@dataclass(frozen=True)
class Repository:
    """Real, absolute paths."""

    top: str  # the work tree
    git_dir: str  # holds this work tree's index and HEAD
    common_dir: str  # holds the objects, hooks and settings


def find(workspace: Path) -> Repository | None:
    """The nearest repository, unless it would open the home folder or belongs to another user."""
    for folder in (workspace, *workspace.parents):
        if folder != workspace and is_within(os.path.realpath(Path.home()), folder):
            return None
        marker = folder / ".git"
        try:
            if not os.path.lexists(marker):
                continue
            if marker.is_symlink() or (folder != workspace and marker.stat().st_uid != os.getuid()):
                return None
            if marker.is_file():
                return _linked(folder)
            if (marker / "HEAD").exists():
                return Repository(str(folder), str(marker), str(marker))
        except (OSError, ValueError):
            return None
    return None


def to_open(workspace: Path) -> Repository | None:
    """The repository that a command gets too: one of which the workspace is a part.

    A program that runs from a checkout may keep a workspace for each of its users in there.
    """
    found = find(workspace)
    if found is None or str(workspace) in (found.top, os.getcwd()):
        return found
    own = f":(literal){os.path.relpath(workspace, found.top)}"
    return found if _list_files(found, "--", own) else None


def tracked(found: Repository) -> set[str] | None:
    """The files in git's index and in those of its submodules, or None if git cannot say."""
    if (names := _list_files(found, "--recurse-submodules")) is None:
        return None
    return {f"{found.top}/{name}" for name in names}


def _list_files(found: Repository, *options: str) -> list[str] | None:
    if not (git := program("git", Path(found.top))):
        return None
    # Without the monitor, this runs no program that the repository's settings name.
    words = [git, "-c", "core.fsmonitor=", "ls-files", "-z", *options]
    offline = {"GIT_ALLOW_PROTOCOL": ""}  # nor one that fetches what a partial clone lacks
    try:
        done = subprocess.run(words, cwd=found.top, env=offline, capture_output=True, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    return None if done.returncode else os.fsdecode(done.stdout).split("\0")[:-1]


def _linked(top: Path) -> Repository | None:
    """A `.git` file may name any folder, so the repository must confirm the link."""
    git_dir = target_of(top / ".git")
    if git_dir.parent.name == "worktrees" and target_of(git_dir / "gitdir") == top / ".git":
        return Repository(str(top), str(git_dir), str(git_dir.parent.parent))
    if any(is_within(git_dir, above / ".git/modules") for above in top.parents):
        return Repository(str(top), str(git_dir), str(git_dir))
    return None


def target_of(pointer: Path) -> Path:
    """The path that one of git's one-line pointer files names."""
    if not pointer.is_file():  # reading a pipe would block
        raise FileNotFoundError(pointer)
    with open(pointer, "rb") as file:
        line = os.fsdecode(file.readline(4096)).removeprefix("gitdir: ").rstrip("\r\n")
    return Path(os.path.realpath(pointer.parent / line))


def other_worktrees(repository: Repository) -> list[str]:
    """Their `.git` files. git would prune a work tree whose file it cannot see."""
    found = []
    for record in Path(repository.common_dir).glob("worktrees/*/gitdir"):
        with contextlib.suppress(OSError, ValueError):
            pointer = target_of(record)
            if pointer.name == ".git" and target_of(pointer) == record.parent:
                found.append(str(pointer))
    return found
