"""Lists a tree as git sees it. As a program, it stands in for ripgrep; it imports nothing of gofer.

Usage: python _walk.py PATTERN PATH REPOSITORY
"""

import contextlib
import fnmatch
import io
import json
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

SKIPPED = (".git", ".hg", ".svn", ".jj", "node_modules", "__pycache__", ".venv")


class GlobPattern:
    """A pattern as in .gitignore: without a slash, it matches a name at any depth."""

    def __init__(self, pattern: str) -> None:
        pattern = pattern.replace("[^", "[!")
        parts = pattern.strip("/").split("/") if "/" in pattern else ["**", pattern]
        self.name = fnmatch.translate(parts[-1])
        self._parts = [None if p == "**" else re.compile(fnmatch.translate(p)) for p in parts]

    def matches(self, path: str) -> bool:
        names, last = path.split("/"), self._parts[-1]
        if last and not last.match(names[-1]):
            return False
        reached = {0}  # how many names the parts so far may have used up
        for count, part in enumerate(self._parts, 1):
            if part:
                reached = {i + 1 for i in reached if i < len(names) and part.match(names[i])}
            elif reached:
                reached = set(range(min(reached) + (count == len(self._parts)), len(names) + 1))
        return len(names) in reached


class Ignores:
    """One folder's .gitignore."""

    def __init__(self, root: str, folder: str) -> None:
        self._folder = folder
        self._rules: list[tuple[GlobPattern, bool, bool]] = []
        path = os.path.join(root, folder, ".gitignore")
        if os.path.isfile(path):
            with (
                contextlib.suppress(OSError),
                open(path, encoding="utf-8-sig", errors="replace", newline="") as file,
            ):
                for line in file.read(1 << 18).split("\n"):
                    # Only what git strips: macOS's usual rule "Icon\r\r" must not hide "Icon".
                    self._add(line.removesuffix("\r").rstrip(" "))
        names = "|".join(glob.name for glob, _, _ in self._rules)
        self.may_match = re.compile(names).match if names else None

    def _add(self, line: str) -> None:
        pattern = re.sub(r"\\(.)", _literal, line.removeprefix("!").rstrip("/"))
        # With an open bracket, git matches nothing and fnmatch takes quadratic time.
        has_open_bracket = any(part.rfind("[") > part.rfind("]") for part in pattern.split("/"))
        if pattern and line[0] != "#" and not has_open_bracket:
            self._rules.insert(0, (GlobPattern(pattern), line[0] != "!", line.endswith("/")))

    def verdict(self, path: str, is_folder: bool) -> bool | None:
        for glob, ignored, only_folders in self._rules:
            if (is_folder or not only_folders) and glob.matches(path[len(self._folder) :]):
                return ignored
        return None


def _literal(escape: re.Match[str]) -> str:
    return f"[{escape[1]}]" if escape[1] in "*?[" else escape[1]


def walk(
    root: str,
    start: str = "",
    known: dict[str, Ignores] | None = None,
    skip: Callable[[str], bool] = lambda path: False,
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Each entry below `start` that is not ignored, with its path from `root`. No link is followed.

    Walks that share `known` ignore the same paths, even if a .gitignore changes between them.
    """
    rules = {} if known is None else known

    def with_own(above: Sequence[Ignores], folder: str) -> Sequence[Ignores]:
        own = rules[folder] = rules.get(folder) or Ignores(root, folder)
        return [own, *above] if own.may_match else above

    above: Sequence[Ignores] = ()
    folder = ""
    for name in start.split("/") if start else ():
        above, folder = with_own(above, folder), f"{folder}{name}/"
    stack = [(folder, above)]
    while stack:
        folder, above = stack.pop()
        above = with_own(above, folder)
        with contextlib.suppress(OSError), os.scandir(os.path.join(root, folder)) as entries:
            for entry in entries:
                path, is_folder = folder + entry.name, entry.is_dir(follow_symlinks=False)
                if entry.name in SKIPPED or _is_ignored(above, path, entry.name, is_folder):
                    continue
                if not skip(path):
                    yield path, entry
                    if is_folder:
                        stack.append((f"{path}/", above))


def walk_in(repository: str, workspace: str, start: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """`walk` from the workspace, under the .gitignore files of the folders above it too."""
    above = "".join(f"{name}/" for name in Path(workspace).relative_to(repository).parts)
    for path, entry in walk(repository, (above + ("" if start == "." else start)).rstrip("/")):
        yield path[len(above) :], entry


def _is_ignored(rules: Sequence[Ignores], path: str, name: str, is_folder: bool) -> bool:
    for ignores in rules:
        if ignores.may_match and ignores.may_match(name):
            if (verdict := ignores.verdict(path, is_folder)) is not None:
                return verdict
    return False


def _search(pattern: re.Pattern[str], path: str) -> None:
    with contextlib.suppress(OSError, UnicodeError), open(path, "rb") as file:
        # As `to_text` in gofer._util.textfile does, but a block at a time.
        encoding = json.detect_encoding(file.peek(4)[:4])
        if encoding.endswith(("-le", "-be")):  # NUL bytes without a byte-order mark
            return
        number = 0
        with io.TextIOWrapper(file, encoding, "surrogateescape", "\n") as source:
            while (block := source.read(1 << 20) + source.readline(1 << 20)) and "\0" not in block:
                text = block.replace("\r\n", "\n")
                if pattern.search(text):
                    for index, line in enumerate(text.removesuffix("\n").split("\n"), number + 1):
                        if pattern.search(line):
                            found = f"\0{index}:{line[:1000]}\n".encode(errors="surrogateescape")
                            os.write(1, os.fsencode(path) + found)
                number += block.count("\n")


def main(pattern: str, start: str, repository: str) -> None:
    try:
        compiled = re.compile(pattern, re.M)
    except (re.error, OverflowError, RecursionError) as error:
        sys.exit(f"regex parse error: {error}")
    if os.path.isfile(start):
        return _search(compiled, start)
    for path, entry in walk_in(repository, os.getcwd(), start):
        if entry.is_file(follow_symlinks=False):
            _search(compiled, path)
    return None


if __name__ == "__main__":
    main(*sys.argv[1:])
