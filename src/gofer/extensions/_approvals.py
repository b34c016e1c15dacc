"""Decides whether a call runs, waits for a person, or is refused."""

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gofer import Ask, Context, Denied, Extension, Run, Tool, ToolUse
from gofer._util.hints import did_you_mean
from gofer._util.validate import seconds
from gofer.errors import UsageError
from gofer.events import CallAnswered, CallWaiting, GrantRevoked
from gofer.extensions._confined import is_confined, needs_of
from gofer.extensions._grants import AUTO, FULL_ACCESS, PLAN_TOOL, grants_in

if TYPE_CHECKING:
    from gofer.extensions._rules import Rule

Approval = str | bool | Mapping[str, Any]
MODES = ("full_access", "auto", "ask_before_changes", "read_only", "plan")
_LISTS = ("deny", "always_ask", "allow", "ask")
_KEYS = ("mode", "expires", *_LISTS)
_PLANNING = (
    "You are in plan mode: until the user accepts a plan, you can read but change nothing. "
    "Look into the task, then call propose_plan. Once the plan is accepted, carry it out."
)


def mode_of(approval: Approval) -> str:
    mode = approval.get("mode", True) if isinstance(approval, Mapping) else approval
    if isinstance(mode, bool):
        return "ask_before_changes" if mode else "full_access"
    if not isinstance(mode, str):
        raise UsageError(f"approval is a mode, True or a table of rules, not {mode!r}.")
    if (name := mode.strip().lower().replace("-", "_")) not in MODES:
        raise UsageError(f'Unknown approval mode "{mode}". {did_you_mean(mode, MODES)}')
    return name


def with_mode(approval: Approval, mode: str | None) -> Approval:
    """An agent's `approval` under another mode. Its rules stay, and so does being read-only."""
    if mode is None:
        return approval
    mode = mode_of(mode)
    if mode_of(approval) == "read_only":
        return approval
    return {**approval, "mode": mode} if isinstance(approval, Mapping) else mode


class Approvals(Extension):
    """Applies an agent's `approval`: its mode, its rules, and what a person has granted."""

    order = 1000  # last, so that it judges the arguments that will really be used

    def __init__(self, approval: Approval) -> None:
        table = approval if isinstance(approval, Mapping) else {}
        if unknown := [str(key) for key in table if key not in _KEYS]:
            hint = did_you_mean(unknown[0], _KEYS)
            raise UsageError(f'approval: unknown key "{unknown[0]}". {hint}')
        self._expires: float | None = table.get("expires")
        seconds(self._expires, "approval.expires")
        self._mode = mode_of(approval)
        self._deny, self._always_ask, self._allow, self._ask = (
            _rules(table[key], key) if key in table else [] for key in _LISTS
        )

    async def start(self, run: Run) -> None:
        for rule in (*self._deny, *self._always_ask, *self._allow, *self._ask):
            for tool in run.tools.values():
                rule.validate(tool)
            if run.parent is None:
                rule.point_out_slip(run.tools)
        if self._mode == "read_only":
            run.read_only = True
        elif self._mode == "plan":
            run.add_tools(_ProposePlan(run.read_only))
            run.add_system_context(_PLANNING)
            run.read_only = run.read_only or not _is_plan_accepted(run)

    async def check_tool(self, run: Run, use: ToolUse) -> Ask | None:
        for rule in self._deny:
            if rule.catches(use):
                raise Denied(f'the rule "{rule.text}" forbids this call, or what it may expand to.')
        if run.read_only and _changes(use):
            if self._mode == "plan":
                raise Denied("nothing may change until the user accepts a plan. Call propose_plan.")
            raise Denied(f"this session is read-only, and {use.name} may change things.")
        for rule in self._always_ask:
            if rule.catches(use):
                return Ask(f'The rule "{rule.text}" always asks.', expires=self._expires)
        if reason := use.tool.must_ask(use.input, use.context):
            is_own_plan = isinstance(use.tool, _ProposePlan) and not run.parent
            modes = (AUTO, FULL_ACCESS) if is_own_plan else ()
            return Ask(reason, expires=self._expires, grants=modes)
        reason, needs = self._reason_to_ask(use, self._mode_now(run)), needs_of(use)
        return self._question(run, use, needs) if reason or needs else None

    def for_subagent(self, run: Run) -> Extension:
        bound = copy.copy(self)
        bound._mode = self._mode_now(run)
        return bound

    def _mode_now(self, run: Run) -> str:
        if self._mode != "plan":
            return self._mode
        return "full_access" if FULL_ACCESS in _granted(run) else "ask_before_changes"

    def _reason_to_ask(self, use: ToolUse, mode: str) -> str | None:
        """Why the call would ask in this mode, if no rule or grant allowed it."""
        for rule in self._ask:
            if rule.catches(use):
                return f'The rule "{rule.text}" asks first.'
        if mode != "full_access" and _changes(use) and not (mode == "auto" and is_confined(use)):
            return f"{use.name} may change things."
        return f"{use.name} needs approval." if use.tool.approval else None

    def _question(self, run: Run, use: ToolUse, needs: list[str]) -> Ask | None:
        from gofer.extensions._offered_grants import offers
        from gofer.extensions._rules import allows, allows_need

        top = run
        while top.parent:  # sub-agents' questions are answered there, and grants revoked
            top = top.parent
        granted, mode = _granted(top), self._mode_now(run)
        if AUTO in granted and mode != "full_access":
            mode = "auto"
        rules = self._allow + _rules([r for r in granted if r not in (AUTO, FULL_ACCESS)], "allow")
        if beyond := [need for need in needs if not allows_need(rules, use, need)]:
            reason = f"This command needs {' and '.join(map(_in_words, beyond))}."
        elif not (reason := self._reason_to_ask(use, mode) or "") or allows(rules, use):
            return None
        grants = offers(use, needs)
        if not beyond and not self._reason_to_ask(use, "auto"):
            grants.append(AUTO)
        return Ask(reason, expires=self._expires, grants=tuple(grants))


