"""Files from a chat to the agent, and from the agent to the chat."""

import asyncio
import mimetypes
import re
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gofer import Context, Event, Extension, GoferError, Media, Run, Session, tool
from gofer._secrets import mask
from gofer._util.atomic import write_atomically
from gofer._util.textfile import to_text
from gofer._util.threads import in_thread
from gofer.channels._channel import Attachment, ChannelError
from gofer.channels._claim import describe
from gofer.channels._records import digest
from gofer.errors import UsageError
from gofer.events import SessionStarted
from gofer.tools._confine import explained, locate, open_file

MAX_BYTES = 20_000_000
_LONGEST_TEXT = 100_000
_DOWNLOAD_SECONDS = 120
# By content, since a model's provider refuses an image whose stated type is wrong.
_SIGNATURES = {
    rb"\x89PNG\r\n": "image/png",
    rb"\xff\xd8\xff": "image/jpeg",
    rb"GIF8[79]a": "image/gif",
    rb"(?s)RIFF....WEBP": "image/webp",
    rb"%PDF-": "application/pdf",
}


class FileSent(Event):
    """The agent hands a file to its chat. The model does not see the content."""

    call_id: str
    file: Media


async def fetch(file: Attachment) -> Media:
    name = _plain_name(file.name)
    _check_size(name, file.size)
    try:
        data = await asyncio.wait_for(file.read(), _DOWNLOAD_SECONDS)
    except Exception as error:
        advice = "" if isinstance(error, ChannelError) and error.permanent else " Send it again."
        raise GoferError(f"Cannot fetch {name}.{advice} ({describe(error)})") from None
    _check_size(name, len(data))
    return Media(file.media_type, data, name=name)


async def take_in(file: Media, session: Session[Any], key: str) -> str | Media:
    """An image, a PDF or a short text goes to the model; anything else to the workspace."""
    name, data = file.name, file.data
    for signature, media_type in _SIGNATURES.items():
        if re.match(signature, data):
            return Media(media_type, data, name=name)
    if len(data) <= _LONGEST_TEXT and (text := _as_text(data)) is not None:
        return f"\n\n[The attached file {name}:]\n{text}"
    workspace = Path(session.agent.workspace or ".").expanduser().resolve()
    path = Path("uploads", digest(session.id, key, len(data))[:12], name)
    try:
        await in_thread(_store, workspace, path, data)
    except OSError as error:
        raise GoferError(f"Cannot save {name} in the workspace: {error.strerror}.") from None
    return f"\n\n[An attached file of {len(data):,} bytes is in the workspace: {path.as_posix()}]"


def named(file: Media) -> Media:
    name = file.name or "file" + (mimetypes.guess_extension(file.media_type) or "")
    return replace(file, name=_plain_name(name))


def _plain_name(name: str) -> str:
    name = re.sub(r"[^\w.+() -]", "_", re.split(r"[/\\]", name)[-1])
    return name.encode()[-120:].decode(errors="ignore").strip(". ") or "file"


def _check_size(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise UsageError(f"{name} is larger than the limit of {MAX_BYTES // 1_000_000} MB.")


def _as_text(data: bytes) -> str | None:
    try:
        text = to_text(data)
    except UnicodeDecodeError:
        return None
    return None if re.search("[\0-\x06]", text) else text.replace("\r\n", "\n")


def _store(workspace: Path, path: Path, data: bytes) -> None:
    target = workspace / path
    if target.resolve() != target:
        raise UsageError(f"Cannot save {path.name}: uploads/ in the workspace holds a link.")
    write_atomically(target, data)


@tool(effect="read")
async def send_file(path: str, context: Context) -> str:
    """Send a file from the workspace to the person in the chat."""
    file = await in_thread(_load, path, context)
    sent = context.run.state.all(FileSent) if context.run else ()
    if not any(event.call_id == context.call_id for event in sent):  # a crash repeats the call
        await context.emit(FileSent(context.call_id, file))
    return f"Sent {file.name}."


def _load(path: str, context: Context) -> Media:
    real = locate(path, context.workspace)
    with explained(path), open_file(real) as file:
        data = file.read(MAX_BYTES + 1)
    _check_size(path, len(data))
    if not data:
        raise UsageError(f"{path} is empty, and chats take no empty file.")
    data = mask(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    media_type = mimetypes.guess_type(real.name)[0] or "application/octet-stream"
    return Media(media_type, data, name=real.name)


class SendFile(Extension):
    """Offers `send_file` to sessions that have a chat."""

    async def start(self, run: Run) -> None:
        if any(opening.meta.get("chat") for opening in run.state.all(SessionStarted)):
            run.add_tools(send_file)


SEND_FILE = SendFile()
