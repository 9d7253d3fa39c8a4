"""Small pieces of messages."""

from collections.abc import Iterable, Sequence


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def abridged(
    lines: Iterable[str], limit: int, noun: str, *, everything: bool = False, hint: str = "-v shows all"
) -> list[str]:
    """The first lines, and one that counts the rest: "... and 3 more notes; -v shows all"."""
    lines = list(lines)
    if everything or len(lines) <= limit:
        return lines
    return [*lines[:limit], f"... and {plural(len(lines) - limit, f'more {noun}')}; {hint}"]


def some(items: Iterable[object], limit: int = 6) -> str:
    """Like ``abridged``, but within a sentence and without repeats: "a, b and 3 more"."""
    texts = list(dict.fromkeys(str(item) for item in items))
    more = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + more


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(len(row[i]) for row in rows) for i in range(len(rows[0]))]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]


def sentence(text: str) -> str:
    """With a full stop, unless it ends in quoted output."""
    return text if text.endswith(".") or "\n" in text else f"{text}."
