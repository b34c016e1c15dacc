"""Exports the prices, windows and retirements in genai-prices (MIT) when the package is built.

The library itself would bring pydantic and a second HTTP client into every install, and take
0.1 s to load. Run this file to write the table in a tree that is not installed.
"""

import dataclasses
import json
from datetime import UTC, date, datetime, time
from importlib.metadata import distribution
from pathlib import Path

from genai_prices import types
from genai_prices.data import providers

TARGET = "src/gofer/_config/prices.json"
RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "web_searches": "web_searches_kcount",
    "reasoning": "output_reasoning_mtok",
    "requests": "requests_kcount",
}


def clause(logic):
    (field,) = dataclasses.fields(logic)
    value = getattr(logic, field.name)
    if isinstance(value, list):
        return [field.name.rstrip("_"), [clause(part) for part in value]]
    return [field.name, value if field.name == "regex" else value.lower()]


def tiers(price):
    """Pairs of the input size above which a rate holds, and that rate."""
    if isinstance(price, types.TieredPrices):
        return [[-1, float(price.base)], *([tier.start, float(tier.price)] for tier in price.tiers)]
    return [[-1, float(price)]]


def period(prices, constraint=None):
    given = vars(prices)
    found = {name: tiers(given[key]) for name, key in RATES.items() if given.get(key) is not None}
    if isinstance(constraint, types.StartDateConstraint):
        return {"rates": found, "since": seconds(constraint.start_date, time())}
    if isinstance(constraint, types.TimeOfDateConstraint):
        edges = constraint.start_time, constraint.end_time
        return {"rates": found, "daily": [seconds(date(1970, 1, 2), at) % 86400 for at in edges]}
    assert constraint is None, constraint
    return {"rates": found}


def seconds(day, at):
    return datetime.combine(day, at, at.tzinfo or UTC).timestamp()


def row(model):
    if isinstance(model.prices, list):
        periods = [period(each.prices, each.constraint) for each in model.prices]
    else:
        periods = [period(model.prices)]
    facts = {"window": model.context_window, "retired": bool(model.deprecated)}
    return {"match": clause(model.match), "periods": periods, **facts}


def export(root):
    source = distribution("genai-prices")
    table = {
        "source": f"genai-prices {source.version}",
        "license": source.read_text("licenses/LICENSE"),
        "providers": {
            provider.id: {
                "models": [row(model) for model in provider.models],
                "also": provider.fallback_model_providers or [],
            }
            for provider in providers
        },
    }
    Path(root, TARGET).write_text(json.dumps(table, separators=(",", ":")), encoding="utf-8")


if __name__ == "__main__":
    export(Path(__file__).parent)
else:
    from hatchling.builders.hooks.plugin.interface import BuildHookInterface

    class Prices(BuildHookInterface):
        def initialize(self, version, build_data):
            export(self.root)
            build_data["artifacts"].append(f"/{TARGET}")
