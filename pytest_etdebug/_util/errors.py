"""The one exception that the package raises for bad input, and helpers to word it."""

import difflib
from collections.abc import Iterable


class ETDebugError(Exception):
    """The input can't be used. The message names the cause and needs no traceback."""


class Unsupported(ETDebugError):
    """The backend says that it does not handle this model."""


def nearest(word: object, choices: Iterable[str]) -> str:
    """A sentence, with a leading space, that suggests the choice closest to a mistyped word."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(str(word).lower(), by_lowercase, n=1, cutoff=0.5)
    return f" Did you mean {by_lowercase[close[0]]!r}?" if close else ""


def unknown(what: str, word: object, choices: Iterable[str]) -> str:
    choices = list(choices)
    return f"unknown {what} {word!r}.{nearest(word, choices)} Choose from: {', '.join(choices)}."


def causes(error: BaseException) -> list[BaseException]:
    """An exception and what led to it, outermost first."""
    chain = [error]
    while True:
        last = chain[-1]
        cause = last.__cause__ or (None if last.__suppress_context__ else last.__context__)
        if cause is None or cause in chain:
            return chain
        chain.append(cause)


def describe(error: BaseException, limit: int = 1500) -> str:
    """Later lines are marked as quoted, since they may hold a user's names."""
    text = str(error).strip()
    if len(text) > limit:
        text = f"{text[:limit]} [{len(text) - limit} more characters]"
    text = "\n  | ".join(text.splitlines())
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def headline(error: BaseException) -> str:
    return describe(error, limit=200).partition("\n")[0]


def root_cause(error: BaseException) -> str:
    """ExecuTorch wraps errors several times, and only the innermost says what happened."""
    return describe(causes(error)[-1], limit=600)
