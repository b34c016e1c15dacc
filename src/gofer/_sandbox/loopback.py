"""One network namespace for a session's commands under bubblewrap, for as long as one runs."""

import contextlib
import os
import shutil
import subprocess
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass
class _Namespace:
    descriptors: list[int]  # they keep it alive; none if it cannot be had
    enter: list[str]  # the words that take a program into it
    users: int = 0


_open: dict[Path, _Namespace] = {}
_lock = threading.Lock()


@contextlib.contextmanager
def joined(folder: Path, bwrap: list[str], create: bool) -> Iterator[list[str]]:
    """The words to put before bubblewrap; none if the command is to have a loopback of its own."""
    with _lock:
        if create and folder not in _open:
            _open[folder] = _create(bwrap)
        if namespace := _open.get(folder):
            namespace.users += 1
    try:
        yield namespace.enter if namespace else []
    finally:
        with _lock:
            if namespace:
                namespace.users -= 1
                for descriptor in () if namespace.users else _open.pop(folder).descriptors:
                    os.close(descriptor)


def _create(bwrap: list[str]) -> _Namespace:
    if not (nsenter := shutil.which("nsenter", path=os.defpath)):
        return _Namespace([], [])
    # bubblewrap makes the namespaces and brings the loopback up; the shell waits for our hold.
    maker = [bwrap[0], "--unshare-user", "--unshare-net", "--dev-bind", "/", "/"]
    maker += ["/bin/sh", "-c", "echo $$; read _"]
    pipe = subprocess.PIPE
    with subprocess.Popen(maker, env={}, stdin=pipe, stdout=pipe, stderr=pipe) as process:
        assert process.stdout
        if not (pid := process.stdout.readline().strip()).isdigit():
            return _Namespace([], [])
        held = [os.open(f"/proc/{int(pid)}/ns/{kind}", os.O_RDONLY) for kind in ("user", "net")]
    user, net = (f"/proc/{os.getpid()}/fd/{descriptor}" for descriptor in held)
    enter = [nsenter, f"--user={user}", f"--net={net}", "--preserve-credentials"]
    trial = [*enter, *bwrap, "--share-net", "--ro-bind", "/", "/", "/bin/sh", "-c", ":"]
    works = subprocess.run(trial, env={}, capture_output=True, input=b"").returncode == 0
    return _Namespace(held, enter if works else [])
