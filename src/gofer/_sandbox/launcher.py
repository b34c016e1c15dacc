"""Runs as a program on Linux: confines a command, and ends all that it leaves behind.

Usage: python launcher.py SETTINGS_FILE COMMAND...

It starts each command under Landlock, and under bubblewrap those that need a broker, which it is.
"""

import _socket as socket
import _thread
import contextlib
import ctypes
import errno
import json
import os
import re
import signal
import struct
import sys
from types import ModuleType
from typing import Any

if __name__ == "__main__":  # its neighbours are found without loading the rest of gofer
    for package in ("gofer", "gofer._sandbox"):
        sys.modules[package] = ModuleType(package)
        sys.modules[package].__path__ = [os.path.dirname(__file__)]

from gofer._sandbox import seccomp
from gofer._sandbox.broker import Broker
from gofer._sandbox.system_call import checked, libc

EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, TRUNCATE = 1, 2, 4, 8, 1 << 14
READ, ALL = EXECUTE | READ_FILE | READ_DIR, (1 << 15) - 1
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_SET_PDEATHSIG, _SET_DUMPABLE, _SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 1, 4, 36, 38
_NO_BROKER = (
    "The sandbox cannot guard a background job here, or a subfolder with many untracked files "
    "around it. That takes Linux 5.14 and a system that allows a seccomp listener. Run it in the "
    'foreground, ask to read the whole repository, or use needs=["no_sandbox"].'
)


def _call(function: str, *arguments: int | bytes | None) -> int:
    """These functions of `libc` take each number as a `long`."""
    wide = [ctypes.c_long(a) if isinstance(a, int) else a for a in arguments]
    return checked(libc[function](*wide))


def version() -> int:
    try:
        return _call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def _confine(rules: list[tuple[str, int]]) -> None:
    scopes = 3 if version() >= 6 else 0  # signals and abstract sockets
    ruleset = _call("syscall", _CREATE_RULESET, struct.pack("QQQ", ALL, 0, scopes), 24, 0)
    for path, rights in rules:
        with contextlib.suppress(OSError):  # a rule that is left out only takes rights away
            if not os.path.isdir(path):
                rights &= EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE
            target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            try:
                # A background job may have put a link in the place of one of its folders.
                if os.readlink(f"/proc/self/fd/{target}") == path:
                    _call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, target), 0)
            finally:
                os.close(target)
    _call("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))
    _call("syscall", _RESTRICT_SELF, ruleset, 0)


def _enter_sandbox(settings: dict[str, Any], to_launcher: socket.socket) -> None:
    """In the command's process. A second layer of Landlock keeps it from the launcher's memory."""
    rules, files = settings["rules"], settings["files"]
    if rules:
        _confine(rules)
        if settings["only_looks"]:
            seccomp.install(seccomp.for_looking())
    checks = seccomp.under_landlock(settings["network"]) if rules else seccomp.on_names()
    checks |= seccomp.on_opens() if files["judges_opens"] else {}
    checks |= seccomp.on_other_changes() if files["judges_all"] else {}
    checks |= seccomp.on_file_types() if files["shows_devices"] else {}
    try:
        if to_launcher.recv(1) != b"y":
            raise OSError(errno.EPERM, "")
        listener = seccomp.install(checks)
    except OSError:  # a process has one broker at most, and a container may have taken the place
        if files["judges_all"] or not rules:
            raise OSError(0, _NO_BROKER) from None
        if settings["spare_rules"]:
            _confine(settings["spare_rules"])
        seccomp.install(seccomp.without_broker(settings["network"]))
    else:
        rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener)
        to_launcher.sendmsg([b"."], [rights])
        os.close(listener)


def _can_broker(child: int) -> bool:
    try:
        os.close(os.open(f"/proc/{child}/mem", os.O_RDONLY))
    except OSError:
        return False
    kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    return os.uname().machine in seccomp.ARCHITECTURES and kernel >= (5, 14)


def _start_broker(settings: dict[str, Any], child: int, to_child: socket.socket) -> None:
    _call("prctl", _SET_DUMPABLE, 0, 0, 0, 0)  # so that the command cannot trace this process
    os.umask(0)  # the broker applies each caller's own
    to_child.send(b"y" if _can_broker(child) else b"n")
    for _, _, data in to_child.recvmsg(1, socket.CMSG_SPACE(4))[1]:
        calls = {number: name for name, number in seccomp.numbers().items()}
        _thread.start_new_thread(Broker(struct.unpack("i", data)[0], calls, settings).serve, ())


def _children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(name))
    return found


def _end(status: int, *_: Any) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with contextlib.suppress(ChildProcessError):
        while True:  # each death hands its orphans to this process
            os.waitpid(-1, os.WNOHANG)
            for child in _children():
                os.kill(child, signal.SIGKILL)
                os.waitpid(child, 0)
    os._exit(status)


def main(settings_file: str, *command: str) -> None:
    _call("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, _end)
    _call("prctl", _SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)
    settings = {}
    if settings_file:
        with open(settings_file) as file:
            settings = json.load(file)
    if settings.get("rules"):  # the broker can then do little more than the command itself
        _confine([*settings["rules"], *((path, ALL) for path in settings["files"]["broker_only"])])
    ours, theirs = socket.socketpair()
    if (child := os.fork()) == 0:
        try:
            ours.close()
            for number in (signal.SIGTERM, signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(number, signal.SIG_DFL)
            if settings:
                _enter_sandbox(settings, theirs)
            os.execvp(command[0], command)
        except OSError as error:
            print(f"{command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        finally:
            os._exit(127)
    theirs.close()
    if settings:
        _start_broker(settings, child, ours)
    while (ended := os.wait())[0] != child:  # the others are orphans
        pass
    status = os.waitstatus_to_exitcode(ended[1])
    _end(status if status >= 0 else 128 - status)


if __name__ == "__main__":
    main(*sys.argv[1:])
