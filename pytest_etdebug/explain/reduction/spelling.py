"""Writes the user's passes, partitioners and options as Python, with the imports that this needs."""

import enum
import inspect
import math
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from pytest_etdebug._util.quiet import OWN_FOLDER, is_installed_file
from pytest_etdebug.readers import internals

EDGE_PROGRAM = "edge.exported_program()"


class Unspellable(Exception):
    pass


@dataclass
class Imports:
    lines: set[str] = field(default_factory=set)
    modules: set[str] = field(default_factory=set)
    """Imported for the operators that they register."""
    folders: set[str] = field(default_factory=set)
    """The folders that ``sys.path`` needs for the user's own modules."""

    def update(self, other: "Imports") -> None:
        self.lines |= other.lines
        self.modules |= other.modules
        self.folders |= other.folders

    def text(self) -> str:
        search = [f"sys.path.insert(0, {folder!r})" for folder in sorted(self.folders)]
        # Libraries come first, since some passes are in an import circle with theirs.
        libraries = [f"import {module}  # registers operators" for module in sorted(self.modules)]
        lines = ["import torch", "from torch import nn", *libraries, *sorted(self.lines)]
        return "\n".join(["import sys", *search, *lines] if search else lines)

    def name(self, definition: Any) -> str:
        """Adds the import of a class or a function, and returns its name."""
        module, name = sys.modules.get(definition.__module__), definition.__qualname__
        file = getattr(module, "__file__", None) or OWN_FOLDER
        if (
            definition.__module__ == "__main__"
            or file.startswith(OWN_FOLDER)
            or vars(module).get(name) is not definition
        ):
            raise Unspellable(f"{definition.__name__} can't be imported")
        self.lines.add(f"from {definition.__module__} import {name}")
        if not is_installed_file(file) and not definition.__module__.startswith(("executorch.", "torch.")):
            depth = definition.__module__.count(".") + (os.path.basename(file) == "__init__.py")
            self.folders.add(str(Path(file).absolute().parents[depth]))
        return str(name)

    def literal(self, value: Any, depth: int = 0) -> str:
        if depth > 6:
            raise Unspellable("an argument is nested too deeply")
        if isinstance(value, enum.Enum):
            return f"{self.name(type(value))}.{value.name}"
        if isinstance(value, float) and not math.isfinite(value):
            return f"float('{value}')"
        if value is None or isinstance(
            value, bool | int | float | str | bytes | torch.dtype | torch.layout | torch.memory_format
        ):
            return repr(value)
        if isinstance(value, torch.device):
            return repr(str(value))
        if isinstance(value, list | tuple | set | frozenset):
            members = [self.literal(member, depth + 1) for member in value]
            kind = next(kind for kind in (list, tuple, set, frozenset) if isinstance(value, kind))
            listed = f"[{', '.join(members if kind in (list, tuple) else sorted(members))}]"
            return listed if kind is list else f"{kind.__name__}({listed})"
        if isinstance(value, dict):
            pairs = (f"{self.literal(key, depth + 1)}: {self.literal(item, depth + 1)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        return self._object(value, depth)

    def arguments(self, value: Any, depth: int = 0) -> dict[str, str]:
        """The constructor arguments that differ from the defaults.

        Their values are read from attributes of the same names.
        """
        found = {}
        try:
            parameters = inspect.signature(type(value)).parameters
        except ValueError:
            raise Unspellable(f"the arguments of {type(value).__name__} are not known") from None
        for name, parameter in parameters.items():
            kept = [getattr(value, attribute) for attribute in (name, f"_{name}") if hasattr(value, attribute)]
            is_optional = parameter.default is not parameter.empty or parameter.kind.name.startswith("VAR_")
            try:
                if not kept:
                    raise Unspellable(f"{type(value).__name__} does not keep its argument {name}")
                text = Imports().literal(kept[0], depth + 1)
                is_empty = parameter.default is None and text in ("[]", "{}", "set([])")
                if not is_optional or not (is_empty or text == _default_of(type(value), parameter)):
                    found[name] = self.literal(kept[0], depth + 1)
            except Unspellable:
                if not is_optional:
                    raise
        return found

    def _object(self, value: Any, depth: int) -> str:
        if isinstance(value, ExportedProgram):
            return EDGE_PROGRAM
        if internals.is_operator_overload(value):
            return f"torch.ops.{value}"
        if type(value).__name__ == "EdgeOpOverload":
            self.lines.add("from executorch.exir.dialects._ops import ops")
            return f"ops.edge.{value.__name__}"
        if inspect.isfunction(value) or isinstance(value, type):
            return self.name(value)
        if isinstance(value, torch.Tensor):
            raise Unspellable("one of its arguments is a tensor")
        name = self.name(type(value))
        return f"{name}({', '.join(f'{key}={text}' for key, text in self.arguments(value, depth).items())})"


def _default_of(owner: type, parameter: inspect.Parameter) -> str | None:
    factory = getattr(getattr(owner, "__dataclass_fields__", {}).get(parameter.name), "default_factory", None)
    try:
        return Imports().literal(factory() if callable(factory) else parameter.default)
    except Unspellable:
        return None
