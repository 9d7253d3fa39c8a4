from collections.abc import Iterable
from dataclasses import replace

from pytest_etdebug.data.capture import DumpEvent, Maps, Method
from pytest_etdebug.data.resolver import resolve
from pytest_etdebug.data.results import DelegateId, Event
from pytest_etdebug.defects.base import Defect


class SubstringMatch(Defect):
    id = "substring-match"
    summary = "The Inspector gives a delegate id the handles of another id whose text it contains."
    remedy = "Use ids of one width, such as 100 to 199 or op_001, and log only mapped ids."
    still_checked = "That it gives exactly the predicted handles, also for mapped ids that were not logged."

    def probes(self, maps: Maps) -> Iterable[DumpEvent]:
        return (DumpEvent(str(key), index, key, key) for index, key in colliding_ids(maps))

    def resolves_as(self, method: Method, logged: DumpEvent) -> Event | None:
        delegate = method.record.maps.delegates.get(logged.instruction)
        if delegate is None or logged.raw_id is None:
            return None
        picked = substring_key(list(delegate.ids), logged.raw_id)
        if picked is None:
            return None
        return replace(
            resolve(method.name, method.record, replace(logged, delegate_id=picked)), delegate_id=logged.delegate_id
        )


def substring_key(keys: list[DelegateId], logged_id: DelegateId) -> DelegateId | None:
    """The key that such an Inspector picks from a map that went through JSON."""
    if isinstance(logged_id, str) and (exact := [key for key in keys if str(key) == logged_id]):
        return exact[0]
    contained = [key for key in keys if str(key) in str(logged_id)]
    return contained[-1] if contained else None


def colliding_ids(maps: Maps) -> list[tuple[int, DelegateId]]:
    """The mapped ids that such an Inspector would give other handles, predicted from the map alone."""
    found: list[tuple[int, DelegateId]] = []
    for instruction, delegate in maps.delegates.items():
        keys = list(delegate.ids)
        for key in keys:
            picked = substring_key(keys, key) if isinstance(key, int) else None
            if picked is not None and delegate.ids[picked] != delegate.ids[key]:
                found.append((instruction, key))
    return found
