"""Answers the system calls that a command's seccomp filter sends to the launcher.

Under Landlock it gives a command its own loopback, shared memory and terminals. Landlock could only
open all of /dev/shm, /dev/pts or a TCP port, other programs' included. So the broker makes those
few calls on the command's behalf, for what belongs to the session alone. Calls on other files go to
`FileBroker`. A call that is handed back meets Landlock as usual.
"""

import _socket as socket
import _thread
import contextlib
import errno
import fcntl
import os
import struct
from collections.abc import Iterator
from typing import Any

from gofer._sandbox.file_broker import FileBroker
from gofer._sandbox.system_call import Opened, SystemCall, WouldBlock, checked, libc

_MAPPED = bytes(10) + b"\xff\xff"  # before an IPv4 address in IPv6 form
_PATH_ARGUMENTS = {"openat": (1,), "linkat": (1, 3), "unlinkat": (1,)}
# The kernel's list of sockets, which `ss` reads too.
_SOCK_DIAG, _BY_FAMILY, _DUMP, _LISTENING, _SHOW_FILE, _FILE = 4, 20, 0x301, 1 << 10, 2, 1


class Broker:
    """`settings["shared"]` holds what the session's commands have in common, out of their reach."""

    def __init__(self, listener: int, calls: dict[int, str], settings: dict[str, Any]) -> None:
        self._listener, self._calls = listener, calls
        self._shared: str = settings["shared"]
        self._has_own_mounts = not settings["rules"]  # under bubblewrap, with its own /dev/shm
        self._writable: list[str] = settings["writable"]
        self._actions = {
            "connect": self._connect,
            "listen": self._listen,
            "ioctl": self._open_terminal,
            **FileBroker(settings["files"]).actions,
        }
        # A file marks each socket that the session listens on. A restart gives out its number anew.
        with open("/proc/sys/kernel/random/boot_id", "rb") as boot:
            self._mark = f"{self._shared}/socket-{boot.read(8).decode()}-"

    def serve(self) -> None:
        while True:
            with contextlib.suppress(OSError):  # the caller has ended
                self._answer(SystemCall(self._listener, self._calls))

    def _answer(self, call: SystemCall) -> None:
        try:
            try:
                call.answer(self._make(call))
            except WouldBlock:
                call.may_block = True
                _thread.start_new_thread(self._answer, (call,))
        except Exception as problem:  # the caller would otherwise wait for ever
            call.fail(getattr(problem, "errno", None) or errno.EINVAL)

    def _make(self, call: SystemCall) -> int | None:
        if paths := self._in_shared_memory(call):
            return _use_shared_memory(call, paths)
        action = self._actions.get(call.name)
        return action(call) if action else None

    def _listen(self, call: SystemCall) -> int:
        with call.as_socket() as server:
            name = server.getsockname()
            if server.family != socket.AF_UNIX:
                _keep_on_loopback(server)
                # With SO_REUSEPORT, it would get the connections of the other program.
                if name[1] and not all(map(self._is_ours, _tcp_listeners(name[1]))):
                    raise OSError(errno.EADDRINUSE, "")
            elif not name or isinstance(name, bytes):
                raise OSError(errno.EACCES, "")  # it has or may get an abstract name, open to all
            mark = f"{self._mark}{os.fstat(server.fileno()).st_ino}"
            os.close(os.open(mark, os.O_CREAT, 0o600))
            server.listen(call.integer(1))
        return 0

    def _connect(self, call: SystemCall) -> int:
        """Never handed back, since another thread could change the address after this look."""
        if not call.may_block:
            raise WouldBlock
        address = call.read(1, min(call.integer(2), 128))
        with call.as_socket() as client, contextlib.ExitStack() as stack:
            family = struct.unpack_from("H", address)[0]
            if family == socket.AF_UNIX:
                path = os.fsdecode(address[2:].partition(b"\0")[0])
                target = os.open(call.absolute(path), os.O_PATH)
                stack.callback(os.close, target)
                real = os.readlink(held := f"/proc/self/fd/{target}")
                is_inside = any(real.startswith(f"{folder}/") for folder in self._writable)
                if not (path and is_inside):
                    raise OSError(errno.EACCES, "")
                if not (listeners := _unix_listeners(os.fstat(target).st_ino)):
                    raise OSError(errno.ECONNREFUSED, "")  # so that a stale socket is seen as such
                if not all(map(self._is_ours, listeners)):
                    raise OSError(errno.EACCES, "")
                address = address[:2] + held.encode()
            else:
                host = address[4:8] if family == socket.AF_INET else address[8:24]
                if not _is_this_machine(host.removeprefix(_MAPPED)):
                    raise OSError(errno.ENETUNREACH, "")
                listeners = _tcp_listeners(int.from_bytes(address[2:4], "big"))
                if not (listeners and all(map(self._is_ours, listeners))):
                    raise OSError(errno.ECONNREFUSED, "")
                _keep_on_loopback(client)
            return checked(libc.connect(client.fileno(), address, len(address)))

    def _is_ours(self, listener: int) -> bool:
        return os.path.exists(f"{self._mark}{listener}")

    def _open_terminal(self, call: SystemCall) -> int:
        """The other end of a pseudo-terminal that the command holds."""
        master = call.descriptor()
        try:
            flags = call.integer(2) & (os.O_ACCMODE | os.O_NONBLOCK) | os.O_NOCTTY
            return Opened(fcntl.ioctl(master, call.integer(1), flags))
        finally:
            os.close(master)

    def _in_shared_memory(self, call: SystemCall) -> list[str]:
        """`sem_open` and `shm_open` work on files in /dev/shm; these go to the session's folder."""
        paths = []
        for index in () if self._has_own_mounts else _PATH_ARGUMENTS.get(call.name, ()):
            try:
                folder, name = os.path.split(call.text(index))
            except OSError:
                return []
            if folder != "/dev/shm":
                return []
            paths.append(f"{self._shared}/shm-{name}")
        return paths


