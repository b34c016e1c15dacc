"""Tables and files as people type and save them."""

from pathlib import Path

import pytest

from gofer import Agent
from gofer.errors import UsageError
from gofer.mcp._config import configured_servers
from gofer.providers._facts import facts_of
from gofer.testing import ScriptedModel, call
from tests.support import needs


async def result_of(tool, **arguments):
    model = ScriptedModel(call(tool, **arguments), lambda request: request.messages[-1].text)
    return (await Agent(model, tools=[tool]).run("Go")).text


def test_a_choice_is_read_in_any_letter_case():
    Path("gofer.toml").write_text(
        '[mcp.wiki]\nurl = "http://127.0.0.1/sse"\ntransport = "SSE"\n'
        '[models."openai:mine"]\nthinking_style = " Budget"\n'
    )
    Path(".mcp.json").write_text('{"mail": {"type": " SSE ", "url": "http://127.0.0.1/sse"}}')
    assert [server._link.address.transport for server in configured_servers()] == ["sse", "sse"]
    assert facts_of("openai", "mine").thinking_style == "budget"


def test_a_word_that_is_no_choice_gets_the_choices():
    Path("gofer.toml").write_text('[mcp.wiki]\nurl = "http://127.0.0.1/sse"\ntransport = "WS"\n')
    with pytest.raises(UsageError, match=r"'WS'\. Choose from: auto, http, sse"):
        configured_servers()


async def test_a_misspelt_limit_of_code_mode_is_not_ignored():
    needs.module("pydantic_monty")
    Path("gofer.toml").write_text("[tools.code]\nmemory = 64\n")
    assert 'unknown key "memory". Did you mean "memory_mb"?' in await result_of("code", source="1")


async def test_a_utf16_file_that_was_cut_short_is_called_damaged_and_left_alone():
    Path("a.txt").write_bytes(cut := "née".encode("utf-16")[:-2] + b"\xe9")
    assert "damaged utf-16" in await result_of("edit", path="a.txt", old_text="n", new_text="N")
    assert Path("a.txt").read_bytes() == cut
