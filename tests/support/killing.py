"""Tells stories in real processes, and kills those at random moments."""

import asyncio
import multiprocessing
import random
import signal
from collections import Counter

from gofer import events as ev
from gofer.stores import open_store
from tests.support.story import Ledger, Story

# Children are forked from one warm process that has no threads, so a start takes milliseconds.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["tests.support.warm"])


def _tell(url, id, seed, folder, ready):
    async def main():
        store = open_store(url)
        await store.heads([])
        story = Story(seed, Ledger(folder / f"{id}.effects"), pause=0.002)
        ready.send(None)
        await story.tell(store, id, Ledger(folder / f"{id}.accepted").add)

    asyncio.run(main())


async def kill_until_told(url, seed, folder):
    """One story, by as many processes as it takes. Counts kills and unknown outcomes."""
    id, chance, counts = f"story{seed}", random.Random(seed), Counter(stories=1)
    store, patience, head = open_store(url), 0.03, 0
    while True:
        ours, theirs = processes.Pipe()
        with ours, theirs:
            child = processes.Process(target=_tell, args=(url, id, seed, folder, theirs))
            child.start()
            assert ours.poll(60), "the child did not start"
        child.join(chance.uniform(0, patience))
        child.kill()
        child.join()
        if child.exitcode == 0:
            break
        assert child.exitcode == -signal.SIGKILL, f"the child failed on seed {seed}"
        counts["kills"] += 1
        events = await store.read(id)
        stored = {(event.text,) for event in events if isinstance(event, ev.UserMessage)}
        assert set(Ledger(folder / f"{id}.accepted").lines()) <= stored, "a message was lost"
        # On a busy machine, children need longer to get anywhere.
        news = sum(not isinstance(event, ev.RunStarted) for event in events)
        patience, head = patience * (1.5 if news == head else 0.9), news
    counts["unknown"] = await Story(seed, Ledger(folder / f"{id}.effects")).check(store, id)
    return counts
