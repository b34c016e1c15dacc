"""Keeps the file tools inside the workspace and away from secrets."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from gofer import Context, Denied, GoferError
from gofer._config.settings import home
from gofer._sandbox.paths import SECRET_FOLDERS, is_protected, is_secret, is_within
from gofer._sandbox.space import surveys_of_jobs
from gofer._util.atomic import held
from gofer.tools._near_miss import path_hint

# Where one of these is a symbolic link, its target stands under the same rules.
_ALIASED = ("gofer.toml", ".gofer", ".mcp.json", ".git/hooks", ".git/config", "agents", ".env")
_ALIASED_CODE = ("app", "app/agents", ".agents", ".claude", ".agents/skills", ".claude/skills")


def added_folders(context: Context) -> list[Path]:
    """The folders of `--add-dir`, or `config["add_dirs"]`. A sub-agent has its parent's too."""
    found: list[Path] = []
    run = context.run
    while run is not None:
        given = run.agent.config.get("add_dirs", ())
        for folder in [given] if isinstance(given, str | Path) else given:
            found.append((run.workspace / os.path.expanduser(folder)).resolve())
        run = run.parent
    return found


def rooted(path: str, context: Context) -> tuple[str, Path]:
    """The path, and the folder whose rules it is under: the workspace, or an added one."""
    workspace = context.workspace
    try:
        real = os.path.realpath(whole := workspace / os.path.expanduser(path))
    except ValueError:  # `locate` says what is wrong
        return path, workspace
    if not is_within(real, workspace):
        # The outermost one sees the most of the path, and so of its secret folders.
        for folder in sorted(added_folders(context)):
            if is_within(real, folder):
                return str(whole), folder
        if context.run and "bash" in context.run.tools:
            raise Denied(
                f"{path} is outside the workspace. Use a path in it, or else bash, which also has "
                "the repository's tracked files and $TMPDIR, and can ask for more."
            )
    return path, workspace


def locate(path: str, workspace: Path) -> Path:
    """The real path, or `Denied`."""
    try:
        real = Path(os.path.realpath(workspace / os.path.expanduser(path)))
    except ValueError:
        raise GoferError(f"{path!a} holds a character that a path cannot.") from None
    # At a loop, realpath gives up and leaves the links after it as they are.
    if any(map(os.path.islink, (real, *real.parents))):
        raise GoferError(f"{path} leads through a loop of symbolic links.")
    if not is_within(real, workspace):
        raise Denied(f"{path} is outside the workspace. Use a path relative to it.")
    is_linked = str(real) in linked_secrets()
    names = _names(path, real, workspace)
    if os.path.isdir(real):
        secret = any(not SECRET_FOLDERS.isdisjoint(name.lower().split("/")) for name in names)
    else:
        secret = any(map(is_secret, names))
    if secret or is_linked or is_within(str(real).lower(), own_folder(workspace).lower()):
        raise Denied(f"{path} may hold secrets, so tools do not open it.")
    return real


def linked_secrets() -> set[str]:
    """Where links with a secret's name led when the running jobs began."""
    return {path for survey in surveys_of_jobs() for path in survey.linked_secrets}


def own_folder(workspace: Path) -> str:
    """gofer's home, unless the workspace is a folder inside it."""
    folder = os.path.realpath(home())
    return "\0" if is_within(workspace.parent, folder) else folder


def needs_approval(path: str, workspace: Path, real: Path | None = None) -> bool:
    """`real` is where the path was found to lead, if that has been looked up."""
    real = real or locate(path, workspace)
    if any(survey.protects_by_link(str(real)) for survey in surveys_of_jobs()):
        return True
    inside = (found for place in ("agents/*", "app/agents/*") for found in workspace.glob(place))
    aliases = [*_ALIASED, *_ALIASED_CODE, *(os.path.relpath(found, workspace) for found in inside)]
    return any(map(is_protected, _names(path, real, workspace, aliases)))


def _names(path: str, real: Path, workspace: Path, aliases: Iterable[str] = _ALIASED) -> list[str]:
    names = [os.path.relpath(workspace / path, workspace), os.path.relpath(real, workspace)]
    for alias in aliases:
        if os.path.islink(link := f"{workspace}/{alias}"):
            if is_within(real, target := os.path.realpath(link)):
                names.append(alias + str(real).removeprefix(target))
    return [name.replace(os.sep, "/") for name in names]


@contextlib.contextmanager
def explained(path: str) -> Iterator[None]:
    """Turns the system's errors into ones that a model can act on."""
    try:
        yield
    except FileNotFoundError as error:
        hint = path_hint(os.fspath(error.filename)) if error.filename else ""
        raise GoferError(f"{path} does not exist.{hint}") from None
    except OSError as error:
        raise GoferError(f"{path}: {error.strerror}.") from None


def open_file(real: Path) -> BinaryIO:
    """Open a regular file; a pipe or a device could block for ever."""
    if not stat.S_ISREG(os.stat(real).st_mode):
        raise OSError(0, "not a regular file")
    extra = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)
    with held(real) as same:
        return open(same, "rb", opener=lambda path, flags: os.open(path, flags | extra))
