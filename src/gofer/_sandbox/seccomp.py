"""The seccomp filter: which system calls a command is refused, and which go to the broker."""

import _socket as socket
import ctypes
import errno
import os
import struct

from gofer._sandbox.system_call import checked, libc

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
    "openat2": (437, 437),
    "creat": (85, None),
    "truncate": (76, 45),
    "link": (86, None),
    "linkat": (265, 37),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "unlink": (87, None),
    "unlinkat": (263, 35),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "statx": (332, 291),
    "mount": (165, 40),
    "open_tree": (428, 428),
    "open_tree_attr": (467, 467),
    "fsopen": (430, 430),
    "io_uring_setup": (425, 425),
    "seccomp": (317, 277),
}
# What Landlock does not stop: changes to a file's mode, owner, times and attributes, System V's
# shared memory, queues and semaphores, and before Linux 6.12 signals to other programs.
_UNSTOPPED = {
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "chown": (92, None),
    "fchown": (93, 55),
    "lchown": (94, None),
    "fchownat": (260, 54),
    "utime": (132, None),
    "utimes": (235, None),
    "futimesat": (261, None),
    "utimensat": (280, 88),
    "setxattr": (188, 5),
    "lsetxattr": (189, 6),
    "fsetxattr": (190, 7),
    "setxattrat": (463, 463),
    "removexattr": (197, 14),
    "lremovexattr": (198, 15),
    "fremovexattr": (199, 16),
    "removexattrat": (466, 466),
    "shmat": (30, 196),
    "shmctl": (31, 195),
    "msgsnd": (69, 189),
    "msgrcv": (70, 188),
    "msgctl": (71, 187),
    "semop": (65, 193),
    "semtimedop": (220, 192),
    "semctl": (66, 191),
    "kill": (62, 129),
    "tkill": (200, 130),
    "tgkill": (234, 131),
    "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240),
    "pidfd_send_signal": (424, 424),
}
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT, _ANSWER = 0x20, 0x54, 0x15, 0x35, 0x45, 0x06
_ALLOW, _ASK_BROKER = (_ANSWER, 0, 0, 0x7FFF0000), (_ANSWER, 0, 0, 0x7FC00000)
_REFUSE, _DISOWN = ((_ANSWER, 0, 0, 0x50000 | error) for error in (errno.EACCES, errno.ENOSYS))
_NEW_LISTENER, _WAIT_KILLABLE, _TIOCGPTPEER, _MSG_FASTOPEN = 8, 32, 0x5441, 0x20000000
_NO_ATTRIBUTES = _ANSWER, 0, 0, 0x50000 | errno.EOPNOTSUPP
_AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = 0x100, 0x1000
_OPEN_FLAGS = {"open": 1, "openat": 2}  # which argument they are
_Step = tuple[int, int, int, int]  # operation, steps to skip if true and if false, operand
Checks = dict[str, list[_Step]]  # what to do at each system call


def numbers() -> dict[str, int]:
    column = list(ARCHITECTURES).index(os.uname().machine)
    rows = _CALLS | _UNSTOPPED
    return {name: n for name, row in rows.items() if (n := row[column]) is not None}


def _argument(index: int) -> _Step:
    return _LOAD, 0, 0, 16 + 8 * index


def without_broker(network: bool) -> Checks:
    """Landlock stops neither UDP nor sockets such as Docker's."""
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
    return checks


def under_landlock(network: bool) -> Checks:
    """A command's own loopback, shared memory and terminals, and no new name for a secret."""
    checks = without_broker(network) | on_names()
    checks["ioctl"] = [_argument(1), (_IF_EQUAL, 0, 1, _TIOCGPTPEER), _ASK_BROKER, _ALLOW]
    checks["unlink" if "unlink" in numbers() else "unlinkat"] = [_ASK_BROKER]  # as shm_unlink does
    for name, flags in _OPEN_FLAGS.items():  # only as sem_open and shm_open call them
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
    for name, flags in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):  # they can connect too
        checks[name] = [_argument(flags), (_IF_ANY_BIT, 0, 1, _MSG_FASTOPEN), _REFUSE, _ALLOW]
    return checks | {"connect": [_ASK_BROKER], "listen": [_ASK_BROKER]}


