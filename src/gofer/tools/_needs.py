"""A command's `needs`: what it asks for beyond the sandbox."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gofer import Context
from gofer._config.settings import home
from gofer._sandbox import repository
from gofer._sandbox.paths import is_protected, is_secret, is_within
from gofer._util.hints import did_you_mean
from gofer.errors import InvalidValue
from gofer.tools._confine import added_folders

_FORMS = ("network", "no_sandbox", "read:PATH", "write:PATH")
MAX_NEEDS = 32


def check_needs(needs: Sequence[str]) -> None:
    if len(needs) > MAX_NEEDS:
        raise InvalidValue(f"needs has more than {MAX_NEEDS} entries. Name a folder instead.")
    for need in needs:
        kind, _, path = need.partition(":")
        if need not in _FORMS[:2] and not (kind in ("read", "write") and path.strip()):
            raise InvalidValue(f'Unknown need "{need}". {did_you_mean(need, _FORMS)}')
        if not path.isprintable():
            raise InvalidValue(f"The need {need!a} holds a character that a path cannot.")


@dataclass
class Needs:
    """Paths are real and absolute. Those that the sandbox opens anyway are left out."""

    network: bool = False
    no_sandbox: bool = False
    read: list[str] = field(default_factory=list)
    write: list[str] = field(default_factory=list)
    protected: list[str] = field(default_factory=list)  # those of `write` that git or gofer obeys
    changes: bool = False  # it says that it does more than read

    @classmethod
    def of(cls, given: Sequence[str], context: Context) -> "Needs":
        needs = cls("network" in given, "no_sandbox" in given)
        needs.changes = any(not need.startswith("read:") for need in given)
        for kind, _, path in (need.partition(":") for need in dict.fromkeys(given)):
            if path:
                needs._add(kind, path.strip(), context)
        return needs

    def _add(self, kind: str, path: str, context: Context) -> None:
        workspace = context.workspace
        real = os.path.realpath(workspace / os.path.expanduser(path.replace("$HOME", "~", 1)))
        opened, found = [workspace, *added_folders(context)], repository.find(workspace)
        roots = [*opened, *([found.top] if found else ())]
        names = [os.path.relpath(real, root) for root in roots]
        is_file = os.path.isfile(real) or (not os.path.exists(real) and bool(Path(real).suffix))
        if kind == "write" and any(is_protected(name, not is_file) for name in names):
            self.protected.append(real)
        elif any(is_within(real, folder) for folder in opened):
            is_alias = os.path.islink(workspace / path)  # perhaps of a secret or protected file
            if not (is_alias or is_secret(names[0]) or is_within(real, home().resolve())):
                return
        (self.read if kind == "read" else self.write).append(real)

    def as_list(self) -> list[str]:
        named = [name for name in _FORMS[:2] if getattr(self, name)]
        return [*named, *(f"read:{p}" for p in self.read), *(f"write:{p}" for p in self.write)]

    def check_paths(self) -> None:
        for path in self.read:
            if not os.path.exists(path):
                raise InvalidValue(f"needs names {path}, which does not exist.")
        for path in (*self.read, *self.write):
            if path == "/" or any(is_within(path, system) for system in ("/proc", "/dev")):
                raise InvalidValue(f'The sandbox cannot open {path}. Ask for "no_sandbox".')

    def make_missing(self, workspace: Path) -> None:
        """A sandbox can open only what exists. A name with a suffix is taken for a file's."""
        for path in map(Path, self.write):
            if not path.exists() and str(path) not in self.protected:
                if not is_within(path, workspace):
                    (path.parent if path.suffix else path).mkdir(parents=True, exist_ok=True)
                    path.touch()
