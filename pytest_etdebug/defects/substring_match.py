from collections.abc import Iterable
from dataclasses import replace

from pytest_etdebug._util.wording import some
from pytest_etdebug.data import facts
from pytest_etdebug.data.capture import DumpEvent, Maps
from pytest_etdebug.data.resolver import resolve
from pytest_etdebug.data.results import DelegateId
from pytest_etdebug.defects.base import Defect


class SubstringMatch(Defect):
    id = "substring-match"
    summary = (
        "The Inspector may give a delegate id the handles of another id that is a substring of it: 21 gets those of 2."
    )
    remedy = "Use ids of one width, such as 100 to 199 or op_001, and log only mapped ids."
    still_checked = "That each mapped id gets exactly the predicted handles."

    def predict(self, fact: object) -> str | None:
        if not isinstance(fact, facts.WrongEvent) or fact.logged.raw_id is None:
            return None
        logged, record, observed = fact.logged, fact.record, fact.observed
        delegate = record.maps.delegates.get(logged.instruction)
        if delegate is None or (picked := substring_key(list(delegate.ids), fact.logged.raw_id)) is None:
            return None
        as_picked = resolve(observed.method, record, replace(logged, delegate_id=picked))
        if observed != replace(as_picked, delegate_id=logged.delegate_id):
            return None
        names = some(map(record.graph.label, observed.handles)) or "nothing"
        place = f"id {logged.delegate_id!r} of instruction {logged.instruction} resolves to {names}"
        return f"once logged, {place}" if fact.was_made_up else place

    def probes(self, maps: Maps) -> Iterable[DumpEvent]:
        return (DumpEvent(str(key), index, key, key) for index, key in colliding_ids(maps))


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
