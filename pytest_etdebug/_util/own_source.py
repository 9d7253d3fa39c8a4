"""Runs Python that this package wrote."""

import linecache
import sys
from types import ModuleType
from typing import Any


def executed(source: str, name: str, **given: Any) -> dict[str, Any]:
    """Returns what it defined. Its lines show in stack traces as those of ``NAME.py``."""
    file = f"{name}.py"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    # A strict export looks the module up by its name. Only the latest is kept.
    module = sys.modules["_etdebug_made"] = ModuleType("_etdebug_made")
    vars(module).update(given)
    exec(compile(source, file, "exec"), vars(module))
    return vars(module)
