"""What a command in a subfolder sees of the rest of its repository.

git needs the files that it tracks, and holds copies of them anyway. Tools need a few more, such as
a hoisted node_modules. All else stays closed, like any other folder outside the workspace.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO

from gofer._config.settings import home
from gofer._sandbox import repository
from gofer._sandbox.path_scan import unknown_to_git
from gofer._sandbox.paths import is_within, upwards
from gofer._sandbox.repository import Repository
from gofer.errors import UsageError

_NEEDED_ANYWHERE = {".git", ".gitignore", ".gitattributes", "node_modules"}
# What tools look for in the folders above their own, and a project may not have committed.
_NEEDED_ABOVE = re.compile(
    r"package(?:-lock)?\.json|pnpm-(?:lock|workspace)\.yaml|\.pnp\..*|\.yarn|tsconfig.*\.json"
    r"|(?:pyproject|Cargo|\.?ruff)\.toml|(?:uv|poetry|yarn|Cargo)\.lock|go\.(?:mod|sum|work.*)"
    r"|\.\w+-versions?|\.nvmrc|\.editorconfig|\.pre-commit-config\.yaml|(?:AGENTS|CLAUDE)\.md"
)


def divide(
    top: str, workspace: str, tracked: Collection[str], opened: Collection[str]
) -> tuple[list[str], list[str]]:
    """The paths below `top` that are shown and those that are closed, each with all below it."""
    parents = {path.rpartition("/")[0] for path in (*tracked, *opened)}
    leading = {above for parent in parents for above in upwards(parent)}
    shown, closed, folders = list(opened), [], [top]
    while folders:
        is_above = is_within(workspace, folder := folders.pop())
        with contextlib.suppress(FileNotFoundError, PermissionError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.path in opened or entry.is_symlink():  # a link's target is judged
                    continue
                if _is_needed(entry, is_above) or (entry.path in tracked and not entry.is_dir()):
                    shown.append(entry.path)
                elif entry.path in leading and entry.is_dir():
                    folders.append(entry.path)
                else:
                    closed.append(entry.path)
    return shown, closed


def _is_needed(entry: os.DirEntry[str], is_above_workspace: bool) -> bool:
    if entry.name in _NEEDED_ANYWHERE:
        return True
    return is_above_workspace and (
        bool(_NEEDED_ABOVE.fullmatch(entry.name)) or os.path.exists(f"{entry.path}/pyvenv.cfg")
    )


@contextlib.contextmanager
def tracked_files(found: Repository, workspace: str) -> Iterator[set[str]]:
    """The files that git tracks, less any that a command may have added without seeing them.

    A command can write git's index, and so could list any file there for the next one to read. So
    while commands run, a record in gofer's home keeps the list from before they began, and a file
    joins it only once git holds its content. The last command to end notes the files that are still
    in doubt and clears the record, so that what the user adds afterwards counts at once.
    """
    import fcntl

    path = home() / "tracked" / hashlib.sha256(os.fsencode(found.top)).hexdigest()[:16]
    with _open(path) as record, _open(path.with_suffix(".doubtful")) as in_doubt:
        fcntl.flock(record, fcntl.LOCK_SH)
        listed = repository.tracked(found) or set()
        if not os.fstat(record.fileno()).st_size:
            _add(record, listed - _read(in_doubt))
        try:
            yield listed - _doubtful(record, listed, found, workspace)
        finally:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if (now := repository.tracked(found)) is not None:
                    doubtful = _doubtful(record, now, found, workspace)
                    in_doubt.truncate(0)
                    _add(in_doubt, doubtful)
                    record.truncate(0)


def _open(path: Path) -> BinaryIO:
    try:
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        return open(path, "a+b", buffering=0)
    except OSError as error:
        problem = f"A command in a repository's subfolder needs {path.parent}: {error.strerror}."
        raise UsageError(f"{problem} Set GOFER_HOME to a folder that you can write.") from None


def _doubtful(record: BinaryIO, listed: set[str], found: Repository, workspace: str) -> set[str]:
    new = listed - _read(record)
    outside = [path for path in new if not is_within(path, workspace)]
    doubtful = set(unknown_to_git(outside, f"{found.git_dir}/index") if outside else ())
    if new - doubtful:
        _add(record, new - doubtful)
    return doubtful


def _read(record: BinaryIO) -> set[str]:
    record.seek(0)
    return set(os.fsdecode(record.read()).split("\0"))


def _add(record: BinaryIO, paths: set[str]) -> None:
    record.write(os.fsencode("\0".join(paths)) + b"\0")
