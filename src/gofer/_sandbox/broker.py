"""Gives a command under Landlock its own loopback, shared memory and terminals.

Landlock could only open all of /dev/shm, /dev/pts or a TCP port, other programs' included. So a
seccomp filter sends those few system calls to the launcher, which makes them on the command's
behalf, for what belongs to the session alone. A call that is handed back meets Landlock as usual.

The launcher loads this file by its path. It imports nothing of gofer.
"""

import _socket as socket
import _thread
import contextlib
import ctypes
import errno
import fcntl
import os
import struct
from collections.abc import Iterator

_RECEIVE, _SEND, _ADD_FD, _IS_VALID = 0xC0502100, 0xC0182101, 0x40182103, 0x40082102
_PIDFD_GETFD, _HAND_BACK, _AND_ANSWER = 438, 1, 2
_MAPPED = bytes(10) + b"\xff\xff"  # before an IPv4 address in IPv6 form
_libc = ctypes.CDLL(None, use_errno=True)


class _Opened(int):
    """A descriptor to give to the caller, as the result of its call."""


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


class Broker:
    """`shared` holds what the session's commands have in common, out of their reach."""

    def __init__(
        self, listener: int, calls: dict[int, str], shared: str, writable: list[str]
    ) -> None:
        self._listener, self._calls, self._shared = listener, calls, shared
        self._writable = writable
        # A file marks each socket that the session listens on. A restart gives out its number anew.
        with open("/proc/sys/kernel/random/boot_id", "rb") as boot:
            self._mark = f"{shared}/socket-{boot.read(8).decode()}-"

    def serve(self) -> None:
        while True:
            notice = bytearray(80)
            try:
                fcntl.ioctl(self._listener, _RECEIVE, notice)
            except OSError:  # the caller has ended
                continue
            id, thread, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", notice)
            call = _Call(self._listener, id, thread, self._calls[number], arguments)
            if call.name == "connect":  # it may block
                _thread.start_new_thread(self._answer, (call,))
            else:
                self._answer(call)

    def _answer(self, call: "_Call") -> None:
        actions = {"connect": self._connect, "listen": self._listen, "ioctl": self._open_terminal}
        result, error = None, 0
        try:
            result = actions.get(call.name, self._use_shared_memory)(call)
        except Exception as problem:  # the caller would otherwise wait for ever
            error = getattr(problem, "errno", None) or errno.EINVAL
        with contextlib.suppress(OSError):
            if isinstance(result, _Opened):
                request = struct.pack("QIIII", call.id, _AND_ANSWER, result, 0, os.O_CLOEXEC)
                try:
                    fcntl.ioctl(self._listener, _ADD_FD, request)
                    return
                except OSError:
                    error = errno.EMFILE
                finally:
                    os.close(result)
            flags = _HAND_BACK if result is None and not error else 0
            fcntl.ioctl(self._listener, _SEND, struct.pack("QqiI", call.id, 0, -error, flags))

    def _listen(self, call: "_Call") -> int:
        with call.as_socket() as server:
            if server.family != socket.AF_UNIX:
                _keep_on_loopback(server)
            elif not (name := server.getsockname()) or isinstance(name, bytes):
                raise OSError(errno.EACCES, "")  # it has or may get an abstract name, open to all
            os.close(os.open(f"{self._mark}{os.fstat(server.fileno()).st_ino}", os.O_CREAT))
            server.listen(ctypes.c_int(call.arguments[1]).value)
        return 0

    def _connect(self, call: "_Call") -> int:
        """Never handed back, since another thread could change the address after this look."""
        address = call.read(call.arguments[1], min(call.arguments[2] & 0xFFFFFFFF, 128))
        with call.as_socket() as client, contextlib.ExitStack() as stack:
            family = struct.unpack_from("H", address)[0]
            if family == socket.AF_UNIX:
                path = address[2:].partition(b"\0")[0]
                target = os.open(os.path.join(b"/proc/%d/cwd" % call.thread, path), os.O_PATH)
                stack.callback(os.close, target)
                real = os.readlink(held := f"/proc/self/fd/{target}")
                is_inside = any(real.startswith(f"{folder}/") for folder in self._writable)
                if not (path and is_inside and self._owns(_unix_listeners(target))):
                    raise OSError(errno.EACCES, "")
                address = address[:2] + held.encode()
            else:
                host = address[4:8] if family == socket.AF_INET else address[8:24]
                if not _is_this_machine(host.removeprefix(_MAPPED)):
                    raise OSError(errno.ENETUNREACH, "")
                if not self._owns(_tcp_listeners(int.from_bytes(address[2:4], "big"))):
                    raise OSError(errno.ECONNREFUSED, "")
                _keep_on_loopback(client)
            return _checked(_libc.connect(client.fileno(), address, len(address)))

    def _owns(self, sockets: list[str]) -> bool:
        return bool(sockets) and all(os.path.exists(self._mark + inode) for inode in sockets)

    def _open_terminal(self, call: "_Call") -> int:
        """The other end of a pseudo-terminal that the command holds."""
        master = call.descriptor()
        try:
            flags = call.arguments[2] & (os.O_ACCMODE | os.O_NONBLOCK) | os.O_NOCTTY
            return _Opened(fcntl.ioctl(master, call.arguments[1] & 0xFFFFFFFF, flags))
        finally:
            os.close(master)

    def _use_shared_memory(self, call: "_Call") -> int | None:
        """`sem_open` and `shm_open` work on files in /dev/shm; these go to the session's folder."""
        places = {"link": (0, 1), "linkat": (1, 3), "open": (0,), "unlink": (0,)}
        paths = []
        for place in places.get(call.name, (1,)):
            try:
                path = os.fsdecode(call.read(call.arguments[place], 300).partition(b"\0")[0])
            except OSError:
                return None
            if os.path.dirname(path) != "/dev/shm":
                return None
            paths.append(f"{self._shared}/shm-{os.path.basename(path)}")
        if call.name.startswith("open"):
            flags = call.arguments[1 if call.name == "open" else 2]
            flags &= os.O_ACCMODE | os.O_CREAT | os.O_EXCL | os.O_TRUNC
            return _Opened(os.open(paths[0], flags | os.O_NOFOLLOW, 0o600))
        if call.name.startswith("link"):
            os.link(paths[0], paths[1])
        else:
            os.unlink(paths[0])
        return 0


