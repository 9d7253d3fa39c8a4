"""What happened between two snapshots, in words. Numbers shift with every insertion, so nodes are aligned first."""

import difflib
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum, auto
from typing import Any

from pytest_etdebug._util.wording import plural, some
from pytest_etdebug.snapshots.snapshot_content import InstructionEntry, Snapshot, Sources


class _Rank(IntEnum):
    """Most serious first."""

    METHOD = auto()
    LOST_HANDLE = auto()
    MAP = auto()
    NUM_OUTS = auto()
    PLACEMENT = auto()
    OPERATOR = auto()
    REMOVED = auto()
    ADDED = auto()
    REGROUPED = auto()
    ORDER = auto()
    RENUMBERED = auto()


_Change = tuple[_Rank, str]


def changes(old: Snapshot, new: Snapshot) -> list[str]:
    """Lists the changes. The list is empty only if the two snapshots mean the same."""
    found: list[_Change] = []
    names = sorted(old.keys() | new.keys())
    for name in names:
        if name not in old or name not in new:
            found.append((_Rank.METHOD, f"the method {name} is {'new' if name in new else 'gone'}"))
        elif old[name] != new[name]:
            prefix = "" if names == ["forward"] else f"{name}: "
            own = list(_MethodDiff(old[name], new[name]).changes()) or [(_Rank.ORDER, "the instructions changed")]
            found += [(rank, prefix + text) for rank, text in own]
    return [text for _, text in sorted(found, key=lambda change: change[0])]


