"""Kills examples/order.py, a real server, at each of its stages."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

from gofer import Session, run_sync
from tests.support import needs
from tests.support.needs import ROOT

SERVER = """
import asyncio, pathlib, sys, uvicorn, gofer
from gofer.testing import ScriptedModel, skip_time

async def review(request):
    with open("reviews", "a") as file:
        print(request.system, file=file)
    while "customs" in request.system and pathlib.Path("slow").exists():
        await asyncio.sleep(0.05)
    return "Fine."

gofer.providers.register("example", lambda name: ScriptedModel(review, repeat=True))
gofer.configure(default_model="example:any")
from examples.order import app

with skip_time(float(sys.argv[2]) * 86400):
    uvicorn.run(app, fd=int(sys.argv[1]), log_level="error")
"""
TOKEN = "token-for-the-order-example"


def test_the_order_survives_a_kill_at_every_stage():
    needs.module("uvicorn")
    listener = socket.create_server(("127.0.0.1", 0))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    servers = []

    def restart(days=0):
        for server in servers:
            server.kill()
            server.wait()
        env = {**os.environ, "PYTHONPATH": str(ROOT), "GOFER_TOKEN": TOKEN}
        command = [sys.executable, "-c", SERVER, str(listener.fileno()), str(days)]
        with open("printed", "a") as out:
            servers.append(
                subprocess.Popen(command, env=env, stdout=out, pass_fds=[listener.fileno()])
            )

    def api(path, body=None):
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/api/sessions{path}"
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        return json.load(opener.open(urllib.request.Request(address, data, headers), timeout=60))

    def until(wanted):
        for _ in range(1200):
            if found := wanted(run_sync(Session(None, id, store).events())):
                return found
            time.sleep(0.05)
        raise AssertionError(Path("printed").read_text())

    def waits_for(name):
        def check(events):
            started = [e.name for e in events if e.type == "tool_started"]
            return started[-1:] == [name] and events[-1].type == "run_ended"

        until(check)

    store = f"sqlite:///{Path('orders.db').resolve()}"
    Path("slow").touch()
    try:
        restart()
        id = api("", {"agent": "fulfil"})["id"]
        api(f"/{id}/messages", {"text": "A-7"})
        until(lambda events: sum(e.type == "tool_ended" for e in events) == 2)
        restart()  # in the middle of the fan-out
        Path("slow").unlink()
        until(lambda events: events[-1].type == "run_ended")
        restart()  # at the approval
        (question,) = run_sync(Session(None, id, store).pending())
        api(f"/{id}/answers", {"id": question.id, "action": "approve"})
        waits_for("sleep")
        restart(days=3)  # at the timer
        waits_for("wait")
        restart(days=3)  # before the webhook
        api(f"/{id}/signals", {"name": "delivered", "value": {"signed_by": "Ann"}})
        text = until(lambda events: getattr(events[-1], "status", "") == "done" and events[-1].text)
    finally:
        servers[-1].kill()
        servers[-1].wait()
        listener.close()
    assert text == "A-7 was signed for by Ann."
    assert Path("printed").read_text().splitlines() == ["Charged A-7", "Shipped A-7"]
    assert [Path("reviews").read_text().count(topic) for topic in ("fraud", "stock")] == [1, 1]
    assert len((ROOT / "examples/order.py").read_text().splitlines()) < 50
