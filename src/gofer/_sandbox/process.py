"""Runs one command on a thread: bounded output, a deadline, and no process left behind."""

import asyncio
import codecs
import contextlib
import os
import re
import selectors
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gofer._sandbox import host
from gofer._sandbox.backends import Backend, Plan, backend
from gofer._sandbox.path_scan import Survey
from gofer._sandbox.paths import is_within
from gofer._secrets import mask
from gofer._util.threads import in_thread, spawn
from gofer.errors import Denied, UsageError

_OFFLINE = re.compile("name resolution|not resolve|Network is unreachable|EAI_AGAIN|dns error")
_GIT = re.compile(r"(?<![\w.-])git\s")
_TICK = 0.05
_SLACK = 4096  # kept past each cut, so that a secret which lies across it is still masked


@dataclass
class Finished:
    output: str  # standard output and standard error, in order
    status: int | None  # None if the time ran out
    undone: Sequence[str] = ()  # protected paths whose change was taken back
    hint: str = ""

    @property
    def text(self) -> str:
        """All of it, for a model."""
        lines = [self.output.rstrip("\n")] if self.output else []
        if self.status != 0:
            lines.append(f"[exit status {self.status}]" if self.status else "[timed out]")
        if self.undone:
            lines.append(
                f"[Taken back, as it needs the user's approval: {', '.join(self.undone[:20])}. "
                "Use the write or edit tool.]"
            )
        if self.hint and self.status:
            lines.append(f"[{self.hint}]")
        return "\n".join(lines) or "[no output]"


async def run(
    command: str | Sequence[str],
    workspace: Path,
    *,
    read_only: bool = False,
    network: bool = False,
    variables: Mapping[str, str] | None = None,
    readable: Iterable[str | Path] = (),
    writable: Iterable[str | Path] = (),
    timeout: float = 60,
    max_output: int = 30_000,
    progress: Callable[[str], None] | None = None,
    sandbox: str = "auto",
    unconfined: bool = False,
    allowed: Callable[[str], bool] = lambda path: False,
) -> Finished:
    """Run a shell command or an argv in the workspace.

    Without a sandbox it raises `Denied`, unless `unconfined` gives the user's word. `allowed`
    names the protected paths that the user lets this command change.
    """
    argv = [_shell(), "-c", command] if isinstance(command, str) else list(command)
    stop, root = threading.Event(), workspace.resolve()

    def work() -> Finished:
        chosen = _choose(sandbox, read_only, unconfined, root)
        env = host.environment(network) | dict(variables or {})
        for_git = bool(_GIT.search(argv[-1]))
        if for_git and not read_only:
            env = host.git_identity(root) | env
        folders = [str(root), *_real(writable)]
        shown = [*host.readable(root), *_real(readable), *(folders if read_only else ())]
        with tempfile.TemporaryDirectory(prefix="gofer-", ignore_cleanup_errors=True) as scratch:
            plan = Plan(
                str(root), shown, [] if read_only else folders, [], [], network, scratch, env
            )
            survey = _guard(plan, chosen, allowed, for_git) if chosen.confines else None
            words, output = [*chosen.wrap(plan), *argv], _Output(max_output, progress)
            status = _supervise(words, plan, output, time.monotonic() + timeout, stop)
        text = output.text()
        return Finished(text, status, survey.enforce() if survey else (), _hint(text, plan, chosen))

    task = spawn(in_thread(work))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        stop.set()
        await asyncio.wait([task])
        raise


def _shell() -> str:
    return "/bin/bash" if os.path.exists("/bin/bash") else shutil.which("bash") or "/bin/sh"


def _real(paths: Iterable[str | Path]) -> list[str]:
    return [p for path in paths if os.path.exists(p := os.path.realpath(os.path.expanduser(path)))]


def _choose(name: str, read_only: bool, unconfined: bool, workspace: Path) -> Backend:
    if sys.platform == "win32":
        raise UsageError("Commands cannot run on Windows. Run gofer under WSL.")
    if not workspace.is_dir():
        raise UsageError(f"The workspace {workspace} is not a folder. Make it, or name another.")
    chosen = backend("auto" if name == "none" and read_only else name)
    if not chosen.confines and read_only:
        raise Denied("Without a sandbox no command runs in read-only mode. Install bubblewrap.")
    if not chosen.confines and not unconfined:
        raise Denied("There is no sandbox here. Install bubblewrap, or approve the command.")
    return chosen


