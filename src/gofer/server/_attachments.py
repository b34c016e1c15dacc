"""Files that a chat client sends inside its request, as parts of a message."""

import base64
import mimetypes
from collections.abc import Iterable
from urllib.parse import unquote_to_bytes

from msgspec import Struct

from gofer import Media
from gofer._util.media_types import VIEWABLE, plain_type
from gofer._util.textfile import to_text
from gofer.errors import UsageError

_UNTYPED = ("", "application/octet-stream")


class File(Struct):
    """`content` is a `data:` URL or bare base64. An address is never fetched."""

    content: str
    media_type: str = ""
    name: str = ""


def message_parts(parts: Iterable[str | File], *, is_new: bool = True) -> list[str | Media]:
    """Text and media. In an earlier message, a file that cannot be read becomes a note.

    Clients send such a message again with every later one, so a refusal would end the chat.
    """
    found: list[str | Media] = []
    for part in parts:
        try:
            found.append(part if isinstance(part, str) else _read(part))
        except UsageError as error:
            if is_new:
                raise
            found.append(f"\n[Left out: {error}]\n")
    return [part for part in found if isinstance(part, Media) or part.strip()]


def data_url(media: Media) -> str:
    return media.url or f"data:{media.media_type};base64,{base64.b64encode(media.data).decode()}"


def _read(file: File) -> str | Media:
    name = file.name[:255]
    label = f'The file "{name}"' if name else "An attached file"
    media_type, data = _decode(file.content)
    if not data:
        raise UsageError(
            f"{label} is empty, or is not inside the request. "
            "Send its content as a URL like data:image/png;base64,..."
        )
    declared = map(plain_type, (media_type, file.media_type))
    media_type = next((kind for kind in declared if kind not in _UNTYPED), "")
    media_type = media_type or mimetypes.guess_type(name.lower())[0] or ""
    if media_type in VIEWABLE or media_type.startswith("audio/"):
        return Media(media_type, data, name=name)
    try:
        if "\0" not in (text := to_text(data)):
            return f"\n[{label}]\n{text}\n[End of the file]\n"
    except UnicodeDecodeError:
        pass
    raise UsageError(
        f"{label} ({media_type[:100] or 'of no known type'}) cannot be read. "
        "Attach a PNG, JPEG, GIF, WebP, PDF, audio, or text in UTF-8."
    )


def _decode(content: str) -> tuple[str, bytes]:
    """The media type that a URL declares, and the bytes; none if they are not there."""
    header = ""
    if content[:5].lower() == "data:":
        header, _, content = content[5:].partition(",")
        if not header.lower().endswith(";base64"):
            return header, unquote_to_bytes(content.encode(errors="surrogatepass"))
    try:
        return header, base64.b64decode("".join(content.split()), validate=True)
    except ValueError:
        return header, b""
