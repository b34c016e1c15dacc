"""The sandboxes: which one works here, and how each is told what a command may do."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from gofer._sandbox.paths import is_secret, is_within, program, upwards
from gofer._sandbox.plan import Plan
from gofer._util.hints import did_you_mean
from gofer.errors import UsageError

_ISOLATION = (
    "--unshare-all --unshare-user --disable-userns --cap-drop ALL --die-with-parent --new-session"
)
_TRIAL = "--ro-bind / / --proc /proc --dev /dev /bin/sh -c :"
_LAUNCHER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("launcher.py"))]
_LAUNCHER_INSIDE = "/dev/.gofer"  # under bubblewrap, where no folder of the user's can be
_DEVICES = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"]
_TERMINALS = ["/dev/ptmx", "/dev/pts/ptmx", "/dev/tty"]  # new ones, and the command's own
_APPARMOR_SWITCH = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
_Rules = list[tuple[str, int]]  # Landlock's: a path, and the rights below it


@dataclass(frozen=True)
class Backend:
    name: str
    gaps: str  # what it does not stop, in a sentence for people
    wrap: Callable[[Plan], list[str]]  # the words to put before a command
    works: Callable[[], bool]
    guards_existing: bool = True  # it keeps a command from changing protected paths that exist
    guards_jobs: bool = True  # it hides a secret file that is made while a background job runs
    mounts: bool = False  # it can put other folders in the place of /tmp and the home folder

    @property
    def confines(self) -> bool:
        return self.name != "none"


def backend(name: str = "auto") -> Backend:
    """The sandbox of that name, or the best that works here, or "none". It blocks at first."""
    if name == "auto":
        best = next(found for found in _BACKENDS.values() if found.works())
        if not best.mounts and (advice := _why_not_bubblewrap()):
            return replace(best, gaps=best.gaps.replace("Install bubblewrap.", advice))
        return best
    if name not in _BACKENDS:
        raise UsageError(f'Unknown sandbox "{name}". {did_you_mean(name, ["auto", *_BACKENDS])}')
    if not _BACKENDS[name].works():
        advice = _why_not_bubblewrap() if name == "bubblewrap" else ""
        problem = f'The sandbox "{name}" does not work here. Set sandbox = "auto". {advice}'
        raise UsageError(problem.strip())
    return _BACKENDS[name]


@cache
def _why_not_bubblewrap() -> str:
    """What to do instead of installing it, if that alone would not help."""
    with contextlib.suppress(OSError):
        if _APPARMOR_SWITCH.read_text().strip() == "1":
            return (
                "AppArmor keeps bubblewrap from making user namespaces, as on Ubuntu 24.04. "
                "Install bubblewrap, and give /usr/bin/bwrap an AppArmor profile with the rule "
                '"userns,".'
            )
    if _installed_bwrap():
        return "bubblewrap is installed, but may not make user namespaces here."
    return ""


def _installed_bwrap() -> str | None:
    return shutil.which("bwrap", path=os.defpath) or program("bwrap", Path.cwd())


@cache
def bubblewrap_words() -> list[str]:
    """The program and its flags for isolation; nothing if it does not work here."""
    if path := _installed_bwrap():
        # Versions before 0.8 lack --disable-userns.
        for flags in (_ISOLATION, _ISOLATION.replace(" --disable-userns", "")):
            trial = [path, *flags.split(), *_TRIAL.split()]
            if subprocess.run(trial, env={}, capture_output=True, input=b"").returncode == 0:
                return [path, *flags.split()]
    return []


def _bubblewrap(plan: Plan) -> list[str]:
    words = [*plan.enter, *bubblewrap_words()]
    words += ["--share-net"] if plan.network or plan.enter else []
    words += ["--dev", "/dev", "--bind", plan.temporary, "/tmp"]
    if (home := plan.environment["HOME"]) != "/":
        words += ["--bind", plan.home, home]
    mounts = dict.fromkeys([*plan.writable, *_pinned(plan)], "--bind")
    mounts |= dict.fromkeys([*plan.readable, *plan.protected], "--ro-bind-try")
    covered = set(plan.covered)
    hidden = [path for path in plan.hidden if covered.isdisjoint(upwards(path))]
    mounts |= dict.fromkeys([*hidden, *covered], "hide")
    _clear_mount_points([home, *mounts], plan.temporary)
    for path, how in sorted(mounts.items()):
        if how != "hide":
            if not any(is_within(path, other) for other in plan.hidden) or path in plan.readable:
                words += [how, path, path]
        elif path in covered and os.path.isdir(path):
            words += ["--ro-bind", _closed_folder(plan), path]
        elif os.path.isdir(path):
            words += ["--tmpfs", path]
        else:
            # The mount allows no devices, so opening it fails.
            words += ["--ro-bind", "/dev/null", path]
    for path in filter(os.path.isdir, hidden):
        words += ["--remount-ro", path]
    words += ["--remount-ro", "/tmp"] if plan.only_looks else []
    words += ["--proc", "/proc", "--remount-ro", "/", "--chdir", plan.workspace]
    # The broker keeps these in place. Mounts would too, but no file could be renamed out of one.
    for_jobs = {f for lowest in plan.pinned_by_jobs for f in upwards(lowest) if plan.can_write(f)}
    needs_broker = plan.is_brokered or not for_jobs.issubset(mounts)
    return [*words, *(_launcher_inside(plan) if needs_broker else ["--"])]


def _closed_folder(plan: Plan) -> str:
    """An empty folder in an untracked one's place would be taken for the real one."""
    (folder := Path(plan.scratch, "closed")).mkdir(exist_ok=True)
    (folder / "closed-by-the-sandbox").touch()
    return str(folder)


