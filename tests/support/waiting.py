"""Waiting in a test that is not async."""

import time


def until(condition, explain=lambda: "It never happened.", seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.02)
