import asyncio
import contextlib
import os
import runpy
import subprocess
import sys

import aiohttp

from gofer.testing import call, replay
from tests.support import needs, servers
from tests.support.command import gofer

EXAMPLE = needs.ROOT / "examples" / "backend.py"


@contextlib.asynccontextmanager
async def deployment():
    port = servers.free_port()
    env = {**os.environ, "PORT": str(port), "PYTHONUNBUFFERED": "1"}
    with subprocess.Popen([sys.executable, EXAMPLE], env=env, stdout=subprocess.PIPE) as app:
        try:
            assert b"Running on" in await asyncio.to_thread(app.stdout.readline)
            async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as client:

                async def ask(method, path, user, text=None):
                    reply = await client.request(method, path, data=text, headers={"X-User": user})
                    return await reply.json()

                yield ask
        finally:
            app.kill()


async def test_a_refund_approved_twice_after_a_redeploy_is_paid_once(vendors, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", url := servers.postgres_url())
    vendors.script(call("refund", order="7", cents=500), "It is paid.")
    async with deployment() as ask:
        (pending,) = (await ask("POST", "/chats/1", "cleo", "Refund order 7"))["pending"]
        assert "no session" in (await ask("POST", "/chats/1", "mallory", "Hi"))["error"]

    async with deployment() as ask:
        path = f"/staff/chats/1/approve/{pending['id']}"
        clicks = await asyncio.gather(ask("POST", path, "ann"), ask("POST", path, "ann"))
        audit = await ask("GET", "/staff/chats/1/audit", "ann")
    assert sorted((c["first"], c["text"]) for c in clicks) == [
        (False, "It is paid."),
        (True, "It is paid."),
    ]
    assert [event["by"] for event in audit if event["type"] == "call_answered"] == ["ann"]

    assert gofer("sessions", "export", "1", "--store", url, "-o", "1.jsonl").returncode == 0
    example = runpy.run_path(EXAMPLE)
    await replay(example["agent"], "1.jsonl")
    with example["psycopg"].connect(url) as db:
        assert db.execute("TABLE refunds").fetchall() == [("cleo", "7", 500)]
    assert len(vendors.requests) == 2
