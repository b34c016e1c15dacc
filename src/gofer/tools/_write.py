"""`write` and `edit`."""

import os
import re
import threading
from pathlib import Path
from typing import Any

from gofer import Context, Denied, GoferError, Tool
from gofer._secrets import MASK, mask
from gofer._util.atomic import write_atomically
from gofer.tools._common import FLAG, TEXT, arguments, cut
from gofer.tools._confine import explained, locate, needs_approval, open_file
from gofer.tools._read import encoding_of

MAX_EDIT_BYTES = 20_000_000
_MAX_DIFFED_LINES = 2000  # difflib takes quadratic time
_editing = threading.Lock()  # sessions that share a workspace must not lose each other's edits


class FileChange(Tool):
    """A tool that changes the one file at `path`."""

    def change(self, input: dict[str, Any], real: Path) -> tuple[bytes, str]:
        """The file's new content, and what to tell the model."""
        raise NotImplementedError

    def must_ask(self, input: dict[str, Any], context: Context) -> str | None:
        try:
            protected = needs_approval(input["path"], context.workspace)
        except GoferError:  # the call will be refused
            return None
        return (
            f"{input['path']} holds settings or code that git or gofer runs." if protected else None
        )

    def preview(self, input: dict[str, Any], context: Context) -> str:
        path = input["path"]
        try:
            with explained(path):
                real = locate(path, context.workspace)
                old = _load(real) if real.exists() else b""
                return _diff(path, _decode(old)[0], _decode(self.change(input, real)[0])[0])
        except GoferError as error:
            return f"This call will fail: {error}"

    def execute(self, input: dict[str, Any], context: Context) -> str:
        path = input["path"]
        with explained(path), _editing:
            real = locate(path, context.workspace)
            if context.read_only:
                raise Denied("The workspace is read-only.")
            if not context.approved and (reason := self.must_ask(input, context)):
                raise Denied(f"{reason} Changing it needs the user's approval.")
            if path.endswith("/") or (real.exists() and not real.is_file()):
                raise GoferError(f"{path} is not a regular file. Give a file's path.")
            if real.exists() and not os.access(real, os.W_OK):
                raise GoferError(f"{path} is read-only.")
            data, message = self.change(input, real)
            write_atomically(real, data)
        return message


class Write(FileChange):
    name = "write"
    description = "Create or overwrite a file."
    input_schema = arguments({"path": TEXT, "content": TEXT})
    effect = "idempotent"

    def change(self, input: dict[str, Any], real: Path) -> tuple[bytes, str]:
        if (
            MASK in input["content"]
            and real.exists()
            and mask(old := _decode(_load(real))[0]) != old
        ):
            raise GoferError(f"{MASK} stands for a value that this would erase. Use edit.")
        data = _encode(input["content"], "utf-8")
        return data, f"Wrote {len(data):,} bytes to {input['path']}."


class Edit(FileChange):
    name = "edit"
    description = "Replace exact text in a file."
    input_schema = arguments({"path": TEXT, "old_text": TEXT, "new_text": TEXT}, replace_all=FLAG)

    def change(self, input: dict[str, Any], real: Path) -> tuple[bytes, str]:
        path = input["path"]
        old, new = (str(input[key]).replace("\r\n", "\n") for key in ("old_text", "new_text"))
        if not old:
            raise GoferError("old_text is empty. To make a file, use write.")
        text, encoding = _decode(_load(real))
        usual = "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"

        def replacement(match: re.Match[str]) -> str:
            # Each line keeps the ending that it had; further lines take the last one.
            endings = re.findall(r"\r?\n", match[0]) or [usual]
            *lines, last = new.split("\n")
            ended = (line + endings[min(i, len(endings) - 1)] for i, line in enumerate(lines))
            return "".join(ended) + last

        text, count = re.subn(r"\r?\n".join(map(re.escape, old.split("\n"))), replacement, text)
        if count == 0:
            raise GoferError(f"old_text is not in {path}. Read the file and copy the text exactly.")
        if count > 1 and not input.get("replace_all"):
            raise GoferError(
                f"old_text is in {path} {count} times. Add the lines around it, or set replace_all."
            )
        return _encode(text, encoding), f"Edited {path}" + (
            f" in {count} places." if count > 1 else "."
        )


def _load(real: Path) -> bytes:
    with open_file(real) as file:
        if len(data := file.read(MAX_EDIT_BYTES + 1)) > MAX_EDIT_BYTES:
            raise GoferError(f"{real.name} is over {MAX_EDIT_BYTES:,} bytes. Use bash.")
    return data


def _decode(data: bytes) -> tuple[str, str]:
    """Text, and an encoding that gives the very same bytes back."""
    try:
        return data.decode(encoding_of(data)), encoding_of(data)
    except UnicodeDecodeError:
        return data.decode("latin-1"), "latin-1"


def _encode(text: str, encoding: str) -> bytes:
    try:
        return text.encode(encoding)
    except UnicodeEncodeError as error:
        raise GoferError(f"A {encoding} file cannot hold {text[error.start]!a}.") from None


def _diff(path: str, old: str, new: str) -> str:
    import difflib

    before, after = old.splitlines(), new.splitlines()
    if len(set(before) ^ set(after)) > _MAX_DIFFED_LINES and before:
        return cut(f"{path} is rewritten as:\n{new}")
    return cut("\n".join(difflib.unified_diff(before, after, path, path, lineterm="")))
