"""A system call of a confined command, which waits for the broker's answer."""

import _socket as socket
import contextlib
import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Iterator
from functools import cached_property

_RECEIVE, _SEND, _ADD_FD, _IS_VALID = 0xC0502100, 0xC0182101, 0x40182103, 0x40082102
_PIDFD_GETFD, _HAND_BACK, _AND_ANSWER = 438, 1, 2
_CWD, _MAX_PATH = -100, 4096
libc = ctypes.CDLL(None, use_errno=True)


def checked(result: int) -> int:
    """The result of a function of `libc`, unless it failed."""
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


class Opened(int):
    """A descriptor to give to the caller, as the result of its call."""


class WouldBlock(Exception):
    """The call must be answered on a thread of its own, or it would hold up all others."""


def _in_newest_form(name: str, a: int, b: int, c: int, d: int, e: int) -> tuple[str, list[int]]:
    """Linux has several forms of each call on files. The newest can stand for them all."""
    match name:
        case "open":
            return "openat", [_CWD, a, b, c]
        case "creat":
            return "openat", [_CWD, a, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, b]
        case "link":
            return "linkat", [_CWD, a, _CWD, b, 0]
        case "rename":
            return "renameat2", [_CWD, a, _CWD, b, 0]
        case "renameat":
            return "renameat2", [a, b, c, d, 0]
        case "symlink":
            return "symlinkat", [a, _CWD, b]
        case "unlink":
            return "unlinkat", [_CWD, a, 0]
        case "truncate":
            return "truncate", [_CWD, a, b]
        case "mknod":
            return "mknodat", [_CWD, a, b, c]
        case "chmod":
            return "fchmodat", [_CWD, a, b]
    return name, [a, b, c, d, e]


class SystemCall:
    """Making one waits for the next call on the seccomp `listener`."""

    def __init__(self, listener: int, names: dict[int, str]) -> None:
        fcntl.ioctl(listener, _RECEIVE, notice := bytearray(80))
        self._id, self._thread, _, self.number, _, _, *given, _ = struct.unpack("QIIiIQ6Q", notice)
        self._listener = listener
        self.name, self.arguments = _in_newest_form(names[self.number], *given)
        self.may_block = False

    def integer(self, index: int) -> int:
        """An argument that is a C `int`, of which the kernel too reads only the lower half."""
        return ctypes.c_int(self.arguments[index]).value

    def read(self, index: int, size: int) -> bytes:
        """The memory to which an argument points."""
        memory = os.open(f"/proc/{self._thread}/mem", os.O_RDONLY)
        try:
            self._check_alive()
            return os.pread(memory, size, self.arguments[index])
        except (OSError, OverflowError):
            raise OSError(errno.EFAULT, "") from None
        finally:
            os.close(memory)

    def write(self, index: int, data: bytes) -> None:
        """Fill the memory to which an argument points."""
        source = ctypes.create_string_buffer(data)
        ours = struct.pack("PN", ctypes.addressof(source), len(data))
        theirs = struct.pack("PN", self.arguments[index], len(data))
        one, no_flags = ctypes.c_ulong(1), ctypes.c_ulong(0)
        self._check_alive()
        checked(libc.process_vm_writev(self._thread, ours, one, theirs, one, no_flags))

    def text(self, index: int) -> str:
        text, end, _ = self.read(index, _MAX_PATH).partition(b"\0")
        if not end:
            raise OSError(errno.ENAMETOOLONG, "")
        return os.fsdecode(text)

    def path(self, index: int) -> str:
        """A path argument, joined to the folder that the argument before it names."""
        if not (path := self.text(index)):
            raise OSError(errno.ENOENT, "")
        return self.absolute(path, self.integer(index - 1))

    def absolute(self, path: str, folder: int = _CWD) -> str:
        start = "cwd" if folder == _CWD else f"fd/{folder}"
        return path if path.startswith("/") else f"/proc/{self._thread}/{start}/{path}"

    @property
    def process(self) -> int:
        return int(self._status[b"Tgid"])

    @property
    def umask(self) -> int:
        return int(self._status[b"Umask"], 8)

    @cached_property
    def _status(self) -> dict[bytes, bytes]:
        with open(f"/proc/{self._thread}/status", "rb") as file:
            return dict(line.partition(b":")[::2] for line in file)

    def descriptor(self) -> int:
        """A copy of the descriptor that is the call's first argument."""
        process = os.pidfd_open(self.process)
        try:
            self._check_alive()
            return checked(libc.syscall(_PIDFD_GETFD, process, self.integer(0), 0))
        finally:
            os.close(process)

    @contextlib.contextmanager
    def as_socket(self) -> Iterator[socket.socket]:
        descriptor = self.descriptor()
        try:
            copy = socket.socket(fileno=descriptor)
        except OSError:
            os.close(descriptor)
            raise
        try:
            yield copy
        finally:
            copy.close()

    def answer(self, result: int | None) -> None:
        """None hands the call back to the kernel, which then makes it as usual."""
        if not isinstance(result, Opened):
            self._send(flags=_HAND_BACK if result is None else 0)
            return
        flags = self.integer(2)  # both calls that open have their flags there
        # No program can be run while it is open for writing, so then this copy is closed first.
        at_once = 0 if flags & os.O_ACCMODE else _AND_ANSWER
        try:
            request = struct.pack("QIIII", self._id, at_once, result, 0, flags & os.O_CLOEXEC)
            number = fcntl.ioctl(self._listener, _ADD_FD, bytearray(request))
        finally:
            os.close(result)
        if not at_once:
            self._send(result=number)

    def fail(self, error: int) -> None:
        with contextlib.suppress(OSError):  # the caller has ended
            self._send(error=error)

    def _send(self, result: int = 0, error: int = 0, flags: int = 0) -> None:
        fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", self._id, result, -error, flags))

    def _check_alive(self) -> None:
        """Otherwise its thread's number may by now be another program's."""
        fcntl.ioctl(self._listener, _IS_VALID, struct.pack("Q", self._id))
