"""Checks on files from elsewhere, before ExecuTorch reads them. Needs no torch, so bad input fails at once.

ExecuTorch's parser hands shape expressions to ``eval``, imports modules that a record names, and compiles node
names into Python source. A record passes only if each of those is plainly data.
"""

import ast
import json
import re
import sys
import zipfile
import zlib
from pathlib import Path
from typing import Any

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug._util.files import shown

MAX_UNPACKED_BYTES = 16 * 2**30
MAX_GRAPH_BYTES = 2**30
MAX_EXPANSION = 200
_SMALL = 64 * 2**20
_MAPS = ("debug_handle_map", "delegate_map", "instruction_id_to_num_outs_map")
_TENSOR_FILES = ("_state_dict", "_constants", "_example_inputs", "reference_outputs", "representative_inputs")
_TARGET = re.compile(
    r"(executorch\.exir\.dialects\.(edge|backend)\.ops|torch\.ops)\.(?!__)\w+(\.\w+){1,2}"
    r"|_operator\.(getitem|add|sub|mul|truediv|floordiv|mod|pow|neg|pos|eq|ne|lt|le|gt|ge|and_|or_|not_|[lr]shift)"
    r"|torch\.(_?sym_\w+|_check)|math\.(trunc|ceil|floor)|builtins\.round|memory\.(alloc|view)"
)
_SHAPE_FUNCTIONS = (
    "Abs", "Add", "And", "BitwiseFn_bitwise_and", "BitwiseFn_bitwise_or", "CeilDiv", "CeilToInt", "CleanDiv", "Eq",
    "Equality", "Float", "FloatPow", "FloatTrueDiv", "FloorDiv", "FloorToInt", "Ge", "GreaterThan", "Gt", "Identity",
    "IntTrueDiv", "Integer", "Le", "LessThan", "Lt", "Max", "Min", "Mod", "ModularIndexing", "Mul", "Ne", "Not",
    "OpaqueUnaryFn_sqrt", "Or", "Piecewise", "Pow", "PowByNatural", "PythonMod", "Rational", "RoundDecimal",
    "RoundToInt", "StrictGreaterThan", "StrictLessThan", "ToFloat", "TruncToFloat", "TruncToInt", "Unequality",
    "Where", "ceiling", "floor",
)  # fmt: skip
_ARITHMETIC = (
    ast.Expression, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Tuple, ast.Load, ast.operator, ast.unaryop, ast.cmpop,
)  # fmt: skip
_NAME_KEYS = frozenset({"name", "as_name", "user_input_name", "gradient_name"})


def _head(path: Path, what: str) -> bytes:
    try:
        with path.open("rb") as file:
            head = file.read(16)
    except OSError as error:
        raise ETDebugError(f"can't read the {what} {shown(path)}: {error.strerror}") from None
    if not head:
        raise ETDebugError(f"the {what} {shown(path)} is empty")
    return head


def _other_kind(head: bytes) -> str | None:
    if head[8:10] == b"ED":
        return "an ETDump"
    if head[4:6] == b"ET":
        return "a .pte program"
    return "an ETRecord or another zip file" if head.startswith(b"PK") else None


def is_record(path: Path) -> bool:
    return _other_kind(_head(path, "file")) is not None


def screen_dump(path: Path) -> None:
    head = _head(path, "dump")
    if head[8:10] != b"ED":
        kind = _other_kind(head)
        raise ETDebugError(f"{shown(path)} is not an ETDump" + (f": it is {kind}" if kind else ""))
    size, due = path.stat().st_size, int.from_bytes(head[:4], "little") + 4
    if size < due:
        raise ETDebugError(f"the dump {shown(path)} is truncated: it has {size} of {due} bytes")


def screen_debug_buffer(path: Path) -> None:
    if not path.is_file():
        raise ETDebugError(f"can't read the debug buffer {shown(path)}: no such file")


def screen_record(path: Path) -> None:
    head = _head(path, "record")
    if not head.startswith(b"PK"):
        kind = _other_kind(head)
        raise ETDebugError(f"{shown(path)} is not an ETRecord" + (f": it is {kind}" if kind else ""))
    try:
        with zipfile.ZipFile(path) as archive:
            _screen_archive(archive, path.stat().st_size)
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError) as error:
        raise ETDebugError(f"the record {shown(path)} is truncated or damaged: {error}") from None
    except (ValueError, RuntimeError) as error:
        raise ETDebugError(f"the record {shown(path)} is refused: {error}") from None


