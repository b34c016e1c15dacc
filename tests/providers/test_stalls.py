"""A stream that goes silent is asked for again."""

import pytest

from gofer import Agent, configure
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
