"""Wording that error messages share."""

from collections.abc import Iterable

SOURCE_HINT = "in a clone of gofer"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them all."""
    import difflib

    names = sorted(known)
    if near := difflib.get_close_matches(name.lower(), names, n=1):
        return f'Did you mean "{near[0]}"?'
    return f"Choose from: {', '.join(names)}." if names else "There are none."


def missing_extra(extra: str, purpose: str) -> str:
    """What to say when an optional dependency cannot be imported."""
    return f'{purpose} needs the extra "{extra}". Run, {SOURCE_HINT}: pip install ".[{extra}]"'
