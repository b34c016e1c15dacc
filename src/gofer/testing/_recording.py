"""An exported session, and the lines by which two sessions are compared."""

import json
import logging
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from gofer import Event
from gofer import events as ev
from gofer._core import codec
from gofer._core.state import without_rewound
from gofer._util import textfile
from gofer.errors import StoreError, UsageError

MAX_BYTES = 200_000_000
REPLAYED = "replay"  # the source of feedback that only repeats the recording's


def read_export(path: str | Path) -> list[Event]:
    lines = textfile.read_text(path, MAX_BYTES).rstrip().split("\n")
    events: list[Event] = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            events.append(codec.decode(line))
        except StoreError as error:
            if number < len(lines) or not events or line.endswith("}"):
                raise UsageError(f"{path}:{number}: {error}") from None
            logging.getLogger("gofer").warning("%s ends in half a line, which is left out.", path)
            break
        if events[-1].seq != len(events):
            raise UsageError(f"{path}:{number}: event {len(events)} belongs here. Export it again.")
    if not events or not isinstance(events[0], ev.SessionStarted):
        raise UsageError(f"{path} holds no session. Make one with: gofer sessions export ID")
    return events


class Recording:
    def __init__(self, log: Sequence[Event]) -> None:
        self.events = events = without_rewound(log)
        self.replies = [e for e in events if isinstance(e, ev.ModelReplied)]
        self.starts = {e.call_id: e for e in events if isinstance(e, ev.ToolStarted)}
        self.ends = {e.call_id: e for e in events if isinstance(e, ev.ToolEnded)}
        self.answers = {e.id: e for e in events if isinstance(e, ev.CallAnswered)}
        waits = [e for e in events if isinstance(e, ev.CallWaiting)]
        questions = [(wait.call_id, question) for wait in waits for question in wait.pending]
        self.asked = {id for id, question in questions if question.id == id}
        self._paused = {id for id, question in questions if question.id != id}
        self._paused |= {wait.call_id for wait in waits if wait.signals}
        self.workflows = {id for id, start in self.starts.items() if start.workflow}
        self.handoffs = {
            end.call_id: handoff.agent
            for handoff, end in pairwise(events)
            if isinstance(handoff, ev.HandedOff) and isinstance(end, ev.ToolEnded)
        }
        starts = [e for e in reversed(events) if isinstance(e, ev.RunStarted)]
        self.instructions = next((e.instructions for e in starts if e.instructions is not None), "")
        self.tools: dict[str, Any] = next((e.tools for e in starts if e.tools is not None), {})

    def after(self, replies: int) -> list[Event]:
        """What happened between that many replies and the next."""
        positions = [0, *(reply.seq for reply in self.replies), float("inf")]
        return [e for e in self.events if positions[replies] < e.seq < positions[replies + 1]]

    def steps_of(self, call_id: str) -> list[Event]:
        """The starts and ends of a call's steps. One that had not ended is left waiting."""
        kinds = ev.ToolStarted | ev.CallWaiting | ev.ToolEnded
        steps = [e for e in self.events if isinstance(e, kinds) and e.parent == call_id]
        unfinished = dict.fromkeys(e.call_id for e in steps if e.call_id not in self.ends)
        return [*steps, *(ev.CallWaiting(id, (), call_id) for id in unfinished)]

    def ran(self, call_id: str) -> bool:
        """Whether the call got past the guards. A refusal takes no time."""
        end = self.ends[call_id]
        return end.duration > 0 or end.outcome == "completed" or call_id in self._paused

    def was_cut(self, call_id: str) -> bool:
        """Whether a crash, a cancel or a new message decided the call's fate, not the agent."""
        if (end := self.ends.get(call_id)) is None or end.outcome in ("cancelled", "unknown"):
            return True
        declined = end.outcome == "denied" and "new message" in end.text
        return declined and not self.ran(call_id) and call_id not in self.answers

    def lines(self, original: "Recording") -> Iterator[str]:
        """All that a replay must bring about again, for a diff."""
        yield from (f"instructions: {line}" for line in self.instructions.splitlines())
        for name, definition in sorted(self.tools.items()):
            text = json.dumps(definition, indent=2, sort_keys=True, ensure_ascii=False)
            yield from (f"tool {name}: {line[2:]}" for line in text.split("\n")[1:-1])
        answered = False
        for event in self.events:
            if isinstance(event, ev.ModelReplied):
                answered = not event.message.tool_calls
                yield from (f"model: {line}" for line in event.text.splitlines())
                for call in event.message.tool_calls:
                    yield f"call {call.name}({_json(call.arguments)})"
                    if call.name in original.tools and not original.was_cut(call.id):
                        yield from self._fate(call.id, call.arguments, original)
            elif isinstance(event, ev.Feedback) and answered and self is not original:
                if event.source != REPLAYED:
                    yield f"the answer is sent back: {event.text}"

    def _fate(self, id: str, arguments: Any, original: "Recording") -> Iterator[str]:
        if id in self.asked:
            yield "  waits for approval"
        if (end := self.ends.get(id)) is None:
            yield "  never ends"
        elif self.ran(id):
            used = self.starts[id].arguments
            yield "  runs" if used == arguments else f"  runs with {_json(used)}"
            if id in original.workflows:
                yield f"  {end.outcome}: {end.text}"
        else:  # the words of a refusal may change, but a new one needs explaining
            yield f"  is refused: {end.text}" if original.ran(id) else "  is refused"


def _json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, ensure_ascii=False)
