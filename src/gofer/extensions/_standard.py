"""The extensions that every agent has."""

import inspect
from collections.abc import Mapping
from typing import Any, TypeVar

from gofer import Agent, Extension
from gofer._util.hints import did_you_mean
from gofer.errors import UsageError
from gofer.extensions._approvals import Approvals
from gofer.extensions._compactor import STANDARD, Compactor
from gofer.extensions._models import Fallback
from gofer.extensions._refusals import Refusals
from gofer.extensions._repeats import RepeatGuard
from gofer.extensions._results import BigResults
from gofer.extensions._retries import Retries

E = TypeVar("E", bound=Extension)


def policy_extensions(agent: Agent[Any]) -> list[Extension]:
    """The approval rules, the hooks and the budget."""
    found: list[Extension] = [Approvals(agent.approval)]
    if agent.hooks:
        from gofer.extensions._hooks import Hooks

        found.append(Hooks(agent.hooks))
    if agent.budget is not None:
        from gofer.extensions._budget import Budget

        found.append(_given(agent.budget, Budget, "budget"))
    return found


def standard_extensions(agent: Agent[Any]) -> list[Extension]:
    found: list[Extension] = [Retries()]
    if not agent.uses_model:  # the rest looks after a model
        return found
    found += [Refusals(), BigResults()]
    if agent.fallback:
        found.append(Fallback(agent.fallback))
    if agent.compactor is None and not _has(agent, Compactor):
        found.append(STANDARD)
    elif agent.compactor is not None and agent.compactor is not False:
        found.append(
            _given({} if agent.compactor is True else agent.compactor, Compactor, "compactor")
        )
    if not _has(agent, RepeatGuard):
        found.append(RepeatGuard())
    return found


def _has(agent: Agent[Any], kind: type[Extension]) -> bool:
    return any(isinstance(extension, kind) for extension in agent.extensions)


def _given(value: object, kind: type[E], name: str) -> E:
    """An instance, or the table of its arguments from a settings file."""
    if isinstance(value, kind):
        return value
    if not isinstance(value, Mapping):
        raise UsageError(f"{name} takes a {kind.__name__}(...) or a table, not {value!r}.")
    known = inspect.signature(kind).parameters
    if unknown := value.keys() - known.keys():
        key = min(unknown, key=str)
        raise UsageError(f'{name}: unknown key "{key}". {did_you_mean(str(key), known)}')
    return kind(**value)