def _changes(use: ToolUse) -> bool:
    return not use.tool.delegates and use.effect != "read"


def _in_words(need: str) -> str:
    words = {"network": "the network", "no_sandbox": "to run with no sandbox, with all your rights"}
    return words.get(need) or f"to {need.replace(':', ' ', 1)}"


class _ProposePlan(Tool):
    name = PLAN_TOOL
    description = "Show the user your plan. You can change things only after they accept it."
    input_schema = {
        "type": "object",
        "properties": {"plan": {"type": "string", "description": "The steps, in Markdown."}},
        "required": ["plan"],
    }
    effect = "read"

    def __init__(self, stays_read_only: bool) -> None:
        self._stays_read_only = stays_read_only

    def must_ask(self, input: dict[str, Any], context: Context) -> str:
        return "Accept this plan?"

    def preview(self, input: dict[str, Any], context: Context) -> str:
        return str(input["plan"])

    async def execute(self, input: dict[str, Any], context: Context) -> str:
        assert context.run is not None
        context.run.read_only = self._stays_read_only
        return "The user accepted the plan. Carry it out."


def _rules(texts: Any, key: str) -> "list[Rule]":
    from gofer.extensions._rules import Rule

    many = isinstance(texts, list | tuple | set)
    return [Rule(text, f"approval.{key}") for text in (texts if many else [texts])]


def _is_plan_accepted(run: Run) -> bool:
    """A sub-agent's plan, which is answered in this log too, does not count."""
    plans = {
        wait.call_id
        for wait in run.state.all(CallWaiting)
        for question in wait.pending
        if (question.id, question.kind, question.name) == (wait.call_id, "approval", PLAN_TOOL)
    }
    return any(answer.approved and answer.id in plans for answer in run.state.all(CallAnswered))


def _granted(run: Run) -> list[str]:
    state = run.state
    counts = len(state.all(CallAnswered)), len(state.all(GrantRevoked))
    known: tuple[tuple[int, int], list[str]] = run.data.get(grants_in, ((0, 0), []))
    if known[0] != counts:  # the log is read again only after a new answer
        known = run.data[grants_in] = counts, [grant.rule for grant in grants_in(state.events)]
    return known[1]
