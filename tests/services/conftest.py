from contextlib import AsyncExitStack

import pytest

from gofer.services import _service
from tests.support.services import NAMES, TOKEN, StandIn


@pytest.fixture
async def apis(monkeypatch):
    monkeypatch.setattr(_service, "FIRST_DELAY", 0.001)
    monkeypatch.delenv("SENTRY_ORG", raising=False)
    async with AsyncExitStack() as stack:
        found = {name: await stack.enter_async_context(StandIn(name)) for name in NAMES}
        for name, api in found.items():
            monkeypatch.setenv(f"{name.upper()}_BASE_URL", api.url)
            monkeypatch.setenv(
                "LINEAR_API_KEY" if name == "linear" else f"{name.upper()}_TOKEN", TOKEN
            )
        yield found
