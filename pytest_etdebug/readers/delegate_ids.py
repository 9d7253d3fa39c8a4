"""From what a runtime logs as an id to the id in the map, as the backend describes it."""

from collections.abc import Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase

from pytest_etdebug._util.errors import ETDebugError, describe
from pytest_etdebug.data.case import Backend
from pytest_etdebug.data.results import DelegateId


@dataclass(frozen=True)
class UnlessMapped:
    """For ``ignore_ids``, where a runtime makes up ids that look like those of its map."""

    pattern: str

    def __call__(self, raw_id: DelegateId) -> bool:
        return fnmatchcase(str(raw_id), self.pattern)


def extracted(raw_id: DelegateId | None, backend: Backend) -> DelegateId | None:
    if raw_id is None or backend.delegate_id is None:
        return raw_id
    try:
        found = backend.delegate_id(raw_id)
    except Exception as error:
        raise ETDebugError(f"the backend's delegate_id function raised on {raw_id!r}: {describe(error)}") from error
    if not isinstance(found, int | str | None):
        raise ETDebugError(f"the backend's delegate_id function must return an int, a str or None, not {found!r}")
    return raw_id if found is None else found


def is_ignored(raw_id: DelegateId | None, backend: Backend, mapped: Collection[DelegateId] = ()) -> bool:
    if raw_id is None or (isinstance(backend.ignore_ids, UnlessMapped) and raw_id in mapped):
        return False
    if not callable(backend.ignore_ids):
        return any(fnmatchcase(str(raw_id), pattern) for pattern in backend.ignore_ids)
    try:
        return bool(backend.ignore_ids(raw_id))
    except Exception as error:
        raise ETDebugError(f"the backend's ignore_ids function raised on {raw_id!r}: {describe(error)}") from error
