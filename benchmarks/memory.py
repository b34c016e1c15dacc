"""Recall among 10,000 memories on SQLite, by words and hybrid, beside a plain scan of them.

By default the vectors are made up and cost nothing, so the figures are gofer's own. With
`--model local:Xenova/all-MiniLM-L6-v2` they include a real model, and filling takes minutes.
"""

import argparse
import asyncio
import heapq
import random
import statistics
import tempfile
import time
from array import array
from itertools import accumulate
from operator import mul

import gofer
from gofer.memory import Memory
from gofer.stores import open_store


class MadeUp(gofer.Model):
    def __init__(self, size):
        self.name, self.size, self.made = f"made-up-{size}", size, {}

    async def embed(self, texts):
        for text in set(texts) - self.made.keys():
            self.made[text] = array("b", random.Random(text).randbytes(self.size))
        return [self.made[text] for text in texts]


def sentences(count, length, seed):
    """Words are as unevenly frequent as in prose, so some are in most of the memories."""
    words = [f"w{rank}x" for rank in range(5000)]
    weights = list(accumulate(1 / (rank + 1) for rank in range(5000)))
    choose = random.Random(seed).choices
    return [" ".join(choose(words, cum_weights=weights, k=length)) for _ in range(count)]


async def timed(work):
    start = time.perf_counter()
    await work
    return (time.perf_counter() - start) * 1000


async def measure(store, label, model, count):
    texts, queries = sentences(count, 14, 1), sentences(60, 5, 2)
    memory = Memory(store, label, embedding_model=model)
    await memory.remember(*texts)
    first = await timed(memory.recall(queries[0]))
    cpu = time.process_time()
    times = sorted([await timed(memory.recall(query)) for query in queries])
    cpu = (time.process_time() - cpu) * 1000 / len(queries)
    write = await timed(memory.remember("one more"))
    after = await timed(memory.recall(queries[1]))
    print(
        f"{label}: recall {statistics.median(times):.1f} ms (CPU {cpu:.1f}), "
        f"95th percentile {times[56]:.1f}, "
        f"first in a process {first:.0f}, after a write {after:.1f}; remember {write:.1f}"
    )
    if isinstance(model, MadeUp):
        [wanted], start = await model.embed(queries[:1]), time.perf_counter()
        heapq.nlargest(5, texts, key=lambda text: sum(map(mul, wanted, model.made[text])))
        scan = (time.perf_counter() - start) * 1000
        print(f"  a plain scan takes {scan / statistics.median(times):.0f} times as long")


async def main(count, model):
    with tempfile.TemporaryDirectory() as folder:
        store = open_store(f"sqlite:///{folder}/memory.db")
        await measure(store, "words", None, count)
        for each in [gofer.model(model)] if model else [MadeUp(384), MadeUp(1536)]:
            await measure(store, f"hybrid, {each.name}", each, count)
        await store.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--model")
    asyncio.run(main(**vars(parser.parse_args())))
