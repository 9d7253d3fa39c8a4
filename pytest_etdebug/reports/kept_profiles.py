"""The tables of layers in a folder of ``profile --keep``."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug._util.files import shown
from pytest_etdebug.reports.layers import LayerTable

NAME = "layers.json"


class Profiled(TypedDict):
    emitted_at: str
    tables: list[LayerTable]


class _File(TypedDict):
    format: Literal[1]
    programs: list[Profiled]


def text(programs: Sequence[Profiled]) -> str:
    return json.dumps(_File(format=1, programs=list(programs)), indent=1) + "\n"


def read(folder: Path) -> list[Profiled]:
    if not (path := folder / NAME).is_file():
        raise ETDebugError(f"{shown(folder)} has no {NAME}; diff compares two folders of `etdebug profile --keep DIR`")
    try:
        programs = TypeAdapter(_File).validate_python(json.loads(path.read_bytes()))["programs"]
    except ValueError as error:
        problem = "it is not of format 1" if isinstance(error, ValidationError) else "it is not JSON"
        raise ETDebugError(f"{shown(path)} is truncated, damaged or of a later release: {problem}") from error
    if not programs:
        raise ETDebugError(f"{shown(folder)} holds no program: the script that was profiled emitted none")
    return programs
