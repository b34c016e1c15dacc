import contextlib
import socket

import pytest

from gofer import Agent, Runner, configure
from gofer.channels import ChannelHost, configured_channels
from gofer.stores import MemoryStore
from gofer.testing import ScriptedModel
from tests.support import needs
from tests.support.discord_server import DiscordServer
from tests.support.slack_server import SlackServer
from tests.support.telegram_server import TelegramServer

SERVERS = {
    "telegram": (TelegramServer, "aiogram"),
    "discord": (DiscordServer, "discord"),
    "slack": (SlackServer, "slack_sdk"),
}


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    """No library may reach for its real host."""
    asked, resolve = [], socket.getaddrinfo

    def guarded(host, *args, **kwargs):
        if host not in ("127.0.0.1", "localhost"):
            asked.append(host)
            raise socket.gaierror(f"{host} is not a stand-in")
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert asked == []


@pytest.fixture(params=SERVERS)
def platform(request):
    server, library = SERVERS[request.param]
    needs.module(library)
    with server() as running:
        yield running


@pytest.fixture
def serve(platform):
    """Starts a host from the settings. Hosts of one test share a store."""
    shared = MemoryStore()

    @contextlib.asynccontextmanager
    async def serving(*steps, model=None, tools=(), store=shared, **settings):
        configure(channels={platform.name: {**platform.settings, **settings}})
        agent = Agent(model or ScriptedModel(*steps, repeat=True), name="bot", tools=tools)
        async with (
            Runner([agent], store, grace=0) as runner,
            ChannelHost(runner, configured_channels()) as host,
        ):
            yield host

    return serving
