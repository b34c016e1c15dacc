"""What the host itself says in a chat."""

import json
import re
import unicodedata
from collections.abc import Sequence
from datetime import tzinfo
from typing import Any

from gofer import Event, Pending
from gofer._config.zones import spelled
from gofer.channels._records import digest, wakes_at
from gofer.events import CallAnswered, RunEnded

HELP = """Write to me, and I answer. A message while I work steers me.

/new starts a new conversation
/stop stops the work under way
/status shows what is going on
/model NAME changes the model
/compact shortens the conversation
/timezone NAME sets the time zone
/approve and /reject answer a request"""
SILENCE = "NOTHING_TO_REPORT"  # the answer of a job that has nothing to tell its chat
_LONGEST_PREVIEW = 12_000


def code_for(session: str, question: str) -> str:
    """Names a question in few enough characters for a button or a typed command."""
    return digest(session, question)[:8]


def question(pending: Pending) -> str:
    if pending.kind == "input":
        text = pending.question or f"`{pending.name}` needs an answer."
        return text + _how_to_answer(pending.schema or {"type": "string"})
    shown = _visible(pending.preview or json.dumps(pending.arguments, indent=1, ensure_ascii=False))
    text = f"May I run `{pending.name}`? {pending.question}".strip()
    text += f"\n```\n{shown[:_LONGEST_PREVIEW].rstrip()}\n```"
    if (hidden := len(shown) - _LONGEST_PREVIEW) > 0:
        text += f"\n**{hidden:,} more characters are not shown.**"
    return text


def _how_to_answer(schema: dict[str, Any]) -> str:
    if choices := schema.get("enum"):
        return f"\nAnswer with one of: {', '.join(map(str, choices))}"
    if schema.get("type") == "boolean":
        return "\nAnswer with true or false."
    if schema.get("type") in ("string", "integer", "number"):
        return ""
    return f"\nAnswer with JSON that fits this schema:\n```json\n{json.dumps(schema)}\n```"


def state(status: str, events: Sequence[Event], has_questions: bool, place: tzinfo) -> str:
    if status == "running":
        return "Working."
    if has_questions:
        return "Waiting for you."
    if at := wakes_at(events):
        return f"Waiting until {spelled(at, place)}."
    return "Waiting for a signal." if status == "waiting" else "Ready."


def _visible(text: str) -> str:
    """Nothing in what a person approves may hide, reorder text or end the code block."""

    def spell(found: re.Match[str]) -> str:
        hides = unicodedata.category(found[0]) in ("Cc", "Cf", "Cs")
        return ascii(found[0])[1:-1] if hides else found[0]

    return re.sub(r"`(?=``)", "`\u200b", re.sub(r"[^\n\t -~]", spell, text.replace("\r\n", "\n")))


def verdict(answer: CallAnswered | None) -> str:
    if answer is None:
        return "No longer needed."
    return ("Approved" if answer.approved else "Rejected") + (
        f" by `{answer.by}`." if answer.by else "."
    )


def ending(end: RunEnded, *, said: bool) -> str:
    """What a run's end adds. With `said`, the model's own words have been sent already."""
    if end.status == "waiting":
        return ""
    if end.status == "cancelled":
        return "Stopped."
    if end.status == "failed" and end.until:
        return f"I will try again by myself. For now: {end.reason}"
    if end.status == "failed":
        return f"That failed: {end.reason}"
    words = "" if said else end.text
    if end.status == "limit":
        return f"{words}\n\nI stopped early. {end.reason}".strip()
    if not said and end.text.strip(' \n.*`"[]').upper().replace(" ", "_") == SILENCE:
        return ""
    if end.text.strip():
        return words
    if end.output is not None:
        return f"```json\n{json.dumps(end.output, indent=1, ensure_ascii=False)}\n```"
    return "The model declined to answer." if end.reason == "refusal" else "Done." if said else ""
