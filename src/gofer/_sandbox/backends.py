"""The sandboxes: which one works here, and how each is told what a command may do."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from gofer._sandbox.paths import is_secret, is_within, program
from gofer._util.hints import did_you_mean
from gofer.errors import UsageError

_ISOLATION = (
    "--unshare-all --unshare-user --disable-userns --cap-drop ALL --die-with-parent --new-session"
)
_TRIAL = "--ro-bind / / --proc /proc --dev /dev /bin/sh -c :"
_LAUNCHER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("launcher.py"))]
_DEVICES = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"]


@dataclass
class Plan:
    """Absolute paths. `hidden` and `protected` beat the others."""

    workspace: str
    readable: list[str]
    writable: list[str]
    hidden: list[str]
    protected: list[str]
    network: bool
    scratch: str  # an empty folder that lasts as long as the command
    environment: dict[str, str]


@dataclass(frozen=True)
class Backend:
    name: str
    gaps: str  # what it does not stop, in a sentence for people
    wrap: Callable[[Plan], list[str]]  # the words to put before a command
    works: Callable[[], bool]
    guards_existing: bool = True  # it keeps a command from changing protected paths that exist

    @property
    def confines(self) -> bool:
        return self.name != "none"


def backend(name: str = "auto") -> Backend:
    """The sandbox of that name, or the best that works here, or "none". It blocks at first."""
    if name == "auto":
        return next(found for found in _BACKENDS.values() if found.works())
    if name not in _BACKENDS:
        raise UsageError(f'Unknown sandbox "{name}". {did_you_mean(name, ["auto", *_BACKENDS])}')
    if not _BACKENDS[name].works():
        raise UsageError(f'The sandbox "{name}" does not work here. Set sandbox = "auto".')
    return _BACKENDS[name]


@cache
def _bwrap() -> list[str]:
    if path := shutil.which("bwrap", path=os.defpath) or program("bwrap", Path.cwd()):
        # Versions before 0.8 lack --disable-userns.
        for flags in (_ISOLATION, _ISOLATION.replace(" --disable-userns", "")):
            trial = [path, *flags.split(), *_TRIAL.split()]
            if subprocess.run(trial, env={}, capture_output=True, input=b"").returncode == 0:
                return [path, *flags.split()]
    return []


def _bubblewrap(plan: Plan) -> list[str]:
    words = [*_bwrap(), *(["--share-net"] if plan.network else [])]
    words += ["--dev", "/dev", "--tmpfs", "/tmp"]
    if (home := plan.environment["HOME"]) != "/":
        words += ["--tmpfs", home]
    # As mount points, these cannot be swapped for a copy or moved out from under their guard.
    pinned = {p.rpartition("/.git/")[0] + "/.git" for p in plan.protected if "/.git/" in p}
    for path in plan.hidden if plan.writable else ():
        if not is_secret(path):  # it is known by its place, and not by its name
            pinned |= {str(p) for p in Path(path).parents if is_within(p, plan.workspace)}
    mounts = dict.fromkeys([*plan.writable, *pinned], "--bind")
    mounts |= dict.fromkeys([*plan.readable, *plan.protected], "--ro-bind-try")
    for path in plan.hidden:
        mounts[path] = "hide"
    for path, how in sorted(mounts.items()):
        if how != "hide":
            if not any(is_within(path, other) for other in plan.hidden) or path in plan.readable:
                words += [how, path, path]
        elif os.path.isdir(path):
            words += ["--tmpfs", path]
        else:
            # The mount allows no devices, so opening it fails.
            words += ["--ro-bind", "/dev/null", path]
    for path in filter(os.path.isdir, plan.hidden):
        words += ["--remount-ro", path]
    words += ["--proc", "/proc", "--remount-ro", "/"]
    return [*words, "--chdir", plan.workspace, "--"]


def _has_landlock() -> bool:
    if sys.platform != "linux":
        return False
    from gofer._sandbox import launcher

    # Before version 3, any file could be truncated.
    return os.uname().machine in launcher.ARCHITECTURES and launcher.version() >= 3


def _landlock(plan: Plan) -> list[str]:
    from gofer._sandbox.launcher import ALL, EXECUTE, READ, READ_FILE

    def around(path: str, rights: int) -> Iterator[tuple[str, int]]:
        """A right holds for all below its folder, so reading is granted beside each secret."""
        if path in plan.hidden:
            return
        if not any(is_within(secret, path) for secret in plan.hidden):
            yield path, rights
        elif os.access(path, os.R_OK):
            yield path, rights & ~(READ_FILE | EXECUTE)
            for name in os.listdir(path):
                yield from around(os.path.join(path, name), rights)

    rules = [rule for path in (*plan.readable, "/proc") for rule in around(path, READ)]
    for path in (*plan.writable, _private_home(plan), *_DEVICES):
        rules += around(path, ALL)
    Path(file := f"{plan.scratch}/rules.json").write_text(json.dumps([rules, plan.network]))
    return [*_LAUNCHER, file]


def _seatbelt(plan: Plan) -> list[str]:
    def rule(verdict: str, paths: list[str]) -> str:
        quoted = [json.dumps(os.path.realpath(path), ensure_ascii=False) for path in paths]
        return f"({verdict} {' '.join(f'(subpath {path})' for path in quoted)})" if paths else ""

    writable = [*plan.writable, _private_home(plan), *_DEVICES, "/dev/fd"]
    system = ["/System", "/Library", "/Applications", "/private/var/db", "/private/var/select"]
    profile = [
        "(version 1) (deny default) (allow process-exec process-fork sysctl-read ipc-posix-sem)",
        "(allow signal (target same-sandbox)) (allow file-read-metadata)",
        '(allow file-read* (literal "/"))',
        '(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))',
        rule("allow file-read*", [*system, *plan.readable, *writable]),
        rule("allow file-write*", writable),
        rule("deny file-write*", plan.protected),
        rule("deny file-read* file-write*", plan.hidden),
    ]
    if plan.network:
        profile += [
            "(allow system-socket) (allow network* (local ip) (remote ip))",
            '(allow network-outbound (literal "/private/var/run/mDNSResponder"))',
            '(allow mach-lookup (global-name "com.apple.trustd.agent"))',
        ]
    return ["/usr/bin/sandbox-exec", "-p", "\n".join(profile)]


def _private_home(plan: Plan) -> str:
    """Without mounts, the real home and /tmp cannot be swapped for empty ones."""
    os.mkdir(folder := f"{plan.scratch}/home")
    plan.environment.update(HOME=folder, TMPDIR=folder)
    return folder


_BACKENDS = {
    found.name: found
    for found in (
        Backend(
            "bubblewrap",
            "It sets no limit on CPU, memory or disk, and a new protected file is set aside only "
            "when the command ends.",
            _bubblewrap,
            lambda: bool(_bwrap()),
        ),
        Backend(
            "landlock",
            "It does not stop chmod or touch outside the workspace, listing processes or deleting "
            "a secret file, and protected files are put back only when the command ends. "
            "Install bubblewrap.",
            _landlock,
            _has_landlock,
            guards_existing=False,
        ),
        Backend(
            "sandbox-exec",
            "It is untested, and a process that leaves its group outlives the command.",
            _seatbelt,
            lambda: sys.platform == "darwin" and os.path.exists("/usr/bin/sandbox-exec"),
        ),
        Backend(
            "none",
            "It stops nothing, so each command needs approval. Install bubblewrap.",
            lambda plan: [*_LAUNCHER, ""] if sys.platform == "linux" else [],
            lambda: True,
        ),
    )
}