def _launcher_inside(plan: Plan) -> list[str]:
    """It is the first process, since the command could take over any other that has no filter."""
    code, settings = _LAUNCHER_INSIDE, f"{_LAUNCHER_INSIDE}.json"
    words = ["--ro-bind", os.path.dirname(__file__), code]
    words += ["--ro-bind", _launcher_settings(plan, [], []), settings, "--as-pid-1", "--"]
    python = os.path.realpath(getattr(sys, "_base_executable", sys.executable))  # not a venv's copy
    return [*words, python, "-I", "-S", f"{code}/launcher.py", settings]


def _launcher_settings(plan: Plan, landlock_rules: _Rules, spare_rules: _Rules) -> str:
    """Write them, and give the file's path. `spare_rules` are added if there can be no broker."""
    has_secret = any(is_within(path, plan.workspace) for path in plan.hidden)
    files = {
        "judges_all": plan.is_brokered,
        "judges_opens": plan.judges_opens,
        "roots": plan.roots,
        "opened": plan.opened,
        "hidden": plan.hidden,
        "broker_only": [plan.shared, "/dev/pts"] if landlock_rules else [],
        "pinned": [*_unmovable(plan), *plan.reserved, *plan.pinned_by_jobs],
        "protected": [*plan.protected, *plan.reserved] if plan.is_brokered else [],
        "saved_in": list({os.path.dirname(path) for path in plan.reserved}),
        "shows_devices": plan.lasts or (has_secret and bool(landlock_rules)),
        "around": plan.around if plan.is_brokered else "",
        "tracked": plan.tracked if plan.is_brokered else [],
    }
    settings = {
        "rules": landlock_rules,
        "spare_rules": spare_rules,
        "network": plan.network,
        "only_looks": plan.only_looks,
        "shared": plan.shared,
        "writable": _writable(plan),
        "files": files,
    }
    Path(file := f"{plan.scratch}/launcher.json").write_text(json.dumps(settings))
    return file


def _unmovable(plan: Plan) -> list[str]:
    """The guarded paths that must stay where they are, and so must the folders above them."""
    if plan.lasts:  # a job could move one between the next command's survey and its start
        return [*plan.hidden, *plan.protected]
    return [path for path in plan.hidden if not is_secret(path)]  # only their place tells


