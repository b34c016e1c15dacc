"""Imported by the process that children are forked from, so that they start with all they need."""

import asyncio
import contextlib
import importlib

from gofer import Agent
from gofer.testing import ScriptedModel

asyncio.run(Agent(ScriptedModel("OK"), tools=[Agent(name="helper")]).run("Hi"))
for name in ("_sqlite", "_postgres", "_redis"):
    with contextlib.suppress(ValueError):  # its extra is not installed
        importlib.import_module(f"gofer.stores.{name}")
for name in ("killing", "servers", "workers"):
    importlib.import_module(f"tests.support.{name}")
