import sys

import pytest

from tests.mcp.helpers import FLAKY
from tests.mcp.hosted import Hosted


@pytest.fixture
async def start():
    from gofer.mcp import Server

    servers = []

    def start(name="flaky", **options):
        servers.append(Server(name, **(options or {"command": sys.executable, "args": [FLAKY]})))
        return servers[-1]

    yield start
    for server in servers:
        await server.close()


@pytest.fixture
def browser(monkeypatch):
    """A person who agrees to everything: `$BROWSER` follows each redirect."""
    monkeypatch.setenv("BROWSER", f"{sys.executable} {FLAKY.replace('flaky_server', 'browser')} %s")
    monkeypatch.setattr("webbrowser._tryorder", None)  # it reads the variable only once


@pytest.fixture
async def hosted():
    async with Hosted() as server:
        yield server
