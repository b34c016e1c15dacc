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
    with subprocess.Popen([sys.executable, EXAMPLE], env=env, stderr=subprocess.PIPE) as app:
        try:
            assert await asyncio.to_thread(any, (b"running on" in line for line in app.stderr))
            async with aiohttp.ClientSession(f"http://127.0.0.1:{port}") as client:

                async def ask(user, path, **body):
                    method, headers = "POST" if body else "GET", {"X-User": user}
                    address = f"/support/api{path}"
                    reply = await client.request(
                        method, address, json=body or None, headers=headers
                    )
                    return await reply.json()

                yield ask
        finally:
            app.kill()


async def test_a_refund_approved_twice_after_a_redeploy_is_paid_once(vendors, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", url := servers.postgres_url())
    vendors.script(call("refund", order="7", cents=500), "It is paid.")
    async with deployment() as ask:
        id = (await ask("cleo", "/sessions", agent="support"))["id"]
        path = f"/sessions/{id}"
        sent = await ask("cleo", f"{path}/messages", text="Refund order 7", wait=True)
        yes = {"id": sent["session"]["pending"][0]["id"], "action": "approve", "wait": True}
        assert (await ask("mallory", path))["error"]["type"] == "not_found"
        assert (await ask("cleo", f"{path}/answers", **yes))["error"]["type"] == "forbidden"

    async with deployment() as ask:
        assert [waiting["id"] for waiting in await ask("ann", "/pending")] == [id]
        clicks = await asyncio.gather(*(ask("ann", f"{path}/answers", **yes) for _ in range(2)))
        audit = await ask("ann", f"{path}/log")
    assert sorted((click["accepted"], click["session"]["text"]) for click in clicks) == [
        (False, "It is paid."),
        (True, "It is paid."),
    ]
    assert [event["by"] for event in audit if event["type"] == "call_answered"] == ["ann"]

    assert gofer("sessions", "export", id, "--store", url, "-o", "1.jsonl").returncode == 0
    example = runpy.run_path(EXAMPLE)
    await replay(example["agent"], "1.jsonl")
    with example["psycopg"].connect(url) as db:
        assert db.execute("TABLE refunds").fetchall() == [("cleo", "7", 500)]
    assert len(vendors.requests) == 2
