"""Runs Python that this package wrote."""

import itertools
import linecache
import sys
from types import ModuleType
from typing import Any

_numbers = itertools.count()


def executed(source: str, name: str, **given: Any) -> dict[str, Any]:
    """Returns what it defined. Its lines show in stack traces as those of ``NAME.py``."""
    file = f"{name}.py"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    # A strict export looks the module up by its name, and remembers what it found. Only the latest is kept.
    number = next(_numbers)
    sys.modules.pop(f"_etdebug_made_{number - 1}", None)
    module = sys.modules[f"_etdebug_made_{number}"] = ModuleType(f"_etdebug_made_{number}")
    vars(module).update(given)
    exec(compile(source, file, "exec"), vars(module))
    return vars(module)
