"""Adds up tokens and cost over the logs of a store."""

import asyncio
import logging
import math
import time
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta, tzinfo
from typing import TYPE_CHECKING, Any, Literal, get_args

from msgspec import Struct

from gofer._core.store_listing import every_session
from gofer._util.hints import did_you_mean
from gofer.errors import StoreError, UsageError
from gofer.events import Event, ModelReplied, RunStarted, SessionStarted, Spent
from gofer.messages import Usage

if TYPE_CHECKING:
    from gofer._core.store import Store

logger = logging.getLogger("gofer")
Grouping = Literal["user", "agent", "model", "session", "day", "month"]
Moment = datetime | timedelta | float


class UsageRow(Struct):
    """What one group of model calls used. Fields that it was not grouped by are None.

    `cost` is in US dollars and leaves out the `unpriced` calls; it is None if all of them are.
    """

    user: str | None = None
    agent: str | None = None
    model: str | None = None
    session: str | None = None
    day: str | None = None  # as 2030-01-31
    month: str | None = None  # as 2030-01
    sessions: int = 0
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cost: float | None = None
    unpriced: int = 0


async def usage(
    store: "Store",
    by: str | Sequence[str],
    period: tuple[Moment | None, Moment | None],
    timezone: tzinfo,
    filters: dict[str, Any],
) -> list[UsageRow]:
    names = groupings(by)
    since, until = _seconds(period[0], 0.0, timezone), _seconds(period[1], math.inf, timezone)
    only_agent = filters.pop("agent")  # a session may be handed from one agent to another
    # The turns within a run do not count as updates, so a long run may have begun earlier.
    infos = await every_session(store, since, **filters)
    infos += await every_session(store, status="running", **filters) if since else []
    rows: dict[tuple[str | None, ...], UsageRow] = {}
    for info in {info.id: info for info in infos if info.created < until}.values():
        groups = set()
        for agent, charge in _charges(await _log(store, info.id)):
            if since <= charge.at < until and only_agent in (None, agent):
                day = datetime.fromtimestamp(charge.at, timezone).date().isoformat()
                facts = {"user": info.user, "agent": agent, "model": charge.model}
                facts |= {"session": info.id, "day": day, "month": day[:7]}
                group = tuple(facts[name] for name in names)
                if group not in rows:
                    labels: dict[str, Any] = dict(zip(names, group, strict=True))
                    rows[group] = UsageRow(**labels)
                _add(rows[group], charge)
                groups.add(group)
        for group in groups:
            rows[group].sessions += 1
    return [rows[group] for group in sorted(rows, key=lambda group: [v or "" for v in group])]


def groupings(by: str | Sequence[str]) -> list[str]:
    """The names to group by, from a list or from text such as "user, day"."""
    given = [str(name).strip().lower() for name in (by.split(",") if isinstance(by, str) else by)]
    for name in given:
        if name and name not in get_args(Grouping):
            hint = did_you_mean(name, get_args(Grouping))
            raise UsageError(f'Usage cannot be grouped by "{name}". {hint}')
    return list(dict.fromkeys(filter(None, given)))


async def _log(store: "Store", session: str) -> list[Event]:
    await asyncio.sleep(0)  # a small read does not yield, and there may be many
    try:
        return await store.read(session)
    except StoreError as error:
        await store.heads([session])  # raises too if the fault is the store's and not this log's
        logger.warning("The usage leaves out a session: %s", error)
        return []


def _charges(events: list[Event]) -> Iterator[tuple[str, ModelReplied | Spent]]:
    """A session's model calls with the agent at work. Its sub-agents' are among them."""
    agent, began = "", 0.0
    for event in events:
        if isinstance(event, SessionStarted | RunStarted):
            agent = event.agent or agent
        if isinstance(event, SessionStarted) and event.forked_from:
            began = event.at  # what a fork has copied was paid for by the original
        elif isinstance(event, ModelReplied | Spent) and event.at >= began:
            if event.cost or event.usage != Usage():  # a workflow's replies come from no model
                yield agent, event


def _add(row: UsageRow, charge: ModelReplied | Spent) -> None:
    from gofer._config.prices import cost_of

    row.calls += 1
    row.input_tokens += charge.usage.input_tokens
    row.output_tokens += charge.usage.output_tokens
    row.cached_tokens += charge.usage.cached_tokens
    if (cost := cost_of([charge])) is None:
        row.unpriced += 1
    else:
        row.cost = (row.cost or 0.0) + cost


def _seconds(moment: Moment | None, default: float, timezone: tzinfo) -> float:
    if isinstance(moment, datetime):
        return (moment if moment.tzinfo else moment.replace(tzinfo=timezone)).timestamp()
    if isinstance(moment, timedelta):
        return time.time() - moment.total_seconds()
    if not isinstance(moment, int | float | None):
        raise UsageError(f"since and until take a datetime, or a timedelta ago, not {moment!r}.")
    return default if moment is None else moment
