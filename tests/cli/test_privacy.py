"""The command talks to the model's server and to nobody else."""

import subprocess
import sys
from pathlib import Path

from gofer.testing import call

WATCHED = """
import runpy, sys

def watch(event, args):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo"):
        address = args[:2] if event == "socket.getaddrinfo" else args[1]
        with open("addresses", "a") as file:
            print(*address[:2], sep=":", file=file)

sys.addaudithook(watch)
runpy.run_module("gofer", run_name="__main__")
"""


def test_a_priced_run_with_a_tool_reaches_only_its_provider(vendors):
    Path("notes.txt").write_text("heron")
    vendors.script(call("read", path="notes.txt"), "Heron.")
    command = [sys.executable, "-c", WATCHED, "run", "Read it", "--model", "claude-sonnet-4-5"]
    done = subprocess.run(
        [*command, "--max-cost", "1"], input="", capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stdout) == (0, "Heron.\n")
    assert set(Path("addresses").read_text().split()) == {vendors.url.removeprefix("http://")}