def _aligned(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[tuple[int, int]]:
    """Pairs of positions. The common ends are set aside first, which keeps one edit linear."""
    shortest = min(len(old), len(new))
    tail = next((n for n in range(shortest) if old[-1 - n] != new[-1 - n]), shortest)
    head = next((n for n in range(shortest - tail) if old[n] != new[n]), shortest - tail)
    matcher = difflib.SequenceMatcher(None, old[head : len(old) - tail], new[head : len(new) - tail], autojunk=False)
    blocks = [(0, 0, head), *((head + a, head + b, size) for a, b, size in matcher.get_matching_blocks())]
    return [(a + n, b + n) for a, b, size in [*blocks, (len(old) - tail, len(new) - tail, tail)] for n in range(size)]


def _stem(name: str) -> str:
    return re.sub(r"_\d+$", "", name)


def _all_sources(entries: Iterable[InstructionEntry]) -> dict[int, str]:
    groups = (sources for entry in entries for sources in (entry.sources, *(s for _, s in entry.ids)))
    return dict(sorted(source for sources in groups for source in sources))


def _pair_nodes(old: dict[int, str], new: dict[int, str]) -> dict[int, int]:
    """Maps old handles to new ones. Names shift too (relu_1 to relu_2), so a name decides only if the operator fits."""
    by_name = _aligned(list(old.values()), list(new.values()))
    by_stem = _aligned([_stem(name) for name in old.values()], [_stem(name) for name in new.values()])
    old_handles, new_handles = list(old), list(new)
    pairs = {old_handles[a]: new_handles[b] for a, b in max(by_name, by_stem, key=len)}
    taken = set(pairs.values())
    moved = {name: handle for handle, name in new.items() if handle not in taken}
    return pairs | {handle: moved.pop(name) for handle, name in old.items() if handle not in pairs and name in moved}


def _places(entries: Iterable[InstructionEntry]) -> dict[int, list[InstructionEntry]]:
    found = defaultdict(list)
    for entry in entries:
        for handle, _ in entry.sources:
            found[handle].append(entry)
    return found


def _names(sources: Sources) -> str:
    return ", ".join(name for _, name in sources) or "nothing"


def _runs_as(entries: Sequence[InstructionEntry]) -> str:
    texts = (f"delegate {e.index}" if e.backend is not None else e.op or f"instruction {e.index}" for e in entries)
    return _counted(Counter(texts)) or "no instruction"


def _counted(counts: Mapping[Any, int]) -> str:
    return " + ".join(f"{count} × {text}" if count > 1 else str(text) for text, count in counts.items())


def _kernel_change(before: Sequence[InstructionEntry], after: Sequence[InstructionEntry]) -> str:
    """Describes how an operator's kernels changed. Of a long list of kernels, it shows only those that differ."""
    old, new = (Counter(entry.op or "instruction" for entry in _kernels(entries)) for entries in (before, after))
    if not old & new:
        return f"now runs as {_runs_as(after)}, was {_runs_as(before)}"
    parts = [f"{verb} {_counted(ops)}" for verb, ops in (("gained", new - old), ("lost", old - new)) if ops]
    return " and ".join(parts) or "runs its kernels in another order"


def _kernels(entries: Iterable[InstructionEntry]) -> list[InstructionEntry]:
    return [entry for entry in entries if entry.backend is None]


class _MethodDiff:
    def __init__(self, old: Sequence[InstructionEntry], new: Sequence[InstructionEntry]) -> None:
        self._old, self._new = old, new
        self._old_names, self._new_names = _all_sources(old), _all_sources(new)
        self._old_places, self._new_places = _places(old), _places(new)
        self._handles = _pair_nodes(self._old_names, self._new_names)
        self._delegates = self._pair_delegates()
        self._instructions = {old.index: new.index for old, new in self._delegates}
        self._unhandled = Counter(entry.op for entry in _kernels(new) if not entry.sources)
        self._unhandled.subtract(entry.op for entry in _kernels(old) if not entry.sources)
        self._shifted_ids = 0

    def changes(self) -> Iterator[_Change]:
        yield from self._node_changes()
        yield from self._delegate_changes()
        for op, count in self._unhandled.items():
            if count:
                rank, how = (_Rank.ADDED, "more") if count > 0 else (_Rank.REMOVED, "fewer")
                yield rank, f"{abs(count)} {how} {op} without a handle"
        for kind, pairs in (("nodes", self._handles), ("instructions", self._instructions)):
            order = [pairs[key] for key in sorted(pairs)]
            if order != sorted(order):
                yield _Rank.ORDER, f"the {kind} are in another order"
        counts = {
            "handle": sum(old != new for old, new in self._handles.items()),
            "instruction": sum(old != new for old, new in self._instructions.items()),
            "node name": sum(self._old_names[old] != self._new_names[new] for old, new in self._handles.items()),
            "delegate id": self._shifted_ids,
        }
        if any(counts.values()):
            yield _Rank.RENUMBERED, "renumbered: " + ", ".join(plural(n, what) for what, n in counts.items() if n)

    def _targets(self, old_sources: Sources) -> frozenset[object]:
        """Old nodes by their new handles."""
        return frozenset(self._handles.get(handle, ("gone", handle)) for handle, _ in old_sources)

    def _pair_delegates(self) -> list[tuple[InstructionEntry, InstructionEntry]]:
        """Pairs each old delegate with the new delegate that shares the most nodes with it."""
        shared: Counter[tuple[int, int]] = Counter()
        for old_handle, new_handle in self._handles.items():
            for old in self._old_places[old_handle]:
                for new in self._new_places[new_handle]:
                    if old.backend is not None and new.backend is not None:
                        shared[old.index, new.index] += 1
        olds, news = ({entry.index: entry for entry in entries} for entries in (self._old, self._new))
        return [(olds.pop(a), news.pop(b)) for (a, b), _ in shared.most_common() if a in olds and b in news]

    def _node_changes(self) -> Iterator[_Change]:
        partners = {old.index: new.index for old, new in self._delegates}
        regrouped: dict[tuple[int, int], list[str]] = defaultdict(list)
        for handle, name in self._old_names.items():
            before = self._old_places[handle]
            if handle not in self._handles:
                if self._explains(before, +1):
                    yield _Rank.LOST_HANDLE, f"{name} lost its handle"
                else:
                    yield _Rank.REMOVED, f"{name} is gone; it ran as {_runs_as(before)}"
                continue
            after, name = self._new_places[self._handles[handle]], self._new_names[self._handles[handle]]
            old_calls, new_calls = ([e.index for e in entries if e.backend is not None] for entries in (before, after))
            left = [index for index in old_calls if partners.get(index) not in new_calls]
            joined = [index for index in new_calls if index not in map(partners.get, old_calls)]
            old_ops, new_ops = ([entry.op for entry in _kernels(entries)] for entries in (before, after))
            if left and joined and {e.backend for e in before} == {e.backend for e in after}:
                regrouped[left[0], joined[0]].append(name)  # a delegate was split or merged, by some other change
                left = joined = []
            if left:
                yield _Rank.PLACEMENT, f"{name} left delegate {left[0]}; it now runs as {_runs_as(after)}"
            elif joined:
                yield _Rank.PLACEMENT, f"{name} joined delegate {joined[0]}; it ran as {_runs_as(before)}"
            elif len(new_ops) < len(old_ops) and self._explains([e for e in before if e.op not in new_ops], +1):
                yield _Rank.LOST_HANDLE, f"{name} lost its handle on all but {_runs_as(after)}"
            elif old_ops != new_ops:
                yield _Rank.OPERATOR, f"{name} {_kernel_change(before, after)}"
            else:
                for old, new in zip(_kernels(before), _kernels(after), strict=True):
                    self._instructions[old.index] = new.index
                    if old.num_outs != new.num_outs:
                        yield _Rank.NUM_OUTS, f"{name}: num outs {old.num_outs} → {new.num_outs}"
        for (was, now), names in regrouped.items():
            yield _Rank.REGROUPED, f"{some(names, 3)} moved from the old delegate {was} to the new delegate {now}"
        kept = set(self._handles.values())
        for handle, name in self._new_names.items():
            if handle not in kept:
                after = self._new_places[handle]
                what = "now has a handle" if self._explains(after, -1) else f"is new; it runs as {_runs_as(after)}"
                yield _Rank.ADDED, f"{name} {what}"

    def _explains(self, entries: Sequence[InstructionEntry], sign: int) -> bool:
        """Whether these kernels appear on the other side without a handle. If so, they are accounted for."""
        needed = Counter(entry.op for entry in _kernels(entries))
        if not needed or any(self._unhandled[op] * sign < count for op, count in needed.items()):
            return False
        self._unhandled.subtract({op: count * sign for op, count in needed.items()})
        return True

    def _delegate_changes(self) -> Iterator[_Change]:
        for side, (entries, word) in enumerate(((self._old, "gone"), (self._new, "new"))):
            paired = {pair[side].index for pair in self._delegates}
            for entry in entries:
                if entry.backend is not None and entry.index not in paired:
                    yield _Rank.PLACEMENT, f"delegate {entry.index} ({entry.backend}) is {word}"
        for old, new in self._delegates:
            subject = f"delegate {new.index}"
            if old.backend != new.backend:
                yield _Rank.PLACEMENT, f"{subject}: backend {old.backend} → {new.backend}"
            if old.num_outs != new.num_outs:
                yield _Rank.NUM_OUTS, f"{subject}: num outs {old.num_outs} → {new.num_outs}"
            yield from ((rank, f"{subject}: {text}") for rank, text in self._map_changes(old, new))

    def _map_changes(self, old: InstructionEntry, new: InstructionEntry) -> Iterator[_Change]:
        if old.ids and not new.ids:
            yield _Rank.LOST_HANDLE, f"its map of {len(old.ids)} ids is gone"
            return
        before, after = dict(old.ids), dict(new.ids)
        old_targets = {key: self._targets(sources) for key, sources in old.ids}
        new_targets = {key: frozenset(handle for handle, _ in sources) for key, sources in new.ids}
        if before.keys() != after.keys():  # ids came or went, so the others may only have shifted
            for a, b in _aligned(list(old_targets.values()), list(new_targets.values())):
                self._shifted_ids += old.ids[a][0] != new.ids[b][0]
                del before[old.ids[a][0]], after[new.ids[b][0]]
        for key, sources in before.items():
            if key not in after:
                yield _Rank.MAP, f"id {key} is no longer mapped, was {_names(sources)}"
            elif old_targets[key] != new_targets[key]:
                yield _Rank.MAP, f"id {key} now maps to {_names(after[key])}, was {_names(sources)}"
        yield from ((_Rank.ADDED, f"id {key} is new, for {_names(s)}") for key, s in after.items() if key not in before)
