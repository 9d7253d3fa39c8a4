"""Reading YAML that people typed: no code, bounded work, and errors with a line."""

import json
import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug._util.files import shown

MAX_DEPTH = 50
_TOO_DEEP = f"the nesting is over the limit of {MAX_DEPTH} levels"
_MERGE_TAG = "tag:yaml.org,2002:merge"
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


def decode(data: bytes, path: Path) -> str:
    try:
        # YAML takes the same encodings as JSON. pyyaml's own decoding would refuse UTF-16 that has no BOM.
        return re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data)))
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
        _check_limits(text, path, max_values)
        loader = _Loader(text)
        documents = []
        while loader.check_node():
            documents.append(_construct(loader, loader.get_node(), path))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise YAMLError(path, line, _explain(error, text, line)) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise YAMLError(path, line, f"the file holds a control character (code {error.character})") from None
    except ValueError as error:
        raise YAMLError(path, 1, f"not valid YAML: {error}") from None
    return [document for document in documents if document is not None]


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    pass


# YAML 1.1 reads 1e-3 as a string, which nobody who types a tolerance means.
_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"^[-+]?\d+\.?\d*[eE][-+]?\d+$"), "-+0123456789")


def _explain(error: yaml.MarkedYAMLError, text: str, line: int) -> str:
    if "nesting depth" in str(error.problem):  # libyaml looks ahead, and can meet its own limit before ours
        return _TOO_DEEP
    content = "".join(text.split("\n")[line - 1 : line])
    indent = content[: len(content) - len(content.lstrip(" \t-"))]
    if "\t" in indent or "tab character" in str(error.problem):
        return "a tab is used where YAML needs spaces"
    if any("\xa0" in near for near in text.split("\n")[max(line - 2, 0) : line]):
        return "a no-break space is used where YAML needs plain spaces"
    opened = f" {error.context} from line {error.context_mark.line + 1}" if error.context and error.context_mark else ""
    return f"not valid YAML: {error.problem}{opened}"


def _check_limits(text: str, path: Path, max_values: int) -> None:
    """Measure the expanded file from the event stream, before anything recursive sees it."""
    total = 0
    open_collections: list[tuple[str | None, int]] = []
    deepest: list[int] = []
    anchors: dict[str | None, tuple[int, int]] = {}
    for event in yaml.parse(text, _Loader):
        line, height = event.start_mark.line + 1 if event.start_mark else 1, 0
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, total))
            deepest.append(0)
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = open_collections.pop()
            height = deepest.pop() + 1
            anchors[anchor] = (total - start, height)
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in open_collections):
                raise YAMLError(path, line, f"the alias *{event.anchor} refers to itself")
            size, height = anchors.get(event.anchor, (1, 0))
            total += size
        elif isinstance(event, yaml.ScalarEvent):
            total += 1
        if deepest:
            deepest[-1] = max(deepest[-1], height)
        if len(open_collections) + height > MAX_DEPTH:
            raise YAMLError(path, line, _TOO_DEEP)
        if total > max_values:
            raise YAMLError(path, line, f"with aliases expanded, the file is over the limit of {max_values:,} values")


def _construct(loader: Any, node: Any, path: Path) -> Any:
    line = node.start_mark.line + 1
    kind = node.tag.removeprefix("tag:yaml.org,2002:")
    if isinstance(node, yaml.MappingNode) and kind == "map":
        return _construct_table(loader, node, path)
    if isinstance(node, yaml.SequenceNode) and kind == "seq":
        items = Items(_construct(loader, item, path) for item in node.value)
        items.line, items.lines = line, {i: item.start_mark.line + 1 for i, item in enumerate(node.value)}
        return items
    if isinstance(node, yaml.ScalarNode) and kind in ("str", "timestamp", "value", "merge"):
        return node.value
    if isinstance(node, yaml.ScalarNode) and kind in ("int", "float", "bool", "null"):
        try:
            return loader.construct_object(node)
        except (ValueError, LookupError, OverflowError):
            raise YAMLError(path, line, f"{node.value[:40]!r} is not a valid {kind}") from None
    raise YAMLError(path, line, f"the tag {node.tag} is not allowed; only plain values are")


def _construct_table(loader: Any, node: Any, path: Path) -> Table:
    table = Table()
    table.line, table.lines = node.start_mark.line + 1, {}
    inherited: list[Table] = []
    for key_node, value_node in node.value:
        line = key_node.start_mark.line + 1
        key, value = _construct(loader, key_node, path), _construct(loader, value_node, path)
        if key_node.tag == _MERGE_TAG:
            inherited += value if isinstance(value, list) else [value]
            if not all(isinstance(parent, Table) for parent in inherited):
                raise YAMLError(path, line, "<< takes a mapping or a list of mappings")
        elif not isinstance(key, Hashable):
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
