"""Importing what a ``module:attribute`` string names."""

import importlib
import os
import pkgutil
import re
import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec
from typing import Any

from pytest_etdebug._util.errors import ETDebugError, describe, nearest

_REFERENCE = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")


def is_reference(text: object) -> bool:
    return isinstance(text, str) and _REFERENCE.fullmatch(text) is not None


def resolve(reference: str) -> Any:
    module_name, _, attributes = reference.partition(":")
    # Without this, importing ExecuTorch's Qualcomm backend tries to download its SDK.
    os.environ.setdefault("QNN_SDK_ROOT", "")
    package, here = module_name.partition(".")[0], os.getcwd()
    if package not in sys.modules and find_spec(package) is None and PathFinder.find_spec(package, [here]):
        sys.path.append(here)  # a module named on the command line is found as `python -m` would find it
    try:
        found: Any = importlib.import_module(module_name)
    except Exception as error:
        hint = ""
        if isinstance(error, ModuleNotFoundError) and error.name == module_name:
            hint = nearest(module_name, (module.name for module in pkgutil.iter_modules(sys.path[:1])))
        raise ETDebugError(f"can't import {reference}: {describe(error)}.{hint}") from error
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            hint = nearest(attribute, (name for name in dir(found) if not name.startswith("_")))
            raise ETDebugError(f"can't import {reference}: there is no {attribute!r} in it.{hint}")
        found = getattr(found, attribute)
    return found
