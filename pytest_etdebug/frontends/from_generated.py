"""A lowering of a generated model."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from pytest_etdebug._util.errors import Unsupported, headline
from pytest_etdebug.data.case import Case, Settings
from pytest_etdebug.data.lowered import Lowered
from pytest_etdebug.frontends.from_model import lower_case
from pytest_etdebug.lowering.backends import as_backend
from pytest_etdebug.lowering.export import StageFailed, stage
from pytest_etdebug.suite.generated.model_source import made_from, source_of


def lower_generated(
    name: str, backend: str, on_source: Callable[[str], None], settings: Settings, folder: Path
) -> Lowered:
    on_source(source := source_of(name))
    with stage("making the backend"):
        made = as_backend(backend)
    try:
        lowered = lower_case(Case(*made_from(source, name), backend=made), settings, folder)
    except StageFailed as error:
        raise Unsupported(f"{made.name} can't lower this model: {headline(error.root)}") from error
    return replace(lowered, runs_if_possible=True)
