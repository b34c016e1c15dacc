"""Published specifications and servers from npm, found through GOFER_TEST_NODE_MODULES."""

import os
from pathlib import Path

from tests.support.needs import lacking


def node_file(name):
    path = Path(os.environ.get("GOFER_TEST_NODE_MODULES", "node_modules"), name)
    return path if path.exists() else lacking(f"GOFER_TEST_NODE_MODULES has no {name}")
