"""Spoils valid JSON payloads, for fuzzing what reads them.

GOFER_FUZZ_ROUNDS sets how many faults are tried in each payload.
"""

import json
import os
import random

JUNK = [None, 0, -1, 1.5, "", "x", True, [], {}, [None], [[]], {"a": 1}, "\ud83d", 10**30]
DEEP = [json.loads("[" * 90 + "]" * 90), json.loads('{"text":' * 600 + "1" + "}" * 600)]
EXTREMES = [*DEEP, "a\0b", {"\0": "\0"}, " \n", "é" * 70_000]
EXTREMES += ["9" * 30, "9" * 5000, "²", "nan", 1e308, 2**63, -(2**63)]
MISSING = object()


def damaged(value, rng):
    """With a fault here and there, or perhaps none."""
    if rng.random() < 0.02:
        return rng.choice(JUNK)
    if isinstance(value, dict):
        return {key: damaged(item, rng) for key, item in value.items() if rng.random() > 0.02}
    return [damaged(item, rng) for item in value] if isinstance(value, list) else value


def faults(payload, rounds, where=lambda path: True):
    """A seeded choice of the ways to spoil one place in a payload."""
    paths = filter(where, _paths(payload))
    every = [Fault(path, junk) for path in paths for junk in [MISSING, *JUNK, *EXTREMES]]
    rounds = int(os.environ.get("GOFER_FUZZ_ROUNDS", rounds))
    return random.Random(0).sample(every, min(rounds, len(every)))


class Fault:
    """Called with a payload, it gives a copy that has `junk` at `path`."""

    def __init__(self, path, junk):
        self.path, self.junk = path, junk

    def __call__(self, payload):
        return _with(payload, self.path, self.junk)

    def __repr__(self):
        junk = "missing" if self.junk is MISSING else ascii(self.junk)[:30]
        return f"{'.'.join(map(str, self.path))} = {junk}"


def _paths(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (key,)
            yield from ((key, *path) for path in _paths(value[key]))


def _with(value, path, junk):
    key, *rest = path
    value = value.copy()
    value[key] = _with(value[key], rest, junk) if rest else junk
    if value[key] is MISSING:
        del value[key]
    return value


def assert_none(problems):
    """`problems` has what went wrong with each input, or a false value."""
    found = [f"{input}: {problem!a}" for input, problem in problems.items() if problem]
    assert problems and not found, "\n".join(found)


def tracebacks(caplog):
    """Those logged since the last call."""
    found = [f"{r.getMessage()}: {r.exc_info[1]!r}"[:300] for r in caplog.records if r.exc_info]
    caplog.clear()
    return found
