"""Carries people's comments over into a YAML file that is written anew, with one key on each line."""

import re
from collections.abc import Iterator

from pytest_etdebug._util.yaml_files import Table

_Keys = tuple[object, ...]
_TRAILING = re.compile(r""":\s*(?:\d+|\{\})?(\s+#.*)$""")


def has_comments(text: str) -> bool:
    return re.search(r"(?m)(?:^|\s)#", text) is not None


def with_comments(new: str, new_keys: Table, old: str, old_keys: Table) -> str:
    """A comment belongs to the key on its line, or else to the next one. It goes when that key does."""
    keys_at, places = dict(_lines(old_keys)), {keys: line for line, keys in _lines(new_keys)}
    lines, above = new.splitlines(), list[str]()
    for number, line in enumerate(old.split("\n"), 1):
        if line.lstrip().startswith("#"):
            above.append(line)
        elif keys := keys_at.get(number):
            if place := places.get(keys):
                beside = _TRAILING.search(line.replace(str(keys[-1]), "", 1))
                lines[place - 1] = "\n".join([*above, lines[place - 1] + (beside[1] if beside else "")])
            above = []
    return "\n".join([*lines, *above, ""])


def _lines(table: Table, outer: _Keys = ()) -> Iterator[tuple[int, _Keys]]:
    for key, value in table.items():
        yield table.lines[key], (*outer, key)
        if isinstance(value, Table):
            yield from _lines(value, (*outer, key))
