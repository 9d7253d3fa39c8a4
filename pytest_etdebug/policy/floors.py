"""Floors for a run's mean coverage, so that checking can't shrink unnoticed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from pytest_etdebug._util.errors import ETDebugError, unknown
from pytest_etdebug.data.results import MEASURES

Shares = Mapping[str, float | None]


def parse(texts: Iterable[str]) -> dict[str, float]:
    floors = {}
    for text in texts:
        measure, _, percent = (part.strip() for part in text.lower().partition("="))
        if measure not in MEASURES:
            raise ETDebugError(f"a floor reads MEASURE=PERCENT: {unknown('measure', measure, MEASURES)}")
        try:
            floors[measure] = float(percent.removesuffix("%"))
        except ValueError:
            floors[measure] = -1
        if not 0 <= floors[measure] <= 100:
            raise ETDebugError(f"the floor for {measure} must be a percentage from 0 to 100, not {percent!r}")
    return floors


def mean(coverages: Sequence[Shares], measure: str) -> float | None:
    shares = [share for coverage in coverages if (share := coverage[measure]) is not None]
    return sum(shares) / len(shares) if shares else None


def shortfalls(floors: Mapping[str, float], coverages: Sequence[Shares]) -> Iterator[str]:
    for measure, floor in floors.items():
        if (share := mean(coverages, measure)) is None:
            yield f"FAILED: no case has a figure for {measure}, whose floor is {floor:g}%"
        elif share * 100 < floor - 1e-9:
            yield f"FAILED: the mean of {measure} is {int(share * 1000) / 10:g}%, under its floor of {floor:g}%"
