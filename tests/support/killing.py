"""Tells stories in real processes, and kills those at random moments."""

import asyncio
import contextlib
import multiprocessing
import random
import signal
import time
from collections import Counter

from gofer import events as ev
from gofer.stores import open_store
from tests.support.story import Ledger, Story

# Children are forked from one warm process that has no threads, so a start takes milliseconds.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["tests.support.warm"])


def _tell(url, id, seed, folder, pipe):
    async def pause():
        pipe.send_bytes(b".")
        await asyncio.sleep(random.uniform(0, 0.002))

    story = Story(seed, Ledger(folder / f"{id}.effects"))
    story.pause = pause
    asyncio.run(story.tell(url, id, Ledger(folder / f"{id}.accepted").add))


async def kill_until_told(url, seed, folder):
    """One story, by as many processes as it takes. Counts kills and unknown outcomes."""
    id, chance, counts = f"story{seed}", random.Random(seed), Counter(stories=1)
    store = open_store(url)
    while True:
        ours, theirs = processes.Pipe(duplex=False)
        child = processes.Process(target=_tell, args=(url, id, seed, folder, theirs))
        with theirs:
            child.start()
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
    counts["unknown"] = await Story(seed, Ledger(folder / f"{id}.effects")).check(store, id)
    return counts
