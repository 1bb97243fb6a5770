"""The errors that mean "the input is wrong", as opposed to "Pilotage is"."""

import difflib
from collections.abc import Iterable


class BadInput(ValueError):
    """Something that a user supplied cannot be used. The message says what and why."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error, naming the valid word nearest to a wrong one."""
    by_lower = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word[:100].lower(), by_lower, n=1, cutoff=0.5):
        return f" Did you mean {by_lower[nearest[0]]!r}?"
    if 0 < len(by_lower) <= 30:
        return f" Choose from: {', '.join(sorted(by_lower.values()))}."
    return ""


def quoted(value: object) -> str:
    """A user's value, short enough to put in a message."""
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
