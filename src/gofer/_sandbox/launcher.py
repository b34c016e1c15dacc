"""Runs as a program on Linux: confines a command with Landlock, and ends all that it leaves behind.

Usage: python launcher.py RULES_FILE COMMAND... It imports nothing of gofer.
"""

import _socket as socket
import _thread
import contextlib
import ctypes
import json
import os
import signal
import struct
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType
from typing import Any

EXECUTE, WRITE_FILE, READ_FILE, READ_DIR, TRUNCATE = 1, 2, 4, 8, 1 << 14
READ, ALL = EXECUTE | READ_FILE | READ_DIR, (1 << 15) - 1
ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}  # their audit numbers
# The number of each system call on those two. ARM64 lacks the oldest.
_CALLS = {
    "socket": (41, 198),
    "socketpair": (53, 199),
    "connect": (42, 203),
    "listen": (50, 201),
    "sendto": (44, 206),
    "sendmsg": (46, 211),
    "sendmmsg": (307, 269),
    "ioctl": (16, 29),
    "open": (2, None),
    "openat": (257, 56),
    "link": (86, None),
    "linkat": (None, 37),
    "unlink": (87, None),
    "unlinkat": (None, 35),
    "seccomp": (317, 277),
}
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _ANSWER = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
_ALLOW, _REFUSE, _ASK_BROKER = ((_ANSWER, 0, 0, k) for k in (0x7FFF0000, 0x50000 | 13, 0x7FC00000))
_NEW_LISTENER, _WAIT_KILLABLE, _TIOCGPTPEER, _MSG_FASTOPEN = 8, 32, 0x5441, 0x20000000
_Step = tuple[int, int, int, int]  # operation, steps to skip if true and if false, operand
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _IO_URING_SETUP = 444, 445, 446, 425
_SET_PDEATHSIG, _SET_CHILD_SUBREAPER, _SET_NO_NEW_PRIVS = 1, 36, 38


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


def _numbers() -> dict[str, int]:
    column = list(ARCHITECTURES).index(os.uname().machine)
    return {name: n for name, row in _CALLS.items() if (n := row[column]) is not None}


def _argument(index: int) -> _Step:
    return _LOAD, 0, 0, 16 + 8 * index


def _checks(network: bool, brokered: bool) -> dict[str, list[_Step]]:
    """What to do at each system call. Landlock stops neither UDP nor sockets such as Docker's."""
    checks = {"socket": [_REFUSE]}
    checks["socketpair"] = [  # one of a pair for datagrams can send to any named socket
        _argument(1),
        (_AND, 0, 0, 0xF),
        (_IF_EQUAL, 1, 0, socket.SOCK_STREAM),
        (_IF_EQUAL, 0, 1, socket.SOCK_SEQPACKET),
        _ALLOW,
        _REFUSE,
    ]
    if network:
        checks["socket"] = [_argument(0), (_IF_EQUAL, 0, 1, socket.AF_UNIX), _REFUSE, _ALLOW]
    if not brokered:
        return checks
    checks["ioctl"] = [_argument(1), (_IF_EQUAL, 0, 1, _TIOCGPTPEER), _ASK_BROKER, _ALLOW]
    checks |= {name: [_ASK_BROKER] for name in ("link", "linkat", "unlink", "unlinkat")}
    for name, flags in (("open", 1), ("openat", 2)):  # only as sem_open and shm_open call them
        checks[name] = [
            _argument(flags),
            (_IF_ANY_BIT, 0, 2, os.O_RDWR),
            (_IF_ANY_BIT, 0, 1, os.O_EXCL | os.O_NOFOLLOW),
            _ASK_BROKER,
            _ALLOW,
        ]
    if network:
        return checks
    checks["socket"] = [  # TCP and Unix streams, which reach nobody without connect or listen
        _argument(0),
        (_IF_EQUAL, 2, 0, socket.AF_UNIX),
        (_IF_EQUAL, 1, 0, socket.AF_INET),
        (_IF_EQUAL, 0, 7, socket.AF_INET6),
        _argument(1),
        (_AND, 0, 0, 0xF),
        (_IF_EQUAL, 0, 4, socket.SOCK_STREAM),
        _argument(2),
        (_IF_EQUAL, 1, 0, 0),
        (_IF_EQUAL, 0, 1, socket.IPPROTO_TCP),
        _ALLOW,
        _REFUSE,
    ]
    # A listener of its own could answer in the broker's place, once the broker is gone.
    checks["seccomp"] = [_argument(1), (_IF_ANY_BIT, 0, 1, _NEW_LISTENER), _REFUSE, _ALLOW]
    for name, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):  # they can connect too
        checks[name] = [_argument(flags), (_IF_ANY_BIT, 0, 1, _MSG_FASTOPEN), _REFUSE, _ALLOW]
    return checks | {"connect": [_ASK_BROKER], "listen": [_ASK_BROKER]}


def _filter_calls(network: bool, brokered: bool) -> int:
    """Install the seccomp filter. Returns the descriptor on which the broker listens."""
    steps = [
        (_LOAD, 0, 0, 4),
        (_IF_EQUAL, 0, 3, ARCHITECTURES[os.uname().machine]),
        (_LOAD, 0, 0, 0),
        (_IF_AT_LEAST, 1, 0, 0x40000000),  # the x32 calls
        (_IF_EQUAL, 0, 1, _IO_URING_SETUP),  # it can open sockets too
        _REFUSE,
    ]
    numbers = _numbers()
    for name, check in _checks(network, brokered).items():
        if name in numbers:
            steps += [(_IF_EQUAL, 0, len(check), numbers[name]), *check]
    steps.append(_ALLOW)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    flags = _NEW_LISTENER | _WAIT_KILLABLE if brokered else 0
    return _call("syscall", numbers["seccomp"], 1, flags, program)


def _enter_sandbox(settings: dict[str, Any], to_launcher: socket.socket) -> None:
    _confine(settings["rules"])
    try:
        listener = _filter_calls(settings["network"], brokered=True)
    except OSError:  # a process has one broker at most, and a container may have taken the place
        _filter_calls(settings["network"], brokered=False)
    else:
        rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener)
        to_launcher.sendmsg([b"."], [rights])
        os.close(listener)


def _start_broker(settings: dict[str, Any], from_child: socket.socket) -> None:
    for _, _, data in from_child.recvmsg(1, socket.CMSG_SPACE(4))[1]:
        module = ModuleType("broker")
        path = os.path.join(os.path.dirname(__file__), "broker.py")
        SourceFileLoader("broker", path).exec_module(module)
        calls = {number: name for name, number in _numbers().items()}
        listener = struct.unpack("i", data)[0]
        broker = module.Broker(listener, calls, settings["shared"], settings["writable"])
        _thread.start_new_thread(broker.serve, ())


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
    settings = {}
    if rules_file:
        with open(rules_file) as file:
            settings = json.load(file)
    ours, theirs = socket.socketpair()
    if (child := os.fork()) == 0:
        try:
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
    _start_broker(settings, ours)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    _end(status if status >= 0 else 128 - status)


if __name__ == "__main__":
    main(*sys.argv[1:])
