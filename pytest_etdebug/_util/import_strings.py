"""Importing what a ``module:attribute`` string names."""

import contextlib
import importlib
import os
import pkgutil
import re
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from importlib.util import find_spec
from typing import Any

from pytest_etdebug._util.errors import ETDebugError, describe, nearest

_REFERENCE = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")
_found_here: list[str] = []


def is_reference(text: object) -> bool:
    return isinstance(text, str) and _REFERENCE.fullmatch(text) is not None


def prevent_sdk_download() -> None:
    """Without this variable, importing ExecuTorch's Qualcomm backend tries to download its SDK."""
    os.environ.setdefault("QNN_SDK_ROOT", "")


@contextlib.contextmanager
def _working_directory_importable(package: str) -> Iterator[None]:
    """A module named on the command line is found as ``python -m`` would find it."""
    here = os.getcwd()
    if package in sys.modules or find_spec(package) is not None or not PathFinder.find_spec(package, [here]):
        yield
        return
    _found_here.append(here)
    with later_imports():
        yield


@contextlib.contextmanager
def later_imports() -> Iterator[None]:
    """Keeps the working directory importable during a check, for the user's late imports.

    Restores ``sys.path`` after.
    """
    added = [folder for folder in dict.fromkeys(_found_here) if folder not in sys.path]
    sys.path += added
    try:
        yield
    finally:
        sys.path[:] = [folder for folder in sys.path if folder not in added]


def import_module(name: str, asked_for: str | None = None) -> Any:
    prevent_sdk_download()
    try:
        with _working_directory_importable(name.partition(".")[0]):
            return importlib.import_module(name)
    except Exception as error:
        hint = ""
        if isinstance(error, ModuleNotFoundError) and error.name == name:
            hint = nearest(name, (module.name for module in pkgutil.iter_modules([*sys.path[:1], os.getcwd()])))
        raise ETDebugError(f"can't import {asked_for or name}: {describe(error)}.{hint}") from error


def resolve(reference: str) -> Any:
    module_name, _, attributes = reference.partition(":")
    found = import_module(module_name, reference)
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            hint = nearest(attribute, (name for name in dir(found) if not name.startswith("_")))
            raise ETDebugError(f"can't import {reference}: there is no {attribute!r} in it.{hint}")
        found = getattr(found, attribute)
    return found
