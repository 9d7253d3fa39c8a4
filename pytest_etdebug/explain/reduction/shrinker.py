"""Finds a small set for which a predicate holds. It knows nothing else about the items."""

import time
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import Generic, TypeVar

_T = TypeVar("_T", bound=Hashable)


class Shrinker(Generic[_T]):
    def __init__(self, holds: Callable[[frozenset[_T]], bool], deadline: float) -> None:
        self._holds, self._deadline = holds, deadline
        self._tried: dict[frozenset[_T], bool] = {}

    @property
    def is_out_of_time(self) -> bool:
        return time.monotonic() >= self._deadline

    def grow(
        self, seeds: Collection[_T], neighbours: Callable[[_T], Iterable[_T]], everything: Collection[_T]
    ) -> frozenset[_T] | None:
        """Adds neighbours to the seeds until the predicate holds. The size soon doubles each time, to save tries."""
        chosen = frozenset(seeds)
        while chosen and not self._try(chosen):
            size = len(chosen)
            while len(chosen) < max(size + 1, 2 * size * (size > 4)):
                if (wider := chosen.union(*map(neighbours, chosen))) == chosen:
                    break
                chosen = wider
            if len(chosen) == size:
                chosen = frozenset()
        whole = frozenset(everything)
        return chosen or (whole if self._try(whole) else None)

    def shrink(self, items: Sequence[_T], *, at_least: int = 0) -> frozenset[_T]:
        """The predicate holds for all the items. Drops halves, then quarters, and so on down to single ones."""
        kept, width = list(items), len(items)
        while width:
            size, start = len(kept), 0
            while start < len(kept):
                rest = kept[:start] + kept[start + width :]
                if len(rest) >= at_least and self._try(frozenset(rest)):
                    kept = rest
                else:
                    start += width
            width = width // 2 if width > 1 else int(len(kept) < size)
        return frozenset(kept)

    def _try(self, items: frozenset[_T]) -> bool:
        """Answers ``False`` once the time is up, so that the best set so far remains. The first try is always made."""
        if items not in self._tried and not (self._tried and self.is_out_of_time):
            self._tried[items] = self._holds(items)
        return self._tried.get(items, False)
