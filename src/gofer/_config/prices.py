"""What tokens cost: the user's `[prices]`, and else the table that hatch_build.py exports."""

import re
import time
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path
from typing import Annotated, Any

import msgspec

from gofer._config.settings import check, model_table, settings
from gofer.errors import UsageError
from gofer.events import Event, ModelReplied, Spent
from gofer.messages import Usage

Rate = Annotated[float, msgspec.Meta(ge=0, le=1e12)]
Rates = dict[str, list[tuple[int, float]]]  # each as (input size above which it holds, dollars)
_FREE: Rates = {"input": [(-1, 0.0)]}
_TABLE_NAMES = {
    "openai-chat": "openai",
    "gemini": "google",
    "xai": "x-ai",
    "moonshot": "moonshotai",
    "bedrock": "aws",
    "vertex": "google",
}
_TESTS = {
    "equals": "__eq__",
    "contains": "__contains__",
    "starts_with": "startswith",
    "ends_with": "endswith",
}
_DAY = 86400
# Where a row has no such rate: Anthropic's multiple of the input price, and the fee for a thousand
# searches at Anthropic and OpenAI.
_HOUR_OF_CACHE, _SEARCHES = 2, 10.0


class _Price(msgspec.Struct, forbid_unknown_fields=True):
    """Dollars per million tokens, and per thousand searches."""

    input: Rate
    output: Rate
    cached: Rate | None = None
    cache_write: Rate | None = None
    cache_write_1h: Rate | None = None
    web_searches: Rate | None = None


class _Period(msgspec.Struct):
    rates: Rates
    since: float = 0
    daily: tuple[float, float] | None = None

    def holds(self, at: float) -> bool:
        if self.daily is None:
            return at >= self.since
        start, end = self.daily
        return (at - start) % _DAY < (end - start) % _DAY


class PriceListing(msgspec.Struct):
    """What the table says of one model."""

    match: tuple[str, Any]
    periods: list[_Period]
    window: int | None = None
    retired: bool = False


class _Provider(msgspec.Struct):
    models: list[PriceListing]
    also: list[str]  # providers whose models it resells


class _Table(msgspec.Struct):
    providers: dict[str, msgspec.Raw] = {}


def cost(model: str, usage: Usage, at: float | None = None) -> float | None:
    """US dollars for one reply of "provider:name" at that time, or None if that is unknown."""
    if not (rates := _rates(model, at or time.time())):
        return None
    rate = _rates_at_size(rates, usage.input_tokens).get
    input, output = rate("input", 0.0), rate("output", 0.0)
    fresh = max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0)
    millionths = (
        fresh * input
        + usage.cached_tokens * rate("cached", input)
        + (usage.cache_write_tokens - usage.cache_write_1h_tokens) * rate("cache_write", input)
        + usage.cache_write_1h_tokens * rate("cache_write_1h", _HOUR_OF_CACHE * input)
        + usage.output_tokens * output
        + usage.reasoning_tokens * (rate("reasoning", output) - output)
    )
    thousandths = rate("requests", 0.0) + usage.web_searches * rate("web_searches", _SEARCHES)
    return millionths / 1e6 + thousandths / 1000


def _rates_at_size(rates: Rates, tokens: int) -> dict[str, float]:
    """Of each rate, the last tier that an input of this size is above."""
    return {name: price for name in rates for above, price in rates[name] if tokens > above}


def cost_of(events: Iterable[Event]) -> float | None:
    """US dollars, or None if a model's price is unknown. A cost in the log beats the table."""
    costs = [
        cost(event.model, event.usage, event.at) if event.cost is None else event.cost
        for event in events
        if isinstance(event, ModelReplied | Spent)
    ]
    return None if None in costs else float(sum(filter(None, costs)))


def is_known(model: str) -> bool:
    """Whether replies of this model will have a cost. OpenRouter states it in each."""
    return bool(_rates(model, time.time())) or model.startswith("openrouter:")


def listing(provider: str, name: str) -> PriceListing | None:
    return _listing(_TABLE_NAMES.get(provider, provider), name.lower()) if name else None


def _rates(model: str, at: float) -> Rates | None:
    given, like = settings(), None
    if given.prices or given.models:
        provider, _, name = model.lower().partition(":")
        for key, table in given.prices.items():
            if isinstance(table, dict) and any(isinstance(item, dict) for item in table.values()):
                raise UsageError(f'[prices]: put the name that begins with "{key}." in quotes.')
            if key.strip().lower() in (model.lower(), name):
                price = msgspec.structs.asdict(check(table, _Price, f'[prices."{key}"]'))
                return {unit: [(-1, value)] for unit, value in price.items() if value is not None}
        like = model_table(provider, name)[1].get("like")
    if not (periods := _periods(model, str(like or ""))):
        return None
    return next((period for period in reversed(periods) if period.holds(at)), periods[0]).rates


@lru_cache(1024)
def _periods(model: str, like: str) -> list[_Period]:
    provider, _, name = model.lower().partition(":")
    on_this_machine = provider == "local" or (provider == "ollama" and not name.endswith("cloud"))
    if on_this_machine or (provider == "openrouter" and name.endswith(":free")):
        return [_Period(_FREE)]
    row = listing(provider, like or name)
    return row.periods if row else []


@lru_cache(1024)
def _listing(provider_name: str, name: str) -> PriceListing | None:
    provider = _provider(provider_name)
    for spelling in (name, re.sub(r"-(20\d\d)(\d\d)(\d\d)\b", r"-\1-\2-\3", name)):
        for source in (provider, *map(_provider, provider.also)):
            for row in source.models:
                if _matches(row.match, spelling):
                    return row
    return None


def _matches(clause: Any, name: str) -> bool:
    kind, value = clause
    if kind in ("or", "and"):
        return (any if kind == "or" else all)(_matches(part, name) for part in value)
    if kind == "regex":
        return re.search(value, name) is not None
    return bool(getattr(name, _TESTS[kind])(value))


@lru_cache(64)
def _provider(name: str) -> _Provider:
    raw = _table().providers.get(name)
    return _Provider([], []) if raw is None else msgspec.json.decode(raw, type=_Provider)


@cache
def _table() -> _Table:
    try:
        return msgspec.json.decode(Path(__file__).with_suffix(".json").read_bytes(), type=_Table)
    except FileNotFoundError:  # a source tree that was never installed
        return _Table()