def _guard(
    plan: Plan, chosen: Backend, allowed: Callable[[str], bool], for_git: bool
) -> Survey | None:
    """Fill in what is hidden and protected. Returns what to enforce afterwards."""
    guarded = chosen.guards_existing or not plan.writable
    survey = Survey(Path(plan.workspace), allowed, guarded, for_git)
    shown = [*plan.readable, *plan.writable]
    for path in sorted(set(_real([*host.hidden(plan.workspace), *survey.secret])) - {*shown}):
        if any(is_within(path, folder) for folder in shown):
            if not any(is_within(path, folder) for folder in plan.hidden):
                plan.hidden.append(path)
    if not plan.writable:
        return None
    plan.protected = survey.protected
    for path in () if chosen.guards_existing else plan.hidden:
        if is_within(path, plan.workspace) and os.path.isdir(path) and os.access(path, os.R_OK):
            raise UsageError(
                f"Landlock cannot guard {path} inside the workspace. Install bubblewrap, or work "
                "in another folder."
            )
    return survey


def _hint(output: str, plan: Plan, chosen: Backend) -> str:
    """What of a failure is the sandbox's doing, so that the model does not try in vain."""
    hidden = [
        os.path.relpath(p, plan.workspace) for p in plan.hidden if is_within(p, plan.workspace)
    ]
    if named := next((path for path in hidden if path in output), None):
        return f"{named} is hidden, as it may hold secrets. For git, add: -- ':!{named}'"
    if hidden and not chosen.guards_existing and "Permission denied" in output:
        return f"A new file beside {hidden[0]} can be read only by the next command."
    if not plan.network and _OFFLINE.search(output):
        return "The sandbox has no network. The user can set network = true under [tools.bash]."
    if "Read-only file system" in output and plan.writable:
        return "Outside the workspace nothing can change, nor git's and gofer's settings in it."
    return ""


class _Output:
    """The start and the end of a stream of any length."""

    def __init__(self, limit: int, progress: Callable[[str], None] | None) -> None:
        self._half, self._progress = limit // 2, progress
        self._kept, self._size, self._shown = bytearray(), 0, 0
        self._line = ""
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode

    def add(self, chunk: bytes) -> None:
        self._size += len(chunk)
        self._kept += chunk
        del self._kept[self._half + _SLACK : -self._half - _SLACK]
        if self._progress and self._shown < 40 * self._half and b"\0" not in chunk:
            # Whole lines, so that masking sees each secret in one piece.
            lines, end, self._line = (self._line + self._decode(chunk)).rpartition("\n")
            self._shown += len(chunk)
            if end:
                self._progress(lines + end)

    def text(self) -> str:
        if self._kept.count(0) > len(self._kept) // 4 or (
            0 in self._kept and self._kept.decode(errors="replace").count("\ufffd") > 8
        ):
            return f"[{self._size:,} bytes of binary output]"
        text = mask(self._kept.decode(errors="replace")).replace("\0", "\n")
        if self._size == len(self._kept) and len(text) <= 2 * self._half:
            return text
        half = min(self._half, len(text) // 2)
        return f"{text[:half]}\n[cut here: the output had {self._size:,} bytes]\n{text[-half:]}"


def _supervise(
    words: list[str], plan: Plan, output: _Output, deadline: float, stop: threading.Event
) -> int | None:
    try:
        process = subprocess.Popen(
            words,
            cwd=plan.workspace,
            env=plan.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise UsageError(f"The command cannot start: {error}.") from None
    assert process.stdout
    pipe = process.stdout.fileno()

    def pump(until: Callable[[], bool]) -> None:
        with selectors.PollSelector() as selector:
            selector.register(pipe, selectors.EVENT_READ)
            while not until():
                if selector.select(_TICK):
                    if not (chunk := os.read(pipe, 1 << 16)):
                        return
                    output.add(chunk)

    def is_over() -> bool:
        return process.poll() is not None or stop.is_set() or time.monotonic() > deadline

    with process:
        try:
            pump(is_over)
            while not is_over():  # it closed its output and runs on
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_TICK)
            status = process.poll()
        finally:
            _end(process)
        last_call = time.monotonic() + 2
        pump(lambda: time.monotonic() > last_call)
    return status if status is None or status >= 0 else 128 - status


def _end(process: "subprocess.Popen[bytes]") -> None:
    process.terminate()  # bubblewrap and the launcher then end all that they hold
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(5)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
