"""Refuses a record whose parsing would run code. Each function raises ``ValueError`` with the reason.

ExecuTorch's parser hands shape expressions to ``eval``, imports modules that a record names, and compiles node
names into Python source. It also decodes text a second time: a lowered module is JSON within a string, with weights
in base64, and a pickled fake tensor holds JSON with shapes. A record passes only if all of that is plainly data.
"""

import ast
import base64
import codecs
import contextlib
import io
import json
import pickle
import re
import sys
from typing import Any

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
_NESTED_TENSORS = ("original_state_dict", "original_constants")
_FAKE_TENSOR = "_reconstruct_fake_tensor"


def screen_graph(document: Any) -> list[bytes]:
    """Returns the tensor files of the lowered modules in it, which need screening too."""
    pending, tensor_files = [document], []
    while pending:
        value = pending.pop()
        if isinstance(value, list):
            pending += value
        elif isinstance(value, dict):
            for key, item in value.items():
                if key in ("expr_str", *_NESTED_TENSORS) and not isinstance(item, str):
                    raise ValueError(f"its {key} is not text, and parsing would run what it holds")
                if not isinstance(item, str):
                    pending.append(item)
                elif key in _NESTED_TENSORS:
                    tensor_files.append(base64.b64decode(item))
                elif key == "as_string":
                    with contextlib.suppress(json.JSONDecodeError):  # an operator's plain string argument
                        pending.append(json.loads(item))
                else:
                    _screen_text(key, item)
    return [file for file in tensor_files if file]


def screen_pickle(data: bytes) -> None:
    if _FAKE_TENSOR.encode() in data:
        try:
            _DryUnpickler(io.BytesIO(data)).load()
        except (pickle.UnpicklingError, AttributeError, LookupError, TypeError) as error:
            raise ValueError(f"its fake tensors can't be screened: {error}") from None


class _Inert(dict[Any, Any]):
    def __init__(self, *arguments: Any) -> None:
        super().__init__()

    def __setstate__(self, state: Any) -> None:
        pass


class _DryUnpickler(pickle.Unpickler):
    """Builds nothing but the text that each fake tensor would be made from."""

    def find_class(self, module: str, name: str) -> Any:
        if name == _FAKE_TENSOR:
            return lambda meta, *rest: screen_graph(json.loads(meta.decode()))
        if (module, name) == ("_codecs", "encode"):
            return lambda text, codec: codecs.encode(text, codec) if codec == "latin1" else _Inert()
        return _Inert

    def persistent_load(self, storage: Any) -> Any:
        return _Inert()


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
