"""A reply that stalls is given up, and a stream that goes silent is asked for again."""

import asyncio
import gc
import time
import weakref

import pytest

import gofer
from gofer import Agent, configure
from gofer.errors import Unreachable
from tests.support.vendors import MODELS, Stall


@pytest.mark.parametrize("name", MODELS.values())
async def test_a_stalled_stream_is_asked_again_and_its_text_is_dropped(vendors, name):
    configure(providers={name.partition(":")[0]: {"timeout": 0.5}})
    vendors.script(Stall("Half"), "Whole.", repeat=True)
    shown, dropped = "", ""
    async for event in Agent(name).stream("Hi"):
        if event.type == "text_delta":
            shown += event.text
        elif event.type == "reply_discarded":
            shown, dropped = "", dropped + shown
    assert (event.status, event.text, shown) == ("done", "Whole.", "Whole.")
    assert dropped.startswith("Half")


def model_with_timeout(seconds):
    configure(providers={"openai-chat": {"timeout": seconds, "retries": 0}})
    return gofer.model("openai-chat:gpt-4o")


async def test_requests_that_stall_together_each_end_by_their_own_limit(vendors):
    vendors.script(Stall(), repeat=True)

    async def ask(model, seconds):
        began = time.monotonic()
        with pytest.raises(Unreachable, match="stalled"):
            await model.complete("Hi")
        assert not asyncio.current_task().cancelling()
        assert time.monotonic() - began > seconds  # a whole reply may take twice as long

    patient = asyncio.create_task(model_with_timeout(600).complete("Hi"))
    limits = 0.45, 0.05, 0.25, 0.05
    await asyncio.gather(*(ask(model_with_timeout(seconds), seconds) for seconds in limits))
    assert patient.cancel()
    with pytest.raises(asyncio.CancelledError):
        await patient


async def test_the_limit_of_an_answered_request_ends_nothing_later(vendors):
    vendors.script("First.", Stall())
    assert (await model_with_timeout(0.5).complete("Hi")).text == "First."
    with pytest.raises(TimeoutError):  # the caller's own, and not Unreachable or a cancel
        async with asyncio.timeout(1.2):
            await model_with_timeout(600).complete("Hi")


def test_a_limit_keeps_no_closed_loop_alive(vendors):
    async def ask():
        await model_with_timeout(600).complete("Hi")
        return weakref.ref(asyncio.get_running_loop())

    vendors.script("OK")
    loop = asyncio.run(ask())
    gc.collect()
    assert loop() is None
