"""`write` and `edit`."""

import os
import re
import threading
import zlib
from pathlib import Path
from typing import Any

from gofer import Context, Denied, GoferError
from gofer._secrets import MASK, mask
from gofer._util.atomic import held, write_atomically
from gofer.events import CallWaiting
from gofer.extensions._confined import ConfinedTool
from gofer.tools import _file_text as files
from gofer.tools._common import FLAG, TEXT, arguments, cut, failing_unasked
from gofer.tools._confine import explained, locate, needs_approval, open_file, rooted
from gofer.tools._near_miss import text_hint

MAX_EDIT_BYTES = 20_000_000
_CONTEXT, _MAX_CHANGED_LINES, _MAX_DIFFED_LINES = 3, 2000, 20_000
_PROTECTED = "holds settings or code that git or gofer runs."
_editing = threading.Lock()  # sessions that share a workspace must not lose each other's edits


class FileChange(ConfinedTool):
    """A tool that changes the one file at `path`."""

    def change(self, input: dict[str, Any], old: bytes) -> tuple[bytes, str]:
        """The file's new content, and what to tell the model."""
        raise NotImplementedError

    def reaches_whole_file(self, input: dict[str, Any]) -> bool:
        """Whether the call could overwrite text that it does not name."""
        return True

    def load(self, real: Path) -> bytes:
        with open_file(real) as file:
            return file.read(MAX_EDIT_BYTES + 1)

    def must_ask(self, input: dict[str, Any], context: Context) -> str | None:
        try:
            protected = needs_approval(*rooted(input["path"], context))
        except GoferError:  # the call will be refused
            return None
        return f"{input['path']} {_PROTECTED}" if protected else None

    def preview(self, input: dict[str, Any], context: Context) -> str:
        """The diff. A call that is sure to fail does so here, before anybody is asked."""
        path = input["path"]
        with failing_unasked(), explained(path):
            old = self.load(_target(path, context))
            return _diff(path, old, self.change(input, old)[0])

    def execute(self, input: dict[str, Any], context: Context) -> str:
        path = input["path"]
        with explained(path), _editing:
            real = _target(path, context)
            if context.read_only:
                raise Denied("The workspace is read-only.")
            if not context.approved and needs_approval(*rooted(path, context), real):
                raise Denied(f"{path} {_PROTECTED} Changing it needs the user's approval.")
            data, message = self.change(input, old := self.load(real))
            if data != old and self.reaches_whole_file(input):
                _refuse_if_changed(path, old, _diff_shown(context))
            with held(real, make_folders=True) as same:
                write_atomically(same, data)
        return message


class Write(FileChange):
    name = "write"
    description = "Create or overwrite a file, and its folders. Keeps line endings and encoding."
    input_schema = arguments({"path": TEXT, "content": TEXT})
    effect = "idempotent"

    def load(self, real: Path) -> bytes:
        return super().load(real) if real.exists() else b""

    def change(self, input: dict[str, Any], old: bytes) -> tuple[bytes, str]:
        path, content = input["path"], _valid(input["content"])
        try:
            before = files.text_of(old, path)
        except GoferError:  # what is no text has no form to keep
            before, old = "", b""
        if MASK in content and mask(before) != before:
            raise GoferError(f"{MASK} stands for a value that this would erase. Use edit.")
        if old.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")):
            content = content.removeprefix("\ufeff")  # the file keeps its own mark
        after = files.with_line_ends(files.with_stray_bytes(content, before), before)
        files.refuse_mixed_encodings(before, after, path)
        data = files.bytes_of(after, old)
        converted = files.STRAY.search(before) and not files.STRAY.search(after)
        note = " It was in another encoding, and is now UTF-8." if converted else ""
        return data, f"Wrote {len(data):,} bytes to {path}.{note}"


