"""Tells the standard logger "gofer.run" what a run does: at INFO in outline, at DEBUG in full."""

import logging
from typing import Any

from gofer import Event, Extension, Run
from gofer import events as ev
from gofer._core import codec
from gofer._secrets import MASK, looks_secret, mask

logger = logging.getLogger("gofer.run")


class Logging(Extension):
    def on_event(self, run: Run, event: Event) -> None:
        extra = {"session": run.session_id, "event": event.type}
        if outline := _outline(event):
            logger.info("%r: %s", run.session_id, mask(outline), extra=extra)
        if logger.isEnabledFor(logging.DEBUG):
            logger.debug("%r: %s", run.session_id, codec.dumps(record(event)).decode(), extra=extra)


def _outline(event: Event) -> str:
    match event:
        case ev.RunStarted():
            return f"run started on {event.model}"
        case ev.ModelReplied(usage=usage):
            tokens = f"{usage.input_tokens} tokens in, {usage.output_tokens} out"
            return f"{event.model} replied in {event.duration:.2f} s ({tokens})"
        case ev.ToolEnded():
            return f"{event.name!r} {event.outcome} in {event.duration:.2f} s"
        case ev.Compacted():
            return f"history replaced ({event.reason})"
        case ev.RunEnded():
            return f"run ended: {event.status}" + (f" {event.reason!r}" if event.reason else "")
    return ""


def record(event: Event) -> dict[str, Any]:
    """An event as JSON data, without secrets and without the bytes of media."""
    data: dict[str, Any] = cleaned(event.to_dict())
    return data


def cleaned(value: Any, in_arguments: bool = False) -> Any:
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, list | tuple):
        return [cleaned(item, in_arguments) for item in value]
    if not isinstance(value, dict):
        return value
    if value.get("type") == "media" and not in_arguments:
        value = {key: item for key, item in value.items() if key != "data"}
    return {
        key: MASK
        if in_arguments and isinstance(item, str) and _names_a_secret(str(key))
        else cleaned(item, in_arguments or key == "arguments")
        for key, item in value.items()
    }


def _names_a_secret(key: str) -> bool:
    name = key.lower().replace("-", "_")
    return name in ("authorization", "cookie") or (name != "key" and looks_secret(name))
