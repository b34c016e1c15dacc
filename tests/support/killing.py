"""Tells stories in real processes, and kills those at random moments."""

import asyncio
import contextlib
import multiprocessing
import os
import random
import signal
import time
from collections import Counter
from functools import cache
from multiprocessing import forkserver
from unittest import mock

from gofer import events as ev
from gofer.stores import open_store
from tests.support import needs
from tests.support.story import Ledger
from tests.support.workflow_story import story_for

# Children are forked from one warm process that has no threads, so a start takes milliseconds.
processes = multiprocessing.get_context("forkserver")


@cache
def _warm_up():
    processes.set_forkserver_preload(["tests.support.warm"])
    # The server may not be given sys.path, and passes over a module that it cannot find.
    path = os.pathsep.join(filter(None, [str(needs.ROOT), os.environ.get("PYTHONPATH")]))
    with mock.patch.dict(os.environ, PYTHONPATH=path):
        forkserver.ensure_running()


def start(function, *args):
    _warm_up()
    child = processes.Process(target=function, args=args, daemon=True)
    child.start()
    return child


def _tell(url, id, seed, tasks, folder, pipe):
    async def pause():
        pipe.send_bytes(b".")
        await asyncio.sleep(random.uniform(0, 0.002))

    story = story_for(seed, Ledger(folder / f"{id}.effects"), tasks)
    story.pause = pause
    asyncio.run(story.tell(url, id, Ledger(folder / f"{id}.accepted").add))


async def kill_until_told(url, seed, folder, tasks=3):
    """One story, by as many processes as it takes. Counts kills and unknown outcomes."""
    id, chance, counts = f"story{seed}", random.Random(seed), Counter(stories=1)
    store = open_store(url)
    while True:
        ours, theirs = processes.Pipe(duplex=False)
        with theirs:
            child = start(_tell, url, id, seed, tasks, folder, theirs)
        # Counting its model and tool calls finds the child at work however busy the machine is.
        with contextlib.suppress(EOFError):
            for _ in range(chance.randint(1, 4)):
                ours.recv_bytes()
        time.sleep(chance.uniform(0, 0.005))
        child.kill()
        child.join()
        ours.close()
        if child.exitcode == 0:
            break
        assert child.exitcode == -signal.SIGKILL, f"the child failed on seed {seed}"
        counts["kills"] += 1
        events = await store.read(id)
        stored = {(event.text,) for event in events if isinstance(event, ev.UserMessage)}
        assert set(Ledger(folder / f"{id}.accepted").lines()) <= stored, "a message was lost"
    story = story_for(seed, Ledger(folder / f"{id}.effects"), tasks)
    counts["unknown"] = await story.check(store, id)
    return counts
