"""Keeping the noise and the side effects of torch and ExecuTorch away from the user's process."""

import contextlib
import gc
import logging
import os
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from pathlib import Path

OWN_FOLDER = str(Path(__file__).parents[1]) + os.sep
YOUNG_OBJECTS = 50_000
_INSTALL_FOLDERS = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))


def is_installed_file(filename: str) -> bool:
    return filename.startswith(_INSTALL_FOLDERS) or "site-packages" in filename


def is_library_file(filename: str) -> bool:
    """Anything but the user's own code."""
    return is_installed_file(filename) or filename.startswith((OWN_FOLDER, "<"))


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Discard output at the descriptors, where native code and child processes write too."""
    with open(os.devnull, "w") as null, contextlib.ExitStack() as stack:
        for stream, descriptor in ((sys.stdout, 1), (sys.stderr, 2)):
            stream.flush()
            saved = os.dup(descriptor)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, descriptor)
            stack.callback(stream.flush)
            os.dup2(null.fileno(), descriptor)
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.CRITICAL)
        yield


@contextlib.contextmanager
def contained() -> Iterator[None]:
    """Pass on only the warnings of the user's own code, and undo backends' calls of ``logging.basicConfig``."""
    level, handlers = logging.root.level, logging.root.handlers[:]
    # torch takes any handler on this logger as a request for tracing, and pytest puts one on every logger.
    tracing = logging.getLogger("torch.__trace")
    unasked = [handler for handler in tracing.handlers if type(handler).__module__.startswith("_pytest")]
    tracing.handlers[:] = [handler for handler in tracing.handlers if handler not in unasked]
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield
    finally:
        logging.root.setLevel(level)
        logging.root.handlers[:] = handlers
        tracing.handlers += unasked
    for warning in caught:
        if not is_library_file(warning.filename):
            warnings.warn_explicit(warning.message, warning.category, warning.filename, warning.lineno)


@contextlib.contextmanager
def fewer_collections() -> Iterator[None]:
    """Lowering makes millions of short-lived objects, which the default threshold has walked again and again."""
    thresholds = gc.get_threshold()
    if not 0 < thresholds[0] < YOUNG_OBJECTS:  # it is off, or an outer block or another thread has raised it
        yield
        return
    gc.set_threshold(YOUNG_OBJECTS, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """For heavy imports, which are noisy, and whose objects live for ever."""
    was_enabled, modules = gc.isenabled(), len(sys.modules)
    gc.disable()
    try:
        with contained(), silenced():
            yield
    finally:
        if len(sys.modules) > modules and not gc.get_freeze_count():
            # This moves them to the oldest generation without walking them. Nothing stays frozen.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
