"""llama.cpp's server in a child process, where a crash, a log line or a Ctrl-C harms nobody."""

import atexit
import contextlib
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

from gofer._config.settings import variable
from gofer._secrets import looks_secret
from gofer.errors import GoferError, UsageError

_CONTEXT = 8192
_MAX_THREADS = 8  # decoding is bound by memory, so more add little
_PASSED = ("PATH", "HOME", "PYTHON", "SYSTEMROOT", "TMP", "TEMP", "LD_", "DYLD_", "CUDA_", "GGML_")


class Engine:
    """Blocks until the model is loaded. Its port on 127.0.0.1 answers only to `key`."""

    url: str
    window: int
    knows_tools: bool  # the model's chat template shows it the request's tools

    def __init__(self, file: Path, embedding: bool) -> None:
        self.key = secrets.token_urlsafe(24)
        spec = {
            "file": str(file),
            "key": self.key,
            "embedding": embedding,
            "context": _number("GOFER_LOCAL_CONTEXT") or _CONTEXT,
            "threads": _number("GOFER_LOCAL_THREADS") or _free_cores(),
        }
        with tempfile.TemporaryFile() as log:
            self._process = process = subprocess.Popen(
                [sys.executable, "-P", str(Path(__file__).with_name("_serve.py"))],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={name: value for name, value in os.environ.items() if _is_passed(name)},
                text=True,
                start_new_session=True,
            )
            atexit.register(self.stop)
            assert process.stdin and process.stdout
            with contextlib.suppress(OSError):
                print(json.dumps(spec), file=process.stdin, flush=True)
            if not (report := process.stdout.readline()):
                self.stop()
                log.seek(0)
                raise GoferError(
                    f"llama.cpp cannot load {file}: {_cause(log.read())}. "
                    "The file may be damaged, or too large for this machine's memory."
                )
        self.url, self.window, self.knows_tools = json.loads(report)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        atexit.unregister(self.stop)
        self._process.kill()
        self._process.wait()
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            with contextlib.suppress(OSError):
                pipe.close()


def _cause(log: bytes) -> str:
    """llama.cpp's first error, else the last line of a traceback."""
    text = log.decode(errors="replace").strip()
    found = re.search(r"^[\d.]+ E (.+)", text, re.MULTILINE)
    return (found[1] if found else text.rpartition("\n")[2] or "it was killed").rstrip(".")


def _number(name: str) -> int | None:
    if not (value := (variable(name) or "").strip()):
        return None
    if not (value.isdecimal() and 0 < int(value) < 1 << 24):
        raise UsageError(f'{name} must be a whole number above 0, not "{value}".')
    return int(value)


def _is_passed(name: str) -> bool:
    return name.upper().startswith(_PASSED) and not looks_secret(name)


def _free_cores() -> int:
    """The threads spin while they wait for each other, so one too many is worse than too few."""
    cores: float = os.cpu_count() or 1
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
        with contextlib.suppress(OSError, ValueError):  # a container's quota
            quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
            cores = min(cores, int(quota) / int(period))
    if sys.platform != "win32":
        cores = min(cores, (os.cpu_count() or 1) - os.getloadavg()[0])
    return max(1, min(round(cores), _MAX_THREADS))
