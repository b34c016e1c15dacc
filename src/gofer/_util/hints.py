"""Wording that error messages share."""

import re
import sys
from collections.abc import Iterable


def nearest(name: str, known: Iterable[str], likeness: float = 0.6) -> str | None:
    """The known name that is most like this one, if any is at least that alike."""
    import difflib

    return next(iter(difflib.get_close_matches(name, known, 1, likeness)), None)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them all."""
    names = sorted(known)
    if (near := nearest(name.lower(), names)) is not None:
        return f'Did you mean "{near}"?'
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
