"""Real PostgreSQL and Redis servers on loopback, started once a process and stopped at its end."""

import atexit
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path

from tests.support import needs

_names = itertools.count()


def postgres_url():
    """The URL of a new, empty database."""
    needs.module("psycopg")
    import psycopg

    server, name = _shared(Postgres), f"test_{os.getpid()}_{next(_names)}"
    with psycopg.connect(server.url, autocommit=True) as db:
        db.execute(f"CREATE DATABASE {name}")
    return f"{server.url.rpartition('/')[0]}/{name}"


def redis_url():
    """The URL of a new, empty database."""
    needs.module("redis")
    return f"{_shared(Redis).url.rpartition('/')[0]}/{next(_names)}"


@cache
def _shared(kind):
    return kind()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class _Server:
    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="gofer-server-"))
        self.port = free_port()
        self._process = None
        self._owner = os.getpid()
        self._as = {"cwd": self.folder}
        atexit.register(self.remove)

    def start(self):
        log = self.folder / "log"
        # The server must not outlive a test process that is killed.
        tied = ["setpriv", "--pdeathsig", self.stop_signal.name] if shutil.which("setpriv") else []
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                [*tied, *map(str, self.command)], stdout=output, stderr=output, **self._as
            )
        deadline = time.monotonic() + 90
        while self.ready not in log.read_text():
            assert self._process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.02)

    def stop(self):
        if self._process:
            self._process.send_signal(self.stop_signal)
            self._process.wait(60)
            self._process = None

    def remove(self):
        if os.getpid() == self._owner:
            self.stop()
            shutil.rmtree(self.folder, ignore_errors=True)


class Postgres(_Server):
    ready = "ready to accept connections"
    stop_signal = signal.SIGQUIT

    def __init__(self):
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        programs = (debian[-1] if debian else Path(needs.program("initdb")).resolve()).parent
        super().__init__()
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            self._as |= {"user": 65534, "group": 65534, "extra_groups": []}
            os.chown(self.folder, 65534, 65534)
        data = self.folder / "data"
        options = ["-U", "gofer", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
        subprocess.run(
            [programs / "initdb", "-D", data, *options], check=True, capture_output=True, **self._as
        )
        self.command = [programs / "postgres", "-D", data, "-h", "127.0.0.1", "-p", self.port]
        self.command += ["-k", "", "-F", "-c", "max_connections=300", "-c", "shared_buffers=32MB"]
        self.url = f"postgresql://gofer@127.0.0.1:{self.port}/postgres"
        self.start()


class Redis(_Server):
    ready = "Ready to accept connections"
    stop_signal = signal.SIGTERM

    def __init__(self, *options):
        program = shutil.which("valkey-server") or needs.program("redis-server")
        super().__init__()
        self.command = [program, "--bind", "127.0.0.1", "--port", self.port, "--dir", self.folder]
        self.command += ["--save", "", "--databases", "2000", *options]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.start()
