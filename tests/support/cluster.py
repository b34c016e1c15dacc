"""A real Temporal server, and real `gofer worker` processes."""

import contextlib
import os
import signal
import socket
import subprocess
import time

from tests.support.command import GOFER


@contextlib.contextmanager
def temporal_server(program):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [
        program,
        "server",
        "start-dev",
        "--headless",
        "--ip",
        "127.0.0.1",
        "--port",
        str(port),
    ]
    env = {
        "PATH": os.environ["PATH"],
        "HOME": "/nonexistent",
        "TEMPORAL_VERSION_CHECK_DISABLED": "1",
    }
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=env, **quiet) as server:
        try:
            probe = [program, "operator", "namespace", "describe", "-n", "default"]
            while subprocess.run(
                [*probe, "--address", f"127.0.0.1:{port}"], env=env, **quiet
            ).returncode:
                assert server.poll() is None, "the Temporal server did not start"
                time.sleep(0.3)
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


class Workers:
    def __init__(self, address, store, folder):
        self._command = [*GOFER, "worker", "--temporal", address, "--store", store, "--trust"]
        self._folder = folder
        self.processes = []

    def add(self, wait=True):
        log = self._folder / f"worker-{len(self.processes)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                self._command, cwd=self._folder, stdout=output, stderr=output
            )
        self.processes.append(process)
        while wait and "Working" not in log.read_text():
            assert process.poll() is None, log.read_text()
            time.sleep(0.05)
        return process

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.send_signal(signal.SIGKILL)
            process.wait()
