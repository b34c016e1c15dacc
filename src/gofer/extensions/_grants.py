"""What a person has allowed for the rest of a session, by answering Always."""

import re
from collections.abc import Sequence

from msgspec import Struct

from gofer._core.state import without_rewound
from gofer.events import CallAnswered, CallWaiting, Event, GrantRevoked, Pending, SessionStarted

PLAN_TOOL = "propose_plan"
AUTO, FULL_ACCESS = "mode=auto", "mode=full_access"
_MODES = {
    AUTO: "all edits and sandboxed commands in the workspace",
    FULL_ACCESS: "every call that changes things",
}


class Grant(Struct, frozen=True):
    """A lasting approval. `rule` is written as in `approval.allow`, or is a mode: `mode=auto`."""

    rule: str
    description: str
    by: str | None = None
    at: float = 0.0


def grants_in(events: Sequence[Event]) -> list[Grant]:
    """The grants that are in force at the end of a session's log, oldest first.

    A fork inherits those of `always=True`, but none that was chosen by its rule. A rewind drops
    later grants, and brings back no revoked one.
    """
    opening = events[0] if events else None
    is_fork = isinstance(opening, SessionStarted) and opening.forked_from is not None
    began = opening.at if opening and is_fork else 0  # copied events keep their older times
    revoked = {event.rule: event.seq for event in events if isinstance(event, GrantRevoked)}
    asked: dict[str, Pending] = {}
    grants: dict[str, Grant] = {}
    for event in without_rewound(events):
        if isinstance(event, CallWaiting):
            asked.update({question.id: question for question in event.pending})
        elif isinstance(event, CallAnswered) and event.approved:
            counts_here = event.always or event.at >= began
            rule = _granted(event, asked[event.id]) if counts_here else None
            if rule and event.seq > revoked.get(rule, 0):
                grants.setdefault(rule, Grant(rule, describe_grant(rule), event.by, event.at))
    return list(grants.values())


def describe_grant(rule: str) -> str:
    """What a grant allows, in words that follow "Always allow"."""
    if rule in _MODES:
        return _MODES[rule]
    from gofer.extensions._rules import Rule

    return Rule(rule, "A grant").description


def _granted(answer: CallAnswered, question: Pending) -> str | None:
    """Without a chosen rule, Always covers the whole tool, but of a shell only the one command."""
    if question.kind != "approval" or not (answer.grant or answer.always):
        return None
    if answer.grant:
        return answer.grant
    if question.name == PLAN_TOOL:
        # A sub-agent's plan must not loosen the session above it.
        return FULL_ACCESS if "/" not in question.id else None
    arguments = answer.arguments or question.arguments
    if "command" not in arguments:
        return question.name if re.fullmatch(r"[^\s()]+", question.name) else None
    from gofer.extensions._offered_grants import exact_rule

    exact = exact_rule(question.name, "command", arguments["command"])
    with_needs = (
        rule for rule in question.grants if exact and rule.startswith(f"{exact[:-1]}, needs=")
    )
    return next(with_needs, exact) if answer.arguments is None else exact