class _Call:
    """A system call that waits for its answer."""

    def __init__(
        self, listener: int, id: int, thread: int, name: str, arguments: list[int]
    ) -> None:
        self._listener, self.id, self.thread = listener, id, thread
        self.name, self.arguments = name, arguments

    def read(self, address: int, size: int) -> bytes:
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            self._check_alive()
            return os.pread(memory, size, address)
        finally:
            os.close(memory)

    def descriptor(self) -> int:
        """A copy of the descriptor that is the call's first argument."""
        with open(f"/proc/{self.thread}/status", "rb") as status:
            process = os.pidfd_open(int(status.read().partition(b"\nTgid:")[2].split()[0]))
        try:
            self._check_alive()
            return _checked(_libc.syscall(_PIDFD_GETFD, process, self.arguments[0] & 0xFFFFFFFF, 0))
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

    def _check_alive(self) -> None:
        """Otherwise its thread's number may by now be another program's."""
        fcntl.ioctl(self._listener, _IS_VALID, struct.pack("Q", self.id))


def _is_this_machine(host: bytes) -> bool:
    """Debian gives the machine's own name the address 127.0.1.1."""
    is_loopback = host[0] == 127 if len(host) == 4 else host == bytes(15) + b"\x01"
    return is_loopback or not any(host)


def _keep_on_loopback(end: socket.socket) -> None:
    """Even a server on 0.0.0.0 then hears only this machine, and the command cannot undo that."""
    option = socket.SOL_SOCKET, socket.SO_BINDTODEVICE
    if end.getsockopt(*option, 16) != b"lo\0":
        end.setsockopt(*option, b"lo")


def _table(name: str) -> list[list[str]]:
    with contextlib.suppress(FileNotFoundError), open(f"/proc/net/{name}", "rb") as file:
        cuts = 7 if name == "unix" else -1  # its last column is a path, which may hold spaces
        return [os.fsdecode(line).rstrip("\n").split(None, cuts) for line in file][1:]
    return []


def _tcp_listeners(port: int) -> list[str]:
    rows = [*_table("tcp"), *_table("tcp6")]
    return [row[9] for row in rows if row[3] == "0A" and row[1].endswith(f":{port:04X}")]


def _unix_listeners(target: int) -> list[str]:
    """The table has each path as it was given, perhaps relative, so only the names are compared."""
    name = os.path.basename(real := os.readlink(f"/proc/self/fd/{target}"))
    rows = [row for row in _table("unix") if len(row) == 8 and row[3] == "00010000"]
    return [
        row[6]
        for row in rows
        if os.path.basename(row[7]) == name
        and (not os.path.isabs(row[7]) or os.path.realpath(row[7]) == real)
    ]
