"""Wording that error messages share."""

import re
import sys
from collections.abc import Iterable


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them all."""
    import difflib

    names = sorted(known)
    if near := difflib.get_close_matches(name.lower(), names, n=1):
        return f'Did you mean "{near[0]}"?'
    return f"Choose from: {', '.join(names)}." if names else "There are none."


def missing_extra(extra: str, purpose: str) -> str:
    """What to say when an optional dependency cannot be imported."""
    return f'{purpose} needs the extra "{extra}". Run: {_installer()} {_packages_of(extra)}'


def _installer() -> str:
    """The `pip` on the PATH may belong to another Python, and uv's environments have none."""
    import shlex
    from importlib.util import find_spec
    from subprocess import list2cmdline

    python = (list2cmdline if sys.platform == "win32" else shlex.join)([sys.executable])
    return f"{python} -m pip install" if find_spec("pip") else f"uv pip install --python {python}"


def _packages_of(extra: str) -> str:
    """gofer itself is not named: its clone or wheel may be gone, and PyPI's is a stranger's."""
    from importlib.metadata import PackageNotFoundError, requires

    try:
        needs = requires("gofer") or []
    except PackageNotFoundError:
        needs = []
    found = (re.fullmatch(rf"(.+); extra == .{extra}.", need) for need in needs)
    return " ".join(f'"{match[1]}"' for match in found if match) or f'"CLONE_OF_GOFER[{extra}]"'
