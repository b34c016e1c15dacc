"""An audit log: the events of all sessions in one file of JSON lines."""

import os
from datetime import UTC, datetime
from pathlib import Path

from gofer import Event, Extension, Run
from gofer._core import codec
from gofer.errors import UsageError
from gofer.events import RunEnded, RunStarted
from gofer.extensions._logging import record


class Audit(Extension):
    """Appends every event of an agent and its sub-agents to `path`, with secrets masked."""

    def __init__(self, path: str | Path) -> None:
        self._path = Path(path).expanduser().absolute()

    async def start(self, run: Run) -> None:
        try:
            self._append(b"")
        except OSError as error:
            raise UsageError(
                f"Cannot write the audit log {self._path}: {error.strerror}."
            ) from None

    def on_event(self, run: Run, event: Event) -> None:
        key, events = (Audit, self._path), run.state.events
        written = run.data.get(key)
        if written is None:
            # Messages and approvals that came in while nothing ran are written now.
            written = event.seq - 1
            while written and not isinstance(events[written - 1], RunStarted | RunEnded):
                written -= 1
        if lines := [self._line(run, each) for each in events[written : event.seq]]:
            run.data[key] = written
            self._append(b"".join(lines))
            run.data[key] = event.seq

    def for_subagent(self, run: Run) -> Extension:
        return self

    def _line(self, run: Run, event: Event) -> bytes:
        time = datetime.fromtimestamp(event.at, UTC).isoformat(timespec="milliseconds")
        about = {"time": time, "session": run.session_id, "agent": run.agent.name, "user": run.user}
        return codec.dumps({**about, "event": record(event)}) + b"\n"

    def _append(self, lines: bytes) -> None:
        # Opened each time, so that the file can be rotated; one write keeps processes apart.
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with open(self._path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(lines)
