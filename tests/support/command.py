"""Runs the real `gofer` command."""

import os
import subprocess
import sys

GOFER = [sys.executable, "-m", "gofer"]


def gofer(*args, input="", env=None, cwd=None, timeout=120):
    return subprocess.run(
        [*GOFER, *map(str, args)],
        input=input,
        env={**os.environ, **(env or {})},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