def _pinned(plan: Plan) -> set[str]:
    """As mount points, these cannot be swapped for a copy or moved out from under their guard."""
    pinned = {p.rpartition("/.git/")[0] + "/.git" for p in plan.protected if "/.git/" in p}
    for lowest in set(map(os.path.dirname, _unmovable(plan))):
        for folder in upwards(lowest):
            mounts = (*plan.protected, *plan.readable, *plan.writable)
            around = max((m for m in mounts if is_within(folder, m)), key=len, default="")
            # The user may have removed a folder since a job began.
            if around in plan.writable and os.path.isdir(folder) and not os.path.islink(folder):
                pinned.add(folder)
    return pinned


def _clear_mount_points(paths: list[str], temporary: str) -> None:
    """An earlier command may have left a link in /tmp, where a mount is now to go."""
    for path in filter(lambda path: path.startswith("/tmp/"), paths):
        place = Path(temporary)
        for part in Path(path).parts[2:]:
            if os.path.islink(place := place / part):
                place.unlink()


def _has_landlock() -> bool:
    if sys.platform != "linux":
        return False
    from gofer._sandbox import launcher, seccomp

    # Before version 3, any file could be truncated.
    return os.uname().machine in seccomp.ARCHITECTURES and launcher.version() >= 3


def _landlock(plan: Plan) -> list[str]:
    hidden = [] if plan.is_brokered else plan.hidden
    rules = _landlock_rules(plan, {*hidden}.difference(plan.left_to_broker))
    needs_spare = plan.judges_opens and not plan.is_brokered
    spare_rules = _landlock_rules(plan, {*hidden}) if needs_spare else []
    return [*_LAUNCHER, _launcher_settings(plan, rules, spare_rules)]


def _landlock_rules(plan: Plan, hidden: set[str]) -> _Rules:
    from gofer._sandbox.launcher import ALL, EXECUTE, READ, READ_FILE

    closed = {*plan.covered, *hidden}
    kept_back = EXECUTE if plan.is_brokered else EXECUTE | READ_FILE
    above = {folder for path in closed for folder in (*upwards(path), "/")}

    def around(path: str, rights: int) -> Iterator[tuple[str, int]]:
        """A right holds for all below its folder, so reading is granted beside each secret."""
        if path in closed:
            return
        if path not in above:
            yield path, rights
        elif os.access(path, os.R_OK):
            yield path, rights & ~kept_back
            for name in os.listdir(path):
                yield from around(os.path.join(path, name), rights)

    readable = (*plan.readable, plan.temporary, "/proc")
    rules = [rule for path in readable for rule in around(path, READ)]
    for path in (*_writable(plan), *_TERMINALS):
        rules += around(path, ALL)
    return rules


def _seatbelt(plan: Plan) -> list[str]:
    def rule(verdict: str, paths: list[str]) -> str:
        quoted = [json.dumps(os.path.realpath(path), ensure_ascii=False) for path in paths]
        return f"({verdict} {' '.join(f'(subpath {path})' for path in quoted)})" if paths else ""

    writable = [*_writable(plan), "/dev/fd"]
    system = ["/System", "/Library", "/Applications", "/private/var/db", "/private/var/select"]
    profile = [
        "(version 1) (deny default) (allow process-exec process-fork sysctl-read ipc-posix-sem)",
        "(allow signal (target same-sandbox)) (allow file-read-metadata)",
        '(allow file-read* (literal "/"))',
        '(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))',
        rule("allow file-read*", [*system, *plan.readable, plan.temporary, *writable]),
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


def _writable(plan: Plan) -> list[str]:
    return [
        *plan.writable,
        plan.home,
        *([] if plan.only_looks else [plan.temporary]),
        *_DEVICES,
    ]


_BACKENDS = {
    found.name: found
    for found in (
        Backend(
            "bubblewrap",
            "It sets no limit on CPU, memory or disk, and a new protected file is set aside only "
            "when the command ends.",
            _bubblewrap,
            lambda: bool(bubblewrap_words()),
            mounts=True,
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
            guards_jobs=False,
        ),
        Backend(
            "none",
            "It stops nothing, so each command needs approval. Install bubblewrap.",
            lambda plan: [*_LAUNCHER, ""] if sys.platform == "linux" else [],
            lambda: True,
        ),
    )
}
