"""The servers named in the settings and in the project's `.mcp.json`."""

import json
import re
from pathlib import Path
from typing import Any

from msgspec import to_builtins

from gofer._config.settings import check, project_root, settings
from gofer._util.textfile import entries, read_prose, shown, warn
from gofer.errors import UsageError
from gofer.mcp._address import OAuthOptions, ServerAddress, with_folders
from gofer.mcp._client import Server

_TABLES = ("mcpservers", "mcp_servers", "servers")
# Editors allow comments and a last comma in this file. Strings are matched so that they stay.
_EXTRAS = re.compile(r'("(?:[^"\\\n]|\\.)*+"?)|//.*|/\*(?s:.*?)(?:\*/|\Z)|,(?=(?:\s|//.*+)*+[]}])')
_OAUTH_KEYS = {name.replace("_", ""): name for name in OAuthOptions.__struct_fields__}
_OAUTH_KEYS["callbackport"] = "port"
_servers: dict[str, Server] = {}  # agents share one process for each server


def configured_servers() -> list[Server]:
    root = project_root()
    path = entries(root).get(".mcp.json") if root else None
    addresses = _from_file(path) if path else {}
    for name, table in settings().mcp.items():
        addresses[name] = check(table, ServerAddress, f"[mcp.{name}]")
    found = []
    for name, address in addresses.items():
        values = to_builtins(address)
        values["cwd"] = str((root or Path.cwd()) / with_folders(address.cwd or "."))
        key = repr((name, values))
        try:
            found.append(_servers.get(key) or _servers.setdefault(key, Server(name, **values)))
        except UsageError as error:
            if name in settings().mcp:
                raise
            warn(f".mcp.json: {error}")
    return found


def _from_file(path: str) -> dict[str, ServerAddress]:
    """The file is other products' too, so what gofer cannot use is passed over with a warning."""
    where = shown(path)
    try:
        text = _EXTRAS.sub(lambda found: found[1] or "\n" * found[0].count("\n"), read_prose(path))
        data = check(json.loads(text.rstrip() or "{}"), dict[str, Any], where)
        tables = (table for key, table in data.items() if key.lower() in _TABLES)
        servers = check(next(tables, data), dict[str, Any], where)
    except json.JSONDecodeError as error:
        warn(f"{where} is not used: line {error.lineno} is not JSON: {error.msg}.")
        return {}
    except (ValueError, RecursionError) as error:
        warn(f"{where} is not used: {error}")
        return {}
    addresses = {}
    for name, given in servers.items():
        try:
            if not name.startswith("$") and (address := _address(given, f'{where}: "{name}"')):
                addresses[name] = address
        except UsageError as error:
            warn(str(error))
    return addresses


def _address(given: Any, where: str) -> ServerAddress | None:
    entry = {key.lower(): value for key, value in check(given, dict[str, Any], where).items()}
    disabled, enabled = (
        check(entry.get(key), bool, f'{where}: "{key}"') if entry.get(key) is not None else None
        for key in ("disabled", "enabled")
    )
    if disabled or enabled is False:
        return None
    kind = str(entry.get("type") or entry.get("transport")).strip().lower()
    entry["transport"] = "sse" if kind == "sse" else "auto"
    entry["url"] = entry.get("url") or entry.get("serverurl") or entry.get("httpurl")
    oauth = entry["oauth"] if isinstance(entry.get("oauth"), dict) else {}
    entry["oauth"] = {
        _OAUTH_KEYS[plain]: value.split() if plain == "scopes" and type(value) is str else value
        for key, value in oauth.items()
        if (plain := key.lower().replace("_", "")) in _OAUTH_KEYS
    }
    entry.pop("timeout", None)  # seconds in some products, milliseconds in others
    known = {
        key: entry[key] for key in ServerAddress.__struct_fields__ if entry.get(key) is not None
    }
    for key in ("env", "headers"):
        if isinstance(table := known.get(key), dict):
            known[key] = {name: _text(value) for name, value in table.items() if value is not None}
    if isinstance(args := known.get("args"), list):
        known["args"] = list(map(_text, args))
    return check(known, ServerAddress, where)


def _text(value: Any) -> Any:
    """Not a fraction: 3.10 would become "3.1"."""
    return json.dumps(value) if isinstance(value, int) else value
