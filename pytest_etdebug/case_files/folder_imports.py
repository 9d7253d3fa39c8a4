"""Makes a case file's folder importable, although another folder may have modules of the same names."""

import contextlib
import importlib
import pkgutil
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

_imported_from: dict[Path, dict[str, ModuleType]] = defaultdict(dict)


@contextlib.contextmanager
def importable(folder: Path) -> Iterator[None]:
    importlib.invalidate_caches()
    own = {module.name for module in pkgutil.iter_modules([str(folder)])} - sys.stdlib_module_names

    def loaded() -> dict[str, ModuleType]:
        return {name: module for name, module in list(sys.modules.items()) if name.partition(".")[0] in own}

    before = loaded()
    foreign = {name for name in own & before.keys() if not _is_from(before[name], folder)}
    for name in before:
        if name.partition(".")[0] in foreign:
            del sys.modules[name]
    for name, module in _imported_from[folder].items():
        sys.modules.setdefault(name, module)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            sys.path.remove(str(folder))
        # Leave the names as they were, and keep the modules for this folder's next case.
        for name, module in loaded().items():
            if before.get(name) is not module:
                _imported_from[folder][name] = sys.modules.pop(name)
        sys.modules.update(before)


def _is_from(module: ModuleType, folder: Path) -> bool:
    file = getattr(module, "__file__", None)
    if file is None:
        return False
    path = Path(file).resolve()
    return (path.parent.parent if path.stem == "__init__" else path.parent) == folder.resolve()
