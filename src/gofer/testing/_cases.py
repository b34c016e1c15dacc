"""A file of cases for `gofer eval`, and the running of one."""

import json
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from gofer import Agent, Evaluator, GoferError, Model, Prompt, Reply, Result, Session
from gofer import events as ev
from gofer._config.prices import cost_of
from gofer._config.settings import check
from gofer._util import textfile
from gofer._util.hints import did_you_mean
from gofer._util.textfile import as_it_looks
from gofer.errors import AuthError, UsageError

MAX_BYTES = 20_000_000
_STATUSES = ("done", "waiting", "limit")
Texts = str | list[str]


class Case(Struct):
    prompt: str
    name: str = ""
    status: str = "done"
    equals: str | None = None
    contains: Texts = []
    not_contains: Texts = []
    matches: Texts = []
    calls: Texts = []
    not_calls: Texts = []
    judge: Texts = []


class _File(Struct):
    case: list[Any] = []


class Verdict(Struct):
    name: str
    passed: bool
    failures: list[str]
    text: str
    cost: float | None
    seconds: float


def read_cases(path: str) -> list[Case]:
    """TOML with `[[case]]` tables, or JSON lines."""
    if Path(path).suffix.lower() in (".jsonl", ".ndjson"):
        found = list(_json_lines(path))
    else:
        tables = check(textfile.read_toml(path), _File, path).case
        found = [(f"{path}, case {number}", table) for number, table in enumerate(tables, 1)]
    if not found:
        raise UsageError(f'{path} has no cases. Begin one with [[case]] and prompt = "...".')
    return [_case(data, where) for where, data in found]


def _json_lines(path: str) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(textfile.read_prose(path, MAX_BYTES).split("\n"), 1):
        try:
            if line.strip():
                yield f"{path}:{number}", json.loads(line)
        except (ValueError, RecursionError) as error:
            problem = getattr(error, "msg", "it is too deep or too long")
            raise UsageError(
                f"{path}:{number}: not one whole JSON object: {problem}. "
                "Write one case on each line, with nothing around it."
            ) from None


def _case(data: Any, where: str) -> Case:
    if isinstance(data, dict):  # a table's export has null for each empty cell
        data = {key: value for key, value in data.items() if value is not None}
    case = check(data, Case, where)
    case.status = case.status.strip().lower()
    if case.status not in _STATUSES:
        hint = did_you_mean(case.status, _STATUSES)
        raise UsageError(f'{where}: unknown status "{case.status}". {hint}')
    for key in ("prompt", "contains", "not_contains", "matches", "calls", "not_calls", "judge"):
        if not all(text.strip() for text in _each(getattr(case, key))):
            raise UsageError(f"{where}: {key} has an empty text. Fill it in.")
    for name in (*_each(case.calls), *_each(case.not_calls)):
        if re.search(r"[,(*]|\.\s*$", name):  # in `not_calls` it would always pass
            raise UsageError(f'{where}: "{name}" is no tool\'s name. Write, say, ["read", "bash"].')
    for pattern in _each(case.matches):
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise UsageError(f'{where}: "{pattern}" is no regular expression: {error}.') from None
    return case


async def run_case(agent: Agent[Any], case: Case, judge: Model | None) -> Verdict:
    """A wrong setting or key raises, since it would fail every case alike."""
    session, began = Session(agent), time.monotonic()
    meter = _Meter(judge) if judge else None
    try:
        result = await session.run(case.prompt)
        text, failures = result.text, list(_failures(case, result))
        if meter and case.judge and not failures:
            evaluator = Evaluator(meter, rubric=dict.fromkeys(_each(case.judge), 1))
            verdict = await evaluator.score(case.prompt, text)
            if verdict.verdict != "accepted":
                failures.append(f"not accepted by the judge: {verdict.feedback}")
    except (UsageError, AuthError):
        raise
    except GoferError as error:
        text, failures = "", [f"the run failed: {error}"]
    cost = cost_of([*await session.events(), *(meter.spent if meter else ())])
    name = case.name or " ".join(case.prompt.split())[:60]
    return Verdict(name, not failures, failures, text, cost, round(time.monotonic() - began, 3))


def _failures(case: Case, result: Result[Any]) -> Iterator[str]:
    text = as_it_looks(result.text)  # as the file of cases was read
    replies = [event.message for event in result.events if isinstance(event, ev.ModelReplied)]
    called = {call.name.lower() for message in replies for call in message.tool_calls}
    if result.status != case.status:
        waiting = ", ".join(f"{question.name} needs {question.kind}" for question in result.pending)
        yield f"ended as {result.status}, not {case.status}. {waiting or result.reason}".strip()
    if case.equals is not None and text.strip() != as_it_looks(case.equals).strip():
        yield f'is not "{case.equals}"'
    folded = text.casefold()
    yield from (f'lacks "{t}"' for t in _each(case.contains) if t.casefold() not in folded)
    yield from (f'has "{t}"' for t in _each(case.not_contains) if t.casefold() in folded)
    yield from (f"does not match {p}" for p in _each(case.matches) if not re.search(p, text))
    yield from (f"did not call {n}" for n in _each(case.calls) if n.strip().lower() not in called)
    yield from (f"called {n}" for n in _each(case.not_calls) if n.strip().lower() in called)


def _each(texts: Texts) -> Sequence[str]:
    return [as_it_looks(text) for text in ([texts] if isinstance(texts, str) else texts)]


class _Meter(Model):
    """Counts what the judge spends."""

    def __init__(self, model: Model) -> None:
        self._model, self.name = model, model.name
        self.spent: list[ev.Spent] = []

    async def complete(self, prompt: Prompt) -> Reply:
        reply = await self._model.complete(prompt)
        self.spent.append(ev.Spent(reply.message.origin or self.name, reply.usage, at=time.time()))
        return reply
