"""Finds tools, providers, stores and channels by name, and imports each on first use.

Installed packages add rows through the entry point groups `gofer.tools`, `gofer.providers`,
`gofer.stores` and `gofer.channels`.
"""

from functools import cache
from importlib import import_module
from typing import Any

from gofer.errors import UsageError

_BUILT_IN: dict[str, dict[str, str]] = {
    "tools": {
        "bash": "gofer.tools._workspace_tools:BASH",
        "read": "gofer.tools._workspace_tools:READ",
        "write": "gofer.tools._workspace_tools:WRITE",
        "edit": "gofer.tools._workspace_tools:EDIT",
        "grep": "gofer.tools._workspace_tools:GREP",
        "glob": "gofer.tools._workspace_tools:GLOB",
        "web_fetch": "gofer.tools._web_fetch:web_fetch",
        "web_search": "gofer.tools._web_search:web_search",
        "http": "gofer.tools._http_call:http",
        "sql": "gofer.tools._sql:sql",
        "explore": "gofer.tools._explore:explore",
        "todo": "gofer.tools._todo:todo",
        "code": "gofer.tools._code:CODE",
        "send_file": "gofer.channels._files:SEND_FILE",
        "memory": "gofer.memory._tools:MEMORY",
        "reminders": "gofer._schedule.reminders:REMINDERS",
        "jobs": "gofer._schedule.job_tools:JOBS",
        "github": "gofer.services.github:_TOOLS",
        "slack": "gofer.services.slack:_TOOLS",
        "notion": "gofer.services.notion:_TOOLS",
        "linear": "gofer.services.linear:_TOOLS",
        "sentry": "gofer.services.sentry:_TOOLS",
        "honeybadger": "gofer.services.honeybadger:_TOOLS",
    },
    "providers": {"local": "gofer._local:local_model"},
    "stores": {
        "sqlite": "gofer.stores._sqlite:SQLiteStore",
        "postgres": "gofer.stores._postgres:PostgresStore",
        "postgresql": "gofer.stores._postgres:PostgresStore",
        "redis": "gofer.stores._redis:RedisStore",
        "rediss": "gofer.stores._redis:RedisStore",
        "valkeys": "gofer.stores._redis:RedisStore",
        "valkey": "gofer.stores._redis:RedisStore",
    },
    "channels": {
        "telegram": "gofer.channels.telegram:Telegram",
        "discord": "gofer.channels.discord:Discord",
        "slack": "gofer.channels.slack:Slack",
    },
}
# Users had tools and agents of these names before the built-in ones came, so theirs go first.
YIELDING_TOOLS = ("code", "explore", "jobs")


def find(group: str, name: str) -> Any:
    """The part of that name, or None."""
    if group == "tools" and name in YIELDING_TOOLS and name in _installed(group):
        return _load(_installed(group)[name])
    target = _BUILT_IN[group].get(name) or _installed(group).get(name)
    return _load(target) if target else None


def names(group: str) -> list[str]:
    return sorted({*_BUILT_IN[group], *_installed(group)})


@cache
def _load(target: str) -> Any:
    from operator import attrgetter

    module, _, attribute = target.partition(":")
    try:
        found = import_module(module)
        return attrgetter(attribute)(found) if attribute else found
    except (ImportError, AttributeError) as error:
        raise UsageError(f"Cannot load {target}: {error}. Reinstall its package.") from error


@cache
def _installed(group: str) -> dict[str, str]:
    from importlib.metadata import entry_points

    return {point.name: point.value for point in entry_points(group=f"gofer.{group}")}
