"""Runs as a program on Linux: confines a command with Landlock, and ends all that it leaves behind.

Usage: python launcher.py RULES_FILE COMMAND... It imports nothing of gofer.
"""

import contextlib
import ctypes
import json
import os
import signal
import struct
import sys
from typing import Any

EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, TRUNCATE = 1, 2, 4, 8, 1 << 14
READ, ALL = EXECUTE | READ_FILE | READ_DIR, (1 << 15) - 1
# The audit number of each architecture, and its number for socket().
ARCHITECTURES = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _IO_URING_SETUP = 444, 445, 446, 425
_SET_PDEATHSIG, _SET_SECCOMP, _SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 1, 22, 36, 38


def _call(function: str, *arguments: int | bytes | None) -> int:
    wide = [ctypes.c_long(a) if isinstance(a, int) else a for a in arguments]
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*wide)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def version() -> int:
    try:
        return _call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def _confine(rules: list[tuple[str, int]], network: bool) -> None:
    scopes = 3 if version() >= 6 else 0  # signals and abstract sockets
    ruleset = _call("syscall", _CREATE_RULESET, struct.pack("QQQ", ALL, 0, scopes), 24, 0)
    for path, rights in rules:
        with contextlib.suppress(OSError):  # a rule that is left out only takes rights away
            if not os.path.isdir(path):
                rights &= EXECUTE | WRITE_FILE | READ_FILE | TRUNCATE
            target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            try:
                _call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, target), 0)
            finally:
                os.close(target)
    _call("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    _call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    _refuse_sockets(network)


def _refuse_sockets(network: bool) -> None:
    """A seccomp filter, since Landlock stops neither UDP nor Unix sockets such as Docker's."""
    architecture, socket = ARCHITECTURES[os.uname().machine]
    load, if_equal, if_at_least, answer = 0x20, 0x15, 0x35, 0x06
    allow, refuse = 0x7FFF0000, 0x50000 | 13
    steps = [
        (load, 0, 0, 4),
        (if_equal, 0, 7, architecture),
        (load, 0, 0, 0),
        (if_at_least, 5, 0, 0x40000000),  # the x32 calls
        (if_equal, 4, 0, _IO_URING_SETUP),  # it can open sockets too
        (if_equal, 0, 2, socket),
        (load, 0, 0, 16),
        (if_equal, 1, 0 if network else 1, 1),  # AF_UNIX
        (answer, 0, 0, allow),
        (answer, 0, 0, refuse),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    _call("prctl", _SET_SECCOMP, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0)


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


def main(rules_file: str, *command: str) -> None:
    _call("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, _end)
    _call("prctl", _SET_PDEATHSIG, signal.SIGTERM, 0, 0, 0)
    if (child := os.fork()) == 0:
        try:
            for number in (signal.SIGTERM, signal.SIGPIPE, signal.SIGXFSZ):
                signal.signal(number, signal.SIG_DFL)
            if rules_file:
                with open(rules_file) as file:
                    _confine(*json.load(file))
            os.execvp(command[0], command)
        except OSError as error:
            print(f"{command[0]}: {error.strerror}", file=sys.stderr, flush=True)
        finally:
            os._exit(127)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    _end(status if status >= 0 else 128 - status)


if __name__ == "__main__":
    main(*sys.argv[1:])