def for_looking() -> Checks:
    """A command that only looks runs unasked, so Landlock's gaps are closed to it."""
    return {name: [_REFUSE] for name in _UNSTOPPED}


def on_opens() -> Checks:
    """Each call by which a command could reach a file's content."""
    checks = {"creat": [_ASK_BROKER], "openat2": [_DISOWN]}  # programs then use openat
    for name, flags in _OPEN_FLAGS.items():  # O_PATH and O_DIRECTORY reach no file's content
        checks[name] = [
            _argument(flags),
            (_IF_ANY_BIT, 2, 0, os.O_PATH),
            (_IF_ANY_BIT, 2, 0, os.O_CREAT),  # before Linux 6.4, it beats O_DIRECTORY
            (_IF_ANY_BIT, 0, 1, os.O_DIRECTORY),
            _ALLOW,
            _ASK_BROKER,
        ]
    return checks


def on_other_changes() -> Checks:
    """Each call by which it could make, change or remove a file without opening or renaming it."""
    checks = {"fchmodat2": [_DISOWN]}  # programs then use the older calls
    on_entries = "mknod", "mknodat", "symlink", "symlinkat", "unlink", "unlinkat"
    for name in (*on_entries, "truncate", "chmod", "fchmod", "fchmodat"):
        checks[name] = [_ASK_BROKER]
    for name in ("setxattr", "lsetxattr", "fsetxattr", "setxattrat"):  # an ACL sets the mode too
        checks[name] = [_NO_ATTRIBUTES]
    return checks


def on_file_types() -> Checks:
    """How Node.js asks what a path leads to. Programs that walk a tree follow no links."""
    is_other = _IF_ANY_BIT, 0, 1, _AT_SYMLINK_NOFOLLOW | _AT_EMPTY_PATH
    return {"statx": [_argument(2), is_other, _ALLOW, _ASK_BROKER]}


def on_names() -> Checks:
    """The ways to give a file another name."""
    checks = {name: [_REFUSE] for name in ("mount", "open_tree", "open_tree_attr", "fsopen")}
    for name in ("link", "linkat", "rename", "renameat", "renameat2"):
        checks[name] = [_ASK_BROKER]
    # A listener of its own could answer in the broker's place, once the broker is gone.
    checks["seccomp"] = [_argument(1), (_IF_ANY_BIT, 0, 1, _NEW_LISTENER), _REFUSE, _ALLOW]
    return checks


def install(checks: Checks) -> int:
    """Filter this process. Returns the descriptor on which the broker listens, if one is asked."""
    steps = [
        (_LOAD, 0, 0, 4),
        (_IF_EQUAL, 0, 2, ARCHITECTURES[os.uname().machine]),
        (_LOAD, 0, 0, 0),
        (_IF_AT_LEAST, 0, 1, 0x40000000),  # the x32 calls
        _REFUSE,
    ]
    known = numbers()
    # io_uring opens files and sockets without a system call.
    for name, check in (checks | {"io_uring_setup": [_REFUSE]}).items():
        if name in known:
            steps += [(_IF_EQUAL, 0, len(check), known[name]), *check]
    steps.append(_ALLOW)
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    flags = _NEW_LISTENER if _ASK_BROKER in steps else 0
    if flags and libc.syscall(known["seccomp"], 1, flags | _WAIT_KILLABLE, None) < 0:
        flags |= _WAIT_KILLABLE if ctypes.get_errno() == errno.EFAULT else 0  # since Linux 5.19
    return checked(libc.syscall(known["seccomp"], 1, flags, program))
