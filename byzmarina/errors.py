"""Errors that reach the user as one message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """Something the user can mend. The message names the cause."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """The nearest known name, or all of them when none is near."""
    names = sorted(known)
    nearest = get_close_matches(word.lower(), names, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(names)}"
