import asyncio
import gc
import sys
import tracemalloc
import weakref

from gofer import Agent, Context, Runner, tool
from gofer.server import _relay, create_app
from gofer.testing import ScriptedModel, call


def shown(events):
    """The text that a client has on its screen."""
    text = ""
    for event in events:
        if event["type"] == "reply_discarded":
            text = ""
        elif event["type"] == "text_delta":
            text += event["text"]
    return text


async def test_a_reader_gets_the_log_then_deltas_and_resumes_where_it_left(serve, typist):
    api = await serve(typist.agent)
    path = await api.begin("typist")
    async with api.follow(path) as read_until:
        await read_until("session_started")
        await api.post(f"{path}/messages", text="Go")
        await typist.type("One\n\n", "two", None)
        events = await read_until("run_ended")
    assert [event.get("text", event["type"]) for event in events] == [
        *("user_message", "run_started", "One\n\n", "two", "model_replied", "One\n\ntwo")
    ]
    async with api.follow(path, headers={"Last-Event-ID": "3"}, params={"after": 1}) as read_until:
        assert [event["seq"] for event in await read_until("run_ended")] == [4, 5]


async def test_a_late_reader_gets_the_text_so_far(serve, typist):
    api = await serve(typist.agent)
    path = await api.begin("typist")
    await api.post(f"{path}/messages", text="Go")
    await typist.type("Once ", "upon ")
    async with api.follow(path) as read_until:
        early = await read_until("text_delta")
        assert shown(early) == "Once upon "
        await typist.type("a time", None)
        assert shown(early + await read_until("run_ended")) == "Once upon a time"


async def test_a_reader_that_falls_behind_loses_no_text(serve, typist):
    api = await serve(typist.agent)
    path = await api.begin("typist")
    pieces = [f"{number} " for number in range(3 * _relay.RING)]
    async with api.follow(path) as read_until:
        await api.post(f"{path}/messages", text="Go")
        await typist.type("First ")
        events = await read_until("text_delta")
        await typist.type(*pieces)
        events += await read_until("text_delta")
        assert shown(events) == "First " + "".join(pieces)
        await typist.type(None)
        events += await read_until("run_ended")
    assert [event["seq"] for event in events if "seq" in event] == [1, 2, 3, 4, 5]


async def test_a_stalled_reader_stalls_no_run_and_holds_little_memory(serve):
    @tool(effect="read")
    async def chatter(context: Context) -> str:
        """Print 80 MB."""
        for number in range(20_000):
            context.progress(f"{number:4000}")
            if number % 50 == 0:
                await asyncio.sleep(0)
        return "Done"

    api = await serve(Agent(ScriptedModel(call("chatter"), "Fine"), name="a", tools=[chatter]))
    path = await api.begin("a")
    reader, writer = await asyncio.open_connection("127.0.0.1", int(api.url.rpartition(":")[2]))
    token = api.headers["Authorization"]
    head = f"GET {path}/events HTTP/1.1\r\nHost: localhost\r\nAuthorization: {token}\r\n\r\n"
    writer.write(head.encode())
    await reader.readuntil(b"session_started")
    tracemalloc.start()
    try:
        receipt = await api.post(f"{path}/messages", text="Go", wait=True)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert receipt["session"]["text"] == "Fine"
    assert peak < 20_000_000
    seen = b""
    while b'"type":"run_ended"' not in seen:
        seen = seen[-100:] + await reader.readexactly(1) + await reader.read(1 << 16)
    writer.close()


async def test_a_run_in_another_process_is_followed_through_the_log(stack, listen, echo, tmp_path):
    url = f"sqlite:///{tmp_path}/sessions.db"
    work = (
        "import sys, gofer; from gofer.testing import ScriptedModel\n"
        "agent = gofer.Agent(ScriptedModel('From afar'), name='echo')\n"
        "gofer.run_sync(gofer.Session(agent, *sys.argv[1:]).resume())"
    )

    class Elsewhere(Runner):
        async def start(self, session):
            child = await asyncio.create_subprocess_exec(
                sys.executable, "-c", work, session.id, url
            )
            stack.push_async_callback(child.wait)

    api = await listen(create_app(Elsewhere([echo], url), token="a-token-for-tests"))
    path = await api.begin("echo")
    async with api.follow(path) as read_until:
        receipt = await api.post(f"{path}/messages", text="Hi", wait=True)
        assert receipt["session"]["text"] == "From afar"
        assert (await read_until("run_ended"))[-1]["text"] == "From afar"
    body = {"model": "echo", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
    async with api.request("POST", "/v1/chat/completions", json=body) as response:
        assert (await response.text()).count("From afar") == 1


async def test_a_quiet_stream_is_kept_alive_until_its_session_is_gone(serve, echo, monkeypatch):
    monkeypatch.setattr(_relay, "QUIET_SECONDS", 0.01)
    api = await serve(echo)
    path = await api.begin("echo")
    async with api.request("GET", f"{path}/events") as response:
        await response.content.readuntil(b": still here")
        await api.runner.store.delete(path.rpartition("/")[2])
        await response.read()


async def test_a_session_leaves_memory_when_its_readers_have_left(serve, echo):
    api = await serve(echo, cache_bytes=0)
    path = await api.begin("echo", "Hi")
    async with api.follow(path) as read_until:
        await read_until("run_ended")
        held = weakref.ref(await api.runner.session(path.rpartition("/")[2]))
    async with asyncio.timeout(30):
        while held():
            await asyncio.sleep(0.05)
            gc.collect()
