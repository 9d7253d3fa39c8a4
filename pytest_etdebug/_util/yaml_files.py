"""Reading YAML that people typed: no code, bounded work, and errors with a line."""

import functools
import io
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug._util.files import shown

MAX_DEPTH = 50
_TOO_DEEP = f"the nesting is over the limit of {MAX_DEPTH} levels"
_NOT_PLAIN = "the tag {} is not allowed; only plain values are"
_TAG = "tag:yaml.org,2002:"
_CONFLICT = re.compile(r"^(<{7}|>{7})( |$)|^={7}$", re.MULTILINE)


class YAMLError(ETDebugError):
    def __init__(self, path: Path, line: int, cause: str) -> None:
        super().__init__(f"{shown(path)}:{line}: {cause}")


class Table(dict[Any, Any]):
    """A mapping that remembers the line of each key."""

    line = 1
    lines: dict[Any, int]


class Items(list[Any]):
    """A sequence that remembers the line of each item."""

    line = 1
    lines: dict[Any, int]


def read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise ETDebugError(f"can't read {shown(path)}: {error.strerror}") from error
    if len(data) > max_bytes:
        raise ETDebugError(f"{shown(path)}:1: the file's size is over the limit of {max_bytes // 2**20} MiB")
    return data


def decode(data: bytes, path: Path, errors: str = "strict") -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), errors).read()  # YAML's are JSON's
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise YAMLError(path, line, f"the file is not valid {error.encoding.upper()}; save it as UTF-8") from None


def read(path: Path, max_bytes: int, max_values: int) -> list[Any]:
    return parse(decode(read_bytes(path, max_bytes), path), path, max_values)


def parse(text: str, path: Path, max_values: int) -> list[Any]:
    """The file's documents, empty ones left out."""
    if conflict := _CONFLICT.search(text):
        raise YAMLError(path, text.count("\n", 0, conflict.start()) + 1, "the file holds merge-conflict markers")
    try:
        return [document for document in _documents(_Loader(text), path, max_values) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise YAMLError(path, line, _explain(error, text, line)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise YAMLError(path, line, f"the file holds a control character (code {error.character})") from None
    except ValueError as error:
        raise YAMLError(path, 1, f"not valid YAML: {error}") from None


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    pass


# YAML 1.1 reads 1e-3 as a string, which nobody who types a tolerance means.
_Loader.add_implicit_resolver(_TAG + "float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")


def _explain(error: yaml.MarkedYAMLError, text: str, line: int) -> str:
    if "nesting depth" in str(error.problem):  # libyaml looks ahead, and can meet its own limit before ours
        return _TOO_DEEP
    content = "".join(text.split("\n")[line - 1 : line])
    indent = content[: len(content) - len(content.lstrip(" \t-"))]
    if "\t" in indent or "tab character" in str(error.problem):
        return "a tab is used where YAML needs spaces"
    if content.startswith("```"):
        return "a Markdown fence was pasted along with the YAML; remove the lines that start with ```"
    if any("\xa0" in near for near in text.split("\n")[max(line - 2, 0) : line]):
        return "a no-break space is used where YAML needs plain spaces"
    opened = f" {error.context} from line {error.context_mark.line + 1}" if error.context and error.context_mark else ""
    return f"not valid YAML: {error.problem}{opened}"


def _documents(loader: _Loader, path: Path, max_values: int) -> list[Any]:
    """One pass over the parser's events. Nothing recurses and no alias is expanded."""
    scalar = functools.cache(functools.partial(_scalar, loader))
    anchors: dict[str, tuple[Any, int, int] | None] = {}  # the value, how many it holds, and how many levels
    stack, total = [_Open(None, 1, 0)], 0
    while event := loader.get_event():
        kind, line, size, height = type(event), event.start_mark.line + 1, 1, 0
        try:
            if kind is yaml.ScalarEvent:
                value, anchor = scalar(event.tag, event.value, event.implicit), event.anchor
            elif kind is yaml.AliasEvent:
                if (anchored := anchors.get(event.anchor)) is None:
                    fault = "refers to itself" if event.anchor in anchors else "has no anchor above it"
                    raise ValueError(f"the alias *{event.anchor} {fault}")
                (value, size, height), anchor = anchored, None
            elif isinstance(event, yaml.CollectionStartEvent):
                if event.tag not in (None, "!", _TAG + ("map" if kind is yaml.MappingStartEvent else "seq")):
                    raise ValueError(_NOT_PLAIN.format(event.tag))
                if len(stack) > MAX_DEPTH:
                    raise ValueError(_TOO_DEEP)
                stack.append(_Open(event.anchor, line, total))
                anchors |= {event.anchor: None} if event.anchor else {}
                continue
            elif isinstance(event, yaml.CollectionEndEvent):
                done = stack.pop()
                value = _table(done, path) if kind is yaml.MappingEndEvent else _items(done)
                anchor, line, height = done.anchor, done.line, done.height + 1
                size, total = total - done.values_before + 1, done.values_before
            else:
                continue
            if (total := total + size) > max_values:
                raise ValueError(f"with aliases expanded, the file is over the limit of {max_values:,} values")
            if height and len(stack) - 1 + height > MAX_DEPTH:
                raise ValueError(_TOO_DEEP)
        except ValueError as error:
            raise YAMLError(path, line, str(error)) from None
        if anchor:
            anchors[anchor] = value, size, height
        stack[-1].members.append((value, line))
        stack[-1].height = max(stack[-1].height, height)
    return [document for document, _ in stack[0].members]


@dataclass
class _Open:
    """A mapping or a sequence whose end is still to come."""

    anchor: str | None
    line: int
    values_before: int
    height: int = 0
    members: list[tuple[Any, int]] = field(default_factory=list)


class _MergeKey(str):
    """A ``<<`` without quotes."""


def _scalar(loader: _Loader, tag: str | None, text: str, implicit: tuple[bool, bool]) -> object:
    tag = loader.resolve(yaml.ScalarNode, text, implicit) if tag in (None, "!") else tag
    kind = str(tag).removeprefix(_TAG)
    if kind in ("str", "timestamp", "value", "merge"):
        return _MergeKey(text) if kind == "merge" else text
    if kind not in ("int", "float", "bool", "null"):
        raise ValueError(_NOT_PLAIN.format(tag))
    try:
        return loader.construct_object(yaml.ScalarNode(str(tag), text))
    except (ValueError, LookupError, OverflowError):
        raise ValueError(f"{text[:40]!r} is not a valid {kind}") from None


def _items(done: _Open) -> Items:
    items = Items(value for value, _ in done.members)
    items.line, items.lines = done.line, {position: line for position, (_, line) in enumerate(done.members)}
    return items


def _table(done: _Open, path: Path) -> Table:
    table = Table()
    table.line, table.lines = done.line, {}
    inherited: list[Table] = []
    for (key, line), (value, _) in zip(done.members[::2], done.members[1::2], strict=True):
        if isinstance(key, _MergeKey):
            inherited += value if isinstance(value, list) else [value]
            if not all(isinstance(parent, Table) for parent in inherited):
                raise YAMLError(path, line, "<< takes a mapping or a list of mappings")
        elif isinstance(key, dict | list):
            raise YAMLError(path, line, "a key must be a word or a number")
        elif key in table:
            raise YAMLError(path, line, f"the key {key!r} is repeated; it first stands on line {table.lines[key]}")
        else:
            table[key], table.lines[key] = value, line
    for parent in inherited:
        for key in parent:
            if key not in table:
                table[key], table.lines[key] = parent[key], parent.lines[key]
    return table
