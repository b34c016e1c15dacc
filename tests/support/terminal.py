"""The command on a real pseudo-terminal, read through a terminal emulator."""

import os

import pytest

from tests.support import needs
from tests.support.command import GOFER
from tests.support.waiting import until


class Terminal:
    def __init__(self, *args, **env):
        import pexpect
        import pyte

        env = {**os.environ, "TERM": "xterm", **env}
        self.child = pexpect.spawn(GOFER[0], [*GOFER[1:], *args], env=env, dimensions=(120, 100))
        self._screen = pyte.Screen(100, 120)
        self._screen.write_process_input = self.child.send
        self._stream = pyte.ByteStream(self._screen)
        self._quiet = pexpect.TIMEOUT, pexpect.EOF

    @property
    def text(self):
        try:
            while True:
                self._stream.feed(self.child.read_nonblocking(1 << 16, 0.02))
        except self._quiet:
            return "\n".join(line.rstrip() for line in self._screen.display).strip()

    def see(self, text):
        until(lambda: text in self.text, lambda: f"{text!r} is not in:\n{self.text}")

    def type(self, keys, after="\n>"):
        until(lambda: self.text.endswith(after), lambda: f"No {after!r} ends:\n{self.text}")
        before = self.text
        self.child.send(keys)
        until(lambda: self.text != before)

    def status(self):
        until(lambda: self.text and not self.child.isalive())
        return self.child.exitstatus


@pytest.fixture
def terminal():
    for package in ("pexpect", "pyte", "rich", "prompt_toolkit"):
        needs.module(package)
    opened = []
    yield lambda *args, **env: opened.append(Terminal(*args, **env)) or opened[-1]
    for each in opened:
        each.child.close(force=True)
