"""`.mcp.json` as people type it."""

import json

import pytest

from gofer.mcp._config import configured_servers
from tests.support import needs
from tests.support.files import write

needs.module("mcp")


def servers(**entries):
    write(".mcp.json", json.dumps({"mcpServers": entries}))
    return [server._link.address for server in configured_servers()]


def test_a_whole_number_is_text_and_null_is_left_out():
    local, web = servers(
        local={"command": "a", "args": ["--port", 80], "env": {"A": None}},
        web={"url": "http://127.0.0.1:1", "headers": {"Version": 2, "B": None}},
    )
    assert (local.args, local.env, web.headers) == (["--port", "80"], {}, {"Version": "2"})


@pytest.mark.parametrize("key", ["disabled", "enabled"])
def test_a_switch_in_quotes_is_not_taken_for_true(key, caplog):
    assert servers(a={"command": "a", key: "false"}) == []
    assert f'"{key}": this must be true or false' in caplog.text


def test_a_file_that_is_not_json_is_named_with_its_line(caplog):
    write(".mcp.json", "\n```json\n{}\n```")
    assert configured_servers() == []
    assert ".mcp.json is not used: line 2 is not JSON" in caplog.text
