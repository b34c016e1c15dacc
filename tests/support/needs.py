"""What a test needs from outside: missing, it skips on a user's machine and fails in CI."""

import importlib.util
import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


def lacking(reason):
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason, allow_module_level=True)


def shared(name):
    path = ROOT.parent / "shared" / name
    return path if path.exists() else lacking(f"../shared/{name} is not here")


def program(name):
    return shutil.which(name) or lacking(f"{name} is not installed")


def module(name):
    if importlib.util.find_spec(name) is None:
        lacking(f"the Python package {name} is not installed")
