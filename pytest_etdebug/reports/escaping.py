"""Names come from users' models and files, and must not reach a terminal or a CI log as commands."""

import re
from collections.abc import Iterator
from typing import Any, TypeVar

from pytest_etdebug.data.checked import Checked

_T = TypeVar("_T")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_CI_COMMAND = re.compile(r"^([ \t]*):(?=:)", re.MULTILINE)


def printable(text: object) -> str:
    """For text that has lines of its own. Wrapping may have brought a name's ``::error`` to the start of one."""
    escaped = _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))
    return _CI_COMMAND.sub(r"\1\\x3a", escaped)


def one_line(text: object) -> str:
    return printable(str(text).replace("\n", "\\n"))


def with_plain_names(data: _T, checked: Checked) -> _T:
    """``data``, made of dicts, lists and strings, with the line breaks of this case's names escaped.

    Messages have line breaks of their own, so only those who know the names can tell the two apart.
    """
    odd = sorted({name for name in set(_names(checked)) if _CONTROL.search(name) or "\n" in name}, key=len)

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {plain(key): plain(member) for key, member in value.items()}
        if isinstance(value, list):
            return list(map(plain, value))
        for name in reversed(odd) if isinstance(value, str) else ():
            value = value.replace(name, one_line(name))
        return value

    return plain(data) if odd else data


def _names(checked: Checked) -> Iterator[str]:
    yield checked.capture.backend
    for origin in (*checked.losses, *(finding.origin for finding in checked.findings if finding.origin)):
        yield from (origin, origin.partition(" (")[0], origin.rpartition(" (")[0])
    for method in checked.capture.methods:
        yield method.name
        yield from (node.module for graph in method.record.graphs.values() for node in graph.nodes)
        yield from (str(name) for event in method.logged or () for name in (event.name, event.delegate_id))
        for delegate in method.record.maps.delegates.values():
            yield from (delegate.backend, *map(str, delegate.ids))
