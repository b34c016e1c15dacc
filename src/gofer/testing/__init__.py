"""Test agents without a model, and stores of your own."""

from gofer.testing._replay import replay
from gofer.testing._scripted import ScriptedModel, call
from gofer.testing._store_suite import StoreSuite
from gofer.testing._time import skip_time

__all__ = ["ScriptedModel", "StoreSuite", "call", "replay", "skip_time"]
