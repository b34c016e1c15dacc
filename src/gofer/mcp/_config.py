"""The servers named in the settings and in the project's `.mcp.json`."""

import json
import logging
from pathlib import Path
from typing import Any

from msgspec import structs

from gofer._settings import check, project_root, settings
from gofer._textfile import read_text
from gofer.errors import UsageError
from gofer.mcp._connection import Address
from gofer.mcp._tools import Server

logger = logging.getLogger("gofer")
_servers: dict[str, Server] = {}  # agents share one process for each server


def configured_servers() -> list[Server]:
    root = project_root()
    addresses = _from_file(root / ".mcp.json") if root else {}
    for name, table in settings().mcp.items():
        addresses[name] = check(table, Address, f"[mcp.{name}]")
    found = []
    for name, address in addresses.items():
        values = structs.asdict(address)
        values["cwd"] = str((root or Path.cwd()) / Path(address.cwd or ".").expanduser())
        key = repr((name, values))
        try:
            found.append(_servers.get(key) or _servers.setdefault(key, Server(name, **values)))
        except UsageError as error:
            if name in settings().mcp:
                raise
            logger.warning(".mcp.json: %s", error)
    return found


def _from_file(path: Path) -> dict[str, Address]:
    """The file is other products' too, so what gofer cannot use is passed over with a warning."""
    if not path.is_file():
        return {}
    try:
        data = json.loads(read_text(path).strip() or "{}")
        entries = check(data, dict[str, Any], str(path))
        entries = entries.get("mcpServers", entries.get("servers", entries))
        entries = check(entries, dict[str, dict[str, Any]], str(path))
    except (ValueError, RecursionError) as error:
        logger.warning("%s is not used: %s", path, error)
        return {}
    addresses = {}
    for name, entry in entries.items():
        known = {key: entry[key] for key in Address.__struct_fields__ if key in entry}
        known.pop("timeout", None)  # seconds in some products, milliseconds in others
        if entry.get("type") == "sse":
            logger.warning('%s: "%s" uses the old SSE transport. Give its HTTP url.', path, name)
        elif not entry.get("disabled"):
            try:
                addresses[name] = check(known, Address, f'{path}: "{name}"')
            except UsageError as error:
                logger.warning("%s", error)
    return addresses