def _screen_archive(archive: zipfile.ZipFile, packed: int) -> None:
    entries = archive.infolist()
    _check_size(sum(entry.file_size for entry in entries), packed)
    names = archive.namelist()
    if "ETRECORD_V0" not in names:
        raise ValueError("it is a zip file, but not an ETRecord")
    if _MAPS[2] not in names and _MAPS[0] in names:
        raise ValueError("it is too old: it has no num outs map; generate it again with ExecuTorch 1.4 or later")
    inner = 0
    for entry in entries:
        if entry.filename.endswith(_TENSOR_FILES):
            inner += _tensor_bytes(archive, entry)
            _check_size(inner, packed)
        elif entry.file_size > MAX_GRAPH_BYTES:
            raise ValueError(f"{entry.filename} is over the limit of {MAX_GRAPH_BYTES // 2**30} GiB for a graph")
        elif entry.file_size and entry.filename not in _MAPS:
            _screen_json(json.loads(archive.read(entry)))


def _check_size(unpacked: int, packed: int) -> None:
    if unpacked > MAX_UNPACKED_BYTES:
        raise ValueError(f"its unpacked size is over the limit of {MAX_UNPACKED_BYTES // 2**30} GiB")
    if unpacked > max(_SMALL, packed * MAX_EXPANSION):
        raise ValueError(f"its unpacked size is over the limit of {MAX_EXPANSION} times its size")


def _tensor_bytes(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> int:
    """Tensors are saved as a zip file within the zip file."""
    if not entry.file_size:
        return 0
    with archive.open(entry) as file:
        if file.read(2) != b"PK":
            raise ValueError(f"it is too old: {entry.filename} is a bare pickle; generate it again")
        with zipfile.ZipFile(file) as inner:
            return sum(member.file_size for member in inner.infolist())


def _screen_json(document: Any) -> None:
    pending = [document]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            for key, item in value.items():
                if isinstance(item, str):
                    _screen_text(key, item)
                elif key == "expr_str":
                    raise ValueError("a shape is not text, and parsing would run what it holds")
                else:
                    pending.append(item)


def _screen_text(key: str, text: str) -> None:
    if key == "expr_str" and not _is_arithmetic(text):
        raise ValueError(f"the shape {text[:60]!r} is not plain arithmetic, and parsing would run it")
    if key in ("target", "as_operator") and (not _TARGET.fullmatch(text) or re.search(r"\.__(?!\w*[a-z]__\.)", text)):
        raise ValueError(f"its graph calls {text[:60]!r}, which is not an operator")
    if key in _NAME_KEYS and not re.fullmatch(r"[\w.]*", text):
        raise ValueError(f"the name {text[:60]!r} is not an identifier, and parsing would compile it")
    if key in ("in_spec", "out_spec"):
        _screen_tree_spec(json.loads(text))


def _is_arithmetic(expression: str) -> bool:
    try:
        nodes = list(ast.walk(ast.parse(expression, mode="eval")))
    except SyntaxError:
        return False
    for node in nodes:
        if isinstance(node, ast.Call):
            plain = isinstance(node.func, ast.Name) and node.func.id in _SHAPE_FUNCTIONS
        elif isinstance(node, ast.Name):
            plain = node.id in _SHAPE_FUNCTIONS or re.fullmatch(r"[a-z]+\d+|oo|int_oo", node.id) is not None
        elif isinstance(node, ast.Constant):
            plain = isinstance(node.value, int | float)
        elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):
            exponent = getattr(node.right, "value", None)
            nested = any(isinstance(inner, ast.Pow) for inner in ast.walk(node.left))
            plain = isinstance(exponent, int | float) and exponent <= 64 and not nested
        else:
            plain = isinstance(node, _ARITHMETIC)
        if not plain:
            return False
    return True


def _screen_tree_spec(spec: Any) -> None:
    """The structure of inputs and outputs can name an enum's or a default factory's module, which torch imports."""
    pending = [spec]
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, str) and value[:1].strip() in ("[", "{", ""):
            try:
                pending.append(json.loads(value))
            except ValueError:
                continue  # plain text, which torch can't decode either
        elif isinstance(value, dict):
            module = str(value.get("default_factory_module") or value.get("fqn") or "builtins").partition(":")[0]
            if module not in sys.modules:
                raise ValueError(f"parsing would import the module {module!r}; import it first if you trust it")
            pending += value.values()
