"""Decides whether a call runs, waits for a person, or is refused."""

import copy
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from gofer import Ask, Context, Denied, Extension, Pending, Run, Tool, ToolUse
from gofer._util.hints import did_you_mean
from gofer.errors import UsageError
from gofer.events import CallAnswered, CallWaiting

if TYPE_CHECKING:
    from gofer.extensions._rules import Rule

Approval = str | bool | Mapping[str, Any]
MODES = ("full_access", "ask_before_changes", "read_only", "plan")
_LISTS = ("deny", "always_ask", "allow", "ask")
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
    order = 1000  # last, so that it judges the arguments that will really be used

    def __init__(self, approval: Approval) -> None:
        table = approval if isinstance(approval, Mapping) else {}
        for key in table.keys() - {"mode", *_LISTS}:
            hint = did_you_mean(str(key), ("mode", *_LISTS))
            raise UsageError(f'approval: unknown key "{key}". {hint}')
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
            run.read_only = run.read_only or _acceptance(run) is None

    async def check_tool(self, run: Run, use: ToolUse) -> Ask | None:
        tool = use.tool
        for rule in self._deny:
            if rule.catches(use):
                raise Denied(f'the rule "{rule.text}" forbids this call, or what it may expand to.')
        mode = self._mode_now(run)
        changes = (run.read_only or mode != "full_access") and not tool.delegates
        changes = changes and use.effect != "read"
        if changes and run.read_only:
            if self._mode == "plan":
                raise Denied("nothing may change until the user accepts a plan. Call propose_plan.")
            raise Denied(f"this session is read-only, and {use.name} may change things.")
        for rule in self._always_ask:
            if rule.catches(use):
                return Ask(f'The rule "{rule.text}" always asks.')
        if reason := tool.must_ask(use.input, use.context):
            return Ask(reason)
        if asking := self._ask and [rule for rule in self._ask if rule.catches(use)]:
            reason = f'The rule "{asking[0].text}" asks first.'
        elif changes:
            reason = f"{use.name} may change things."
        elif tool.approval:
            reason = f"{use.name} needs approval."
        else:
            return None
        return None if self._allows(use) or _is_granted(run, use) else Ask(reason)

    def for_subagent(self, run: Run) -> Extension:
        bound = copy.copy(self)
        bound._mode = self._mode_now(run)
        return bound

    def _mode_now(self, run: Run) -> str:
        if self._mode != "plan":
            return self._mode
        accepted = _acceptance(run)
        return "full_access" if accepted and accepted.always else "ask_before_changes"

    def _allows(self, use: ToolUse) -> bool:
        if not self._allow:
            return False
        from gofer.extensions._rules import allows

        return allows(self._allow, use)


class _ProposePlan(Tool):
    name = "propose_plan"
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


class _Consents:
    """The lasting answers in one session's log, read once each."""

    def __init__(self) -> None:
        self.grants: set[tuple[str, str | None]] = set()
        self.plan: CallAnswered | None = None
        self._asked: dict[str, tuple[Pending, bool]] = {}
        self._waits = self._answers = 0

    @classmethod
    def of(cls, run: Run) -> "_Consents":
        self: _Consents = run.data.get(cls) or run.data.setdefault(cls, cls())
        waits, answers = run.state.all(CallWaiting), run.state.all(CallAnswered)
        for wait in waits[self._waits :]:
            self._asked.update({q.id: (q, q.id == wait.call_id) for q in wait.pending})
        for answer in answers[self._answers :]:
            question, is_own = self._asked[answer.id]
            if answer.approved and question.kind == "approval":
                if is_own and question.name == _ProposePlan.name:
                    self.plan = answer
                elif answer.always:
                    self.grants.add(_scope(question.name, answer.arguments or question.arguments))
        self._waits, self._answers = len(waits), len(answers)
        return self


def _acceptance(run: Run) -> CallAnswered | None:
    return _Consents.of(run).plan


def _scope(name: str, arguments: dict[str, Any]) -> tuple[str, str | None]:
    """A grant covers a whole tool, but of a shell only the one command."""
    return name, str(arguments["command"]).strip() if "command" in arguments else None


def _is_granted(run: Run, use: ToolUse) -> bool:
    scope = _scope(use.name, use.arguments)
    return any(scope in _Consents.of(each).grants for each in _lineage(run))


def _lineage(run: Run | None) -> Iterator[Run]:
    while run is not None:
        yield run
        run = run.parent
