"""Finds a preset by its name. Nothing is imported until one is used."""

import importlib.util
import pkgutil
import sys
from typing import Any

from pytest_etdebug import backends
from pytest_etdebug._util.errors import ETDebugError, describe, unknown
from pytest_etdebug._util.quiet import importing
from pytest_etdebug.backends.preset import Preset
from pytest_etdebug.data.case import Backend

PRESETS = {"portable": Preset(dict, runs_locally=True)}
for _module in pkgutil.iter_modules(backends.__path__, f"{backends.__name__}."):
    PRESETS |= getattr(importlib.import_module(_module.name), "PRESETS", {})


def preset_name(name: str) -> str:
    spelled = name.strip().lower().replace("_", "-")
    if spelled not in PRESETS:
        raise ETDebugError(unknown("backend", name, PRESETS) + " For your own, give module:attribute.")
    return spelled


def why_unavailable(name: str) -> str | None:
    preset = PRESETS[name]
    if sys.version_info < preset.python:
        return f"the backend {name} needs Python {'.'.join(map(str, preset.python))} or later"
    for module in preset.needs:
        if not (sys.modules[module] if module in sys.modules else importlib.util.find_spec(module)):
            return f"the backend {name} is not installed: {module} is missing. Run: {preset.install}"
    return None


def arguments_of(name: str) -> dict[str, Any]:
    preset = PRESETS[name]
    if reason := why_unavailable(name):
        raise ETDebugError(reason)
    try:
        with importing():
            return preset.arguments() | dict(preset.ids) | {"runner": None if preset.runs_locally else "none"}
    except ImportError as error:
        advice = f". Run: {preset.install}" if preset.install else ""
        raise ETDebugError(f"the backend {name} is not installed: {describe(error)}{advice}") from error


def backend_for(backend_ids: set[str]) -> Backend:
    """For a program that was lowered elsewhere: its name, and how its runtime logs ids."""
    known = [preset.ids for preset in PRESETS.values() if preset.ids and preset.backend_id in backend_ids]
    return Backend("+".join(sorted(backend_ids)) or "portable", **(known[0] if len(known) == 1 else {}))
