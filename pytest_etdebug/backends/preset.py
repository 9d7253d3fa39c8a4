"""A backend that goes by a name. Nothing of it is imported until it is used."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from types import ModuleType
from typing import Any


@dataclass(frozen=True)
class Preset:
    arguments: Callable[[], dict[str, Any]]
    """Those of ``Backend`` that say how to lower."""
    runs_locally: bool = False
    needs: tuple[str, ...] = ()
    """Top-level modules that ExecuTorch does not install."""
    install: str = ""
    python: tuple[int, int] = (3, 11)
    ids: Mapping[str, Any] = field(default_factory=dict)
    """The arguments of ``Backend`` that say how its runtime logs ids."""
    backend_id: str = ""
    """The name of its delegate in a program and in a runtime."""


def backend_module(name: str) -> ModuleType:
    return import_module(f"executorch.backends.{name}")
