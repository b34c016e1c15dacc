import asyncio
import contextlib
import json

import aiohttp
import pytest

from gofer import Agent, Model, Reply, Runner, Usage, tool
from gofer._secrets.known import Known
from gofer.events import TextDelta
from gofer.testing import ScriptedModel, call
from tests.support import needs

needs.module("starlette")
needs.module("uvicorn")

TOKEN = "a-token-for-tests"


class Client:
    """Speaks to one server over a real socket."""

    def __init__(self, http, url, headers):
        self.http, self.url, self.headers = http, url, headers

    def with_headers(self, **headers):
        return Client(self.http, self.url, headers)

    def request(self, method, path, headers=None, **options):
        headers = {**self.headers, **(headers or {})}
        return self.http.request(method, self.url + path, headers=headers, **options)

    async def ask(self, method, path, body=None, **options):
        """The status and the JSON."""
        async with self.request(method, path, json=body, **options) as response:
            return response.status, await response.json(content_type=None)

    async def get(self, path, **options):
        status, data = await self.ask("GET", path, **options)
        assert status == 200, data
        return data

    async def post(self, path, headers=None, **body):
        status, data = await self.ask("POST", path, body, headers=headers)
        assert status in (200, 201), data
        return data

    async def begin(self, agent, text=None):
        """The path of a new session, at rest after `text`."""
        path = f"/api/sessions/{(await self.post('/api/sessions', agent=agent))['id']}"
        if text:
            await self.post(f"{path}/messages", text=text, wait=True)
        return path

    @contextlib.asynccontextmanager
    async def follow(self, path, **options):
        """Gives a function that reads events up to one of a type."""
        async with self.request("GET", f"{path}/events", **options) as response:
            assert response.content_type == "text/event-stream", await response.text()

            async def read_until(kind):
                events, id = [], None
                async for line in response.content:
                    if line.startswith(b"id: "):
                        id = int(line[4:])
                    elif line.startswith(b"data: "):
                        events.append(json.loads(line[6:]))
                        assert events[-1].get("seq") == id
                        id = None
                        if events[-1]["type"] == kind:
                            break
                return events

            yield read_until


@pytest.fixture
async def stack():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
async def connect(stack):
    http = await stack.enter_async_context(aiohttp.ClientSession(read_bufsize=1 << 24))
    return lambda url, token=TOKEN: Client(http, url, {"Authorization": f"Bearer {token}"})


@pytest.fixture
async def listen(stack, connect):
    """Serves an ASGI app that is or holds `inner`, with no lifespan."""
    from gofer.server._listen import bind, listening

    async def listen(app, inner=None, prefix=""):
        listener = stack.enter_context(bind("127.0.0.1", 0))
        app.state.end_streams = (inner or app).state.end_streams
        await stack.enter_async_context(listening(app, listener))
        return connect(f"http://127.0.0.1:{listener.getsockname()[1]}{prefix}")

    return listen


@pytest.fixture
async def serve(stack, listen):
    from gofer.server import create_app

    async def serve(*agents, store=None, max_runs=1000, cache_bytes=2**28, **options):
        runner = Runner(agents, store, max_runs=max_runs, grace=0, cache_bytes=cache_bytes)
        await stack.enter_async_context(runner)
        client = await listen(create_app(runner, **(options or {"token": TOKEN})))
        client.runner = runner
        return client

    return serve


@pytest.fixture
def echo():
    return Agent(
        ScriptedModel(lambda request: f"You said: {request.messages[-1].text}", repeat=True),
        name="echo",
        description="Says it back.",
    )


@pytest.fixture
def paid():
    return []


@pytest.fixture
def cashier(paid):
    @tool(approval=True)
    async def refund(order: int) -> str:
        """Pay an order back."""
        paid.append(order)
        return f"Paid {order}."

    def step(request):
        last = request.messages[-1]
        return call("refund", order=7) if last.role == "user" else f"Result: {last.text}"

    return Agent(ScriptedModel(step, repeat=True), name="cashier", tools=[refund])


class Typist(Model):
    """Streams the pieces that a test gives it. None ends the reply."""

    def __init__(self):
        self._pieces = asyncio.Queue()
        self.agent = Agent(self, name="typist", compactor=False)

    async def type(self, *pieces):
        for piece in pieces:
            self._pieces.put_nowait(piece)
        await self._pieces.join()

    async def stream(self, prompt):
        said = []
        while True:
            piece = await self._pieces.get()
            self._pieces.task_done()
            if piece is None:
                break
            if isinstance(piece, Exception):
                raise piece
            said.append(piece)
            yield TextDelta(piece)
        yield Reply.of("".join(said), usage=Usage(10, 5))


@pytest.fixture
def typist(monkeypatch):
    # A stream holds back what may begin a secret, and earlier tests leave random ones behind.
    monkeypatch.setattr("gofer._secrets._known", Known())
    return Typist()


FLAGS = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
    # The first three cost a window more than a test does. The others would use the network.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,SpareRendererForSitePerProcess,"
    "MediaRouter,DialMediaRouteProvider,OptimizationHints,Translate",
]


@pytest.fixture
async def browse(stack):
    """Opens a server's page. The test fails on a script error or a request to anywhere else."""
    from playwright.async_api import async_playwright

    playwright = await stack.enter_async_context(async_playwright())
    browser = await playwright.chromium.launch(
        executable_path=needs.program("chromium"), args=FLAGS
    )
    problems = []

    async def browse(api, path=None, token=TOKEN, **options):
        """`path` is a session's, with what may follow it in the page's address, or "#/..."."""
        page = await (await browser.new_context(**options)).new_page()
        page.set_default_timeout(30_000)
        page.on("pageerror", problems.append)
        page.on("console", lambda line: "Policy" in line.text and problems.append(line.text))
        own = (api.url, f"blob:{api.url}")
        page.on("request", lambda sent: sent.url.startswith(own) or problems.append(sent.url))
        await page.goto(f"{api.url}/#token={token}" if token else api.url)
        await page.get_by_role("heading", name="New chat").wait_for()
        if path:
            place = path if path.startswith("#") else f"#/s/{path.removeprefix('/api/sessions/')}"
            await page.goto(f"{api.url}/{place}")
        return page

    yield browse
    await browser.close()
    assert problems == []
