"""`grep` and `glob`."""

import asyncio
import os
import re
import stat
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

from gofer import Context, GoferError, Tool
from gofer._sandbox import repository
from gofer._sandbox.paths import is_secret, is_within, program
from gofer._secrets import mask
from gofer._util.threads import in_thread
from gofer.tools import _walk
from gofer.tools._bash import running_jobs
from gofer.tools._common import TEXT, arguments, cut
from gofer.tools._confine import explained, linked_secrets, locate, own_folder, rooted
from gofer.tools._file_text import NOT_UTF8, STRAY, visible

MAX_MATCHES, MAX_PATHS, MAX_SECONDS = 200, 500, 30.0
_MAX_COLUMNS = 300
_RIPGREP = (
    "--no-config --hidden --no-require-git --no-ignore-global --no-messages --no-ignore-messages "
    "--null --line-number --with-filename --no-heading --crlf --max-columns=1000 "
    "--max-columns-preview --path-separator=/"
)


class Grep(Tool):
    name = "grep"
    description = (
        "Search files for a regex; (?i) ignores case. Gives up to 200 path:line:text. "
        "Skips what .gitignore names, unless it is the path."
    )
    input_schema = arguments({"pattern": TEXT}, path=TEXT, glob=TEXT)
    effect = "read"

    async def execute(self, input: dict[str, Any], context: Context) -> str:
        stop = threading.Event()
        try:
            return await in_thread(_grep, input, context, stop)
        except asyncio.CancelledError:
            stop.set()
            raise


class Glob(Tool):
    name = "glob"
    description = "List up to 500 files that match, such as *.py (any depth). Skips as grep does."
    input_schema = arguments({"pattern": TEXT}, path=TEXT)
    effect = "read"

    def execute(self, input: dict[str, Any], context: Context) -> str:
        began = _time_if_jobs_run(context)
        workspace, start, prefix = _start(input, context)
        pattern = input["pattern"].removeprefix(f"{workspace}/")
        matches, hidden = _matcher(pattern, start), _hidden(workspace)
        found: list[str] = []
        for path, entry in _walk.walk_in(_top(workspace), str(workspace), start):
            if matches(path) and not entry.is_dir(follow_symlinks=False) and not hidden(path):
                found.append(path)
                if len(found) > MAX_PATHS:
                    break
        if began:
            _refuse_if_moved(set(found), workspace, began)
        names = [prefix + path.encode(errors="replace").decode() for path in found[:MAX_PATHS]]
        note = f"[More than {MAX_PATHS} files match.]" if len(found) > MAX_PATHS else ""
        return _listing(sorted(names), note) or "No files match."


def _start(input: dict[str, Any], context: Context) -> tuple[Path, str, str]:
    """The workspace or added folder, where in it to search, and what to put before each path."""
    with explained(path := input.get("path") or "."):
        path, root = rooted(path, context)
        real = locate(path, root)
        if not real.is_dir() and not real.is_file():
            real.stat()
            raise OSError(0, "not a regular file")
    prefix = "" if root == context.workspace else os.path.join(root, "")
    return root, real.relative_to(root).as_posix(), prefix


def _top(workspace: Path) -> str:
    found = repository.find(workspace)
    return found.top if found else str(workspace)


def _hidden(workspace: Path) -> Callable[[str], bool]:
    own, aliased = own_folder(workspace), {*linked_secrets(), os.path.realpath(workspace / ".env")}
    return lambda p: is_secret(p) or is_within(full := f"{workspace}/{p}", own) or full in aliased


def _matcher(pattern: str, start: str) -> Callable[[str], bool]:
    """Matches from the searched folder or from the workspace, as models write both."""
    patterns = [pattern[1:] if pattern.startswith("./") else pattern]
    for _ in range(4):
        patterns = [choice for p in patterns for choice in _expand_braces(p)][:256]
    # Web frameworks name folders like "[id]", which a glob would read as "i" or "d".
    patterns += [re.sub(r"\\?\[", "[[]", p).replace("\\]", "]") for p in patterns if "[" in p]
    globs = [_walk.GlobPattern(p) for p in patterns]
    return lambda path: any(
        glob.matches(path) or (start != "." and glob.matches(path[len(start) + 1 :]))
        for glob in globs
    )


