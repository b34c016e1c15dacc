"""Test agents without a model."""

from gofer.testing._scripted import ScriptedModel, call

__all__ = ["ScriptedModel", "call"]