class Edit(FileChange):
    name = "edit"
    description = "Replace exact text in a file. old_text must occur once, unless replace_all."
    input_schema = arguments({"path": TEXT, "old_text": TEXT, "new_text": TEXT}, replace_all=FLAG)

    def reaches_whole_file(self, input: dict[str, Any]) -> bool:
        return bool(input.get("replace_all"))

    def change(self, input: dict[str, Any], old: bytes) -> tuple[bytes, str]:
        path = input["path"]
        wanted, new = (_valid(input[key]).replace("\r\n", "\n") for key in ("old_text", "new_text"))
        if not wanted:
            raise GoferError("old_text is empty. To make a file, use write.")
        if len(old) > MAX_EDIT_BYTES:
            raise GoferError(f"{path} is over {MAX_EDIT_BYTES:,} bytes. Use bash.")
        before = files.text_of(old, path)
        usual = files.usual_line_end(before)

        def replacement(match: re.Match[str]) -> str:
            # Each line keeps the ending that it had; further lines take the last one.
            endings = re.findall(r"\r?\n", match[0]) or [usual]
            *lines, last = files.with_stray_bytes(new, match[0]).split("\n")
            ended = (line + endings[min(i, len(endings) - 1)] for i, line in enumerate(lines))
            return "".join(ended) + last

        after, count = re.subn(files.pattern_for(wanted), replacement, before)
        if count == 0:
            hint = text_hint(files.visible(before), wanted) or "Read it and copy the text exactly."
            note = f"\n{files.NOT_UTF8}" if files.STRAY.search(before) else ""
            raise GoferError(f"old_text is not in {path}. {hint}{note}")
        if count > 1 and not input.get("replace_all"):
            raise GoferError(
                f"old_text is in {path} {count} times. Add the lines around it, or set replace_all."
            )
        files.refuse_mixed_encodings(before, after, path)
        places = f" in {count} places" if count > 1 else ""
        return files.bytes_of(after, old), f"Edited {path}{places}."


def _target(path: str, context: Context) -> Path:
    real = locate(*rooted(path, context))
    if path.endswith("/") or (real.exists() and not real.is_file()):
        raise GoferError(f"{path} is not a regular file. Give a file's path.")
    if real.exists() and not os.access(real, os.W_OK):
        raise GoferError(f"{path} is read-only.")
    if not (folder := next(above for above in real.parents if above.exists())).is_dir():
        raise GoferError(f"{path} cannot be made, since {folder.name} is no folder.")
    return real


def _valid(text: str) -> str:
    if found := re.search("[\ud800-\udfff]", text):
        raise GoferError(f"A file cannot hold {found[0]!a}, which is half of a character.")
    return text


def _heading(path: str, old: bytes) -> str:
    """A diff's first line. Its checksum says which content the diff was made from."""
    return f"--- {path}\t{zlib.crc32(old):08x}\n"


def _diff_shown(context: Context) -> str:
    """Also where the person edited the arguments, which leaves no `approved_preview`."""
    waits = context.run.state.all(CallWaiting) if context.run and context.approved else []
    asked = [q for wait in waits for q in wait.pending if q.id == context.call_id]
    return asked[-1].preview if asked else ""


def _refuse_if_changed(path: str, old: bytes, approved: str) -> None:
    if approved.startswith(f"--- {path}\t") and not approved.startswith(_heading(path, old)):
        raise GoferError(
            f"{path} has changed since the user was shown the diff, so nothing was written. "
            "Read it again, and make your change to what it holds now."
        )


def _diff(path: str, old: bytes, new: bytes) -> str:
    body = "\n".join(_hunks(_lines(old, path), _lines(new, path))) or "(No line's text changes.)"
    return cut(f"{_heading(path, old)}+++ {path}\n{body}")


def _hunks(before: list[str], after: list[str]) -> list[str]:
    """difflib takes quadratic time, so it is spared the lines that both begin and end with."""
    import difflib

    start = max(_shared_lines(before, after) - _CONTEXT, 0)
    before, after = before[start:], after[start:]
    end = max(_shared_lines(before[::-1], after[::-1]) - 2 * _CONTEXT, 0)
    before, after = before[: len(before) - end], after[: len(after) - end]
    if len(before) > _MAX_DIFFED_LINES or len(set(before) ^ set(after)) > _MAX_CHANGED_LINES:
        heading = f"@@ -{start + 1},{len(before)} +{start + 1},{len(after)} @@ are rewritten as"
        return [heading, *(f"+{line}" for line in after)]

    def renumbered(heading: str) -> str:
        return re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + start), heading)

    lines = list(difflib.unified_diff(before, after, n=_CONTEXT, lineterm=""))[2:]
    return [renumbered(line) if line.startswith("@@") else line for line in lines]


def _shared_lines(one: list[str], other: list[str]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


def _lines(data: bytes, path: str) -> list[str]:
    try:
        text = files.visible(files.text_of(data, path))
    except GoferError as error:
        return [f"({error})"]
    return text.removesuffix("\n").split("\n") if text else []