def _expand_braces(pattern: str) -> list[str]:
    if not (found := re.search(r"\{([^{}]*,[^{}]*)\}", pattern[:1000])):
        return [pattern]
    return [pattern[: found.start()] + x + pattern[found.end() :] for x in found[1].split(",")]


def _listing(lines: list[str], note: str) -> str:
    return f"{cut(chr(10).join(lines))}\n{note}".strip("\n")


def _grep(input: dict[str, Any], context: Context, stop: threading.Event) -> str:
    began = _time_if_jobs_run(context)
    (workspace, start, prefix), pattern = _start(input, context), input["pattern"]
    if len(pattern) > 10_000 or re.search("[\0\ud800-\udfff]", pattern):
        raise GoferError("A pattern is valid text of at most 10,000 characters, with no NUL.")
    matches, hidden = _matcher(input.get("glob") or "*", start), _hidden(workspace)
    # In a process of its own, a regex that backtracks for ever can be stopped.
    command = [sys.executable, "-I", "-S", _walk.__file__, pattern, start, _top(workspace)]
    if ripgrep := program("rg", workspace):
        skipped = [f"--glob=!{name}" for name in _walk.SKIPPED]
        # Given a relative path, it misreads a pattern such as /a/b in a .gitignore further up.
        command = [ripgrep, *_RIPGREP.split(), *skipped, "-e", pattern, str(workspace / start)]
    with tempfile.TemporaryFile() as errors:
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        env = {name: os.environ[name] for name in ("SYSTEMROOT",) if name in os.environ}
        with subprocess.Popen(command, cwd=workspace, env=env, stderr=errors, **pipes) as process:
            late = threading.Event()
            threading.Thread(target=_watch, args=(process, stop, late), daemon=True).start()
            assert process.stdout
            found = _collect(
                process.stdout, workspace, lambda path: matches(path) and not hidden(path)
            )
            stop.set()
        errors.seek(0)
        if not found and (problem := errors.read(2000).decode(errors="replace").strip()):
            raise GoferError(problem)
    if began:
        _refuse_if_moved({path for path, _, _ in found}, workspace, began)
    note = f"[More than {MAX_MATCHES} lines match.]" if len(found) > MAX_MATCHES else ""
    if late.is_set():
        note = f"[Stopped after {MAX_SECONDS:g} s. Use a simpler pattern or a narrower path.]"
    lines = [f"{prefix}{path}:{n}:{line}" for path, n, line in sorted(found[:MAX_MATCHES])]
    if any(map(STRAY.search, lines)):
        lines, note = list(map(visible, lines)), f"{NOT_UTF8}\n{note}"
    return _listing(lines, note) or "No matches."


def _time_if_jobs_run(context: Context) -> int | None:
    """A time that no later change to a folder is stamped before."""
    if not running_jobs(context):
        return None
    now = time.time_ns()
    time.sleep(0.01)  # the clock of time stamps may be one tick behind
    return now


def _refuse_if_moved(paths: set[str], root: Path, began: int) -> None:
    """A background job could swap a folder for a link out of the workspace, and back again."""
    for path in paths:
        place = root
        for name in Path(path).parts:
            if not _is_unchanged(place, began):  # it is not named, as it may lie outside
                raise GoferError("Files were added or moved during the search. Try again.")
            place /= name


def _is_unchanged(folder: Path, since: int) -> bool:
    try:
        status = folder.lstat()
    except OSError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_ctime_ns < since


def _watch(process: "subprocess.Popen[Any]", stop: threading.Event, late: threading.Event) -> None:
    if not stop.wait(MAX_SECONDS):
        late.set()
    process.kill()


def _collect(
    output: IO[bytes], workspace: Path, wanted: Callable[[str], bool]
) -> list[tuple[str, int, str]]:
    found: list[tuple[str, int, str]] = []
    last, is_wanted, name = "", False, ""
    for raw in output:
        start, separator, rest = raw.decode(errors="surrogateescape").partition("\0")
        name += start  # a file's name may hold a newline
        if not separator:
            continue
        path, name = name.removeprefix(workspace.as_posix().rstrip("/") + "/"), ""
        if path != last:
            last, is_wanted = path, wanted(path)
        number, _, line = rest.partition(":")
        if is_wanted and number.isdigit():
            line = mask(line.rstrip("\r\n"))
            found.append(
                (path, int(number), line[:_MAX_COLUMNS] + "…" * (len(line) > _MAX_COLUMNS))
            )
            if len(found) > MAX_MATCHES:
                break
    return found
