"""Finds the known defects: every subclass of ``Defect`` in a module of this package."""

import importlib
import pkgutil
from collections.abc import Collection
from pathlib import Path

from pytest_etdebug.defects.base import Defect

for _module in pkgutil.iter_modules([str(Path(__file__).parent)]):
    if _module.name != "all_defects":
        importlib.import_module(f"{__package__}.{_module.name}")

DEFECTS = {kind.id: kind() for kind in sorted(Defect.__subclasses__(), key=lambda kind: kind.id)}


def predicting(fact: object, besides: Collection[str] = ()) -> tuple[Defect, str] | None:
    """The defect that leads to this fact, and the place."""
    places = ((defect, defect.predict(fact)) for defect in DEFECTS.values() if defect.id not in besides)
    return next(((defect, place) for defect, place in places if place is not None), None)
