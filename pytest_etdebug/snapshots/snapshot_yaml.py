"""A snapshot as YAML. docs/snapshots.md specifies the format."""

import json
import re
from pathlib import Path
from typing import Any

from pytest_etdebug._util import yaml_files
from pytest_etdebug._util.errors import unknown
from pytest_etdebug._util.yaml_files import Items, Table, YAMLError
from pytest_etdebug.snapshots.snapshot_content import FORMAT, InstructionEntry, Snapshot, Sources, sorted_ids

MAX_BYTES = 64 * 2**20
MAX_VALUES = 5_000_000
_ENTRY_KEYS = ("index", "op", "backend", "num_outs", "handles", "sources", "map")
_FORMAT_LINE = re.compile(r"""^\s*["']?format["']?\s*:\s*["']?(\d{1,9})\b""", re.MULTILINE)
_WORDS = ("y", "n", "yes", "no", "on", "off", "true", "false", "null")


class NewerFormat(YAMLError):
    pass


def render(snapshot: Snapshot) -> str:
    """Written by hand, so that no library's version can change the bytes."""
    lines = [f"format: {FORMAT}", "methods:"]
    for method, entries in sorted(snapshot.items()):
        lines.append(f"  {_scalar(method)}:" + ("" if entries else " []"))
        for entry in entries:
            head = {"index": entry.index, "op": entry.op, "backend": entry.backend, "num_outs": entry.num_outs}
            fields = [f"{key}: {_scalar(value)}" for key, value in head.items() if value is not None]
            fields += _source_fields(entry.sources)
            if entry.backend is None:
                lines.append(f"    - {{{', '.join(fields)}}}")
                continue
            lines += [f"    {'-' if position == 0 else ' '} {field}" for position, field in enumerate(fields)]
            lines.append("      map:" + ("" if entry.ids else " {}"))
            lines += [f"        {_key(key)}: {{{', '.join(_source_fields(sources))}}}" for key, sources in entry.ids]
    return "\n".join(lines) + "\n"


def _scalar(value: int | str) -> str:
    if isinstance(value, int) or (
        re.fullmatch(r"[A-Za-z_]((::)?[\w.])*", value, re.ASCII) and value.lower() not in _WORDS
    ):
        return str(value)
    return '"' + "".join(json.dumps(c)[1:-1] if ord(c) <= 0xFFFF else f"\\U{ord(c):08x}" for c in value) + '"'


def _key(value: int | str) -> str:
    text = _scalar(value)
    return text if len(text) < 1000 else f"? {text}\n        "  # YAML's limit for a plain key


def _source_fields(sources: Sources) -> list[str]:
    handles, names = (", ".join(_scalar(source[side]) for source in sources) for side in (0, 1))
    return [f"handles: [{handles}]", f"sources: [{names}]"] if sources else ["handles: []"]


def parse(data: bytes, path: Path) -> Snapshot:
    # Looked for in the bare text, so that a newer file is recognised even where it is damaged.
    loose = yaml_files.decode(data, path, "ignore")
    for match in _FORMAT_LINE.finditer(loose):
        _check_format(int(match[1]), path, loose.count("\n", 0, match.start(1)) + 1)
    documents = yaml_files.parse(yaml_files.decode(data, path), path, MAX_VALUES)
    if len(documents) != 1 or not isinstance(documents[0], Table):
        raise YAMLError(path, 1, "the file is empty" if not documents else "the file is not a snapshot")
    return _Reader(path).snapshot(documents[0])


def _check_format(number: int, path: Path, line: int) -> None:
    if number > FORMAT:
        cause = f"the snapshot has the newer format {number}, and this version reads {FORMAT}; upgrade pytest-etdebug"
        raise NewerFormat(path, line, cause)


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path

    def snapshot(self, table: Table) -> Snapshot:
        number = self._get(table, "format", int)
        _check_format(number, self._path, table.lines["format"])
        if number != FORMAT:
            raise YAMLError(self._path, table.lines["format"], f"there is no format {number}")
        self._only(table, ("format", "methods"))
        methods = self._get(table, "methods", Table)
        return {str(name): self._entries(self._get(methods, name, Items)) for name in methods}

    def _entries(self, items: Items) -> tuple[InstructionEntry, ...]:
        entries = [self._entry(self._get(items, position, Table)) for position in range(len(items))]
        if len({entry.index for entry in entries}) < len(entries):
            raise YAMLError(self._path, items.line, "an instruction's index is repeated")
        return tuple(sorted(entries, key=lambda entry: entry.index))

    def _entry(self, table: Table) -> InstructionEntry:
        self._only(table, _ENTRY_KEYS)
        ids = self._get(table, "map", Table) if "map" in table else Table()
        for key in ids:
            self._only(self._get(ids, key, Table), ("handles", "sources"))
        return InstructionEntry(
            self._get(table, "index", int),
            self._get(table, "op", str) if "op" in table else None,
            self._sources(table),
            self._get(table, "backend", str) if "backend" in table else None,
            self._get(table, "num_outs", int) if "num_outs" in table else None,
            sorted_ids((key, self._sources(value)) for key, value in ids.items()),
        )

    def _sources(self, table: Table) -> Sources:
        handles = self._get(table, "handles", Items)
        names = self._get(table, "sources", Items) if handles or "sources" in table else []
        if len(handles) != len(names):
            raise YAMLError(self._path, table.lines["handles"], "handles and sources differ in length")
        return tuple(sorted((self._get(handles, i, int), self._get(names, i, str)) for i in range(len(handles))))

    def _only(self, table: Table, keys: tuple[str, ...]) -> None:
        for key in table:
            if key not in keys:
                raise YAMLError(self._path, table.lines[key], unknown("key", key, keys))

    def _get(self, owner: Any, key: Any, kind: type) -> Any:
        if key not in owner.lines:
            raise YAMLError(self._path, owner.line, f"{key} is missing")
        if kind is int and re.fullmatch(r"-?[0-9]{1,18}", str(owner[key])):  # a formatter may have quoted it
            return int(owner[key])
        if type(owner[key]) is not kind:
            wanted = {int: "a whole number", str: "a name", Table: "a mapping", Items: "a list"}[kind]
            what = "an item" if isinstance(owner, Items) else key
            raise YAMLError(self._path, owner.lines[key], f"{what} must be {wanted}")
        return owner[key]