def _use_shared_memory(call: SystemCall, paths: list[str]) -> int:
    if call.name == "openat":
        flags = call.integer(2) & (os.O_ACCMODE | os.O_CREAT | os.O_EXCL | os.O_TRUNC)
        return Opened(os.open(paths[0], flags | os.O_NOFOLLOW, 0o600))
    if call.name == "linkat":
        os.link(paths[0], paths[1])
    else:
        os.unlink(paths[0])
    return 0


def _is_this_machine(host: bytes) -> bool:
    """Debian gives the machine's own name the address 127.0.1.1."""
    is_loopback = host[0] == 127 if len(host) == 4 else host == bytes(15) + b"\x01"
    return is_loopback or not any(host)


def _keep_on_loopback(end: socket.socket) -> None:
    """Even a server on 0.0.0.0 then hears only this machine, and the command cannot undo that."""
    option = socket.SOL_SOCKET, socket.SO_BINDTODEVICE
    if end.getsockopt(*option, 16) != b"lo\0":
        end.setsockopt(*option, b"lo")


def _tcp_listeners(port: int) -> list[int]:
    """The inodes of the sockets that listen on this port, at any address."""
    return [
        struct.unpack_from("I", record, 68)[0]
        for family in (socket.AF_INET, socket.AF_INET6)
        for record in _sockets(struct.pack("BBxxI48x", family, socket.IPPROTO_TCP, _LISTENING))
        if int.from_bytes(record[4:6], "big") == port
    ]


def _unix_listeners(file: int) -> list[int]:
    """Those that listen on the file with this inode. Its name may have changed since they began."""
    return [
        struct.unpack_from("I", record, 4)[0]
        for record in _sockets(struct.pack("B3xI4xI8x", socket.AF_UNIX, _LISTENING, _SHOW_FILE))
        if record[18:24] == struct.pack("=HI", _FILE, file & 0xFFFFFFFF)
    ]


def _sockets(request: bytes) -> Iterator[bytes]:
    with contextlib.closing(socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG)) as link:
        link.send(struct.pack("IHH8x", 16 + len(request), _BY_FAMILY, _DUMP) + request)
        while True:
            records = link.recv(1 << 16)
            while records:
                size, kind = struct.unpack_from("IH", records)
                if kind != _BY_FAMILY:  # the end, or an error
                    return
                yield records[16:size]
                records = records[(size + 3) & ~3 :]
