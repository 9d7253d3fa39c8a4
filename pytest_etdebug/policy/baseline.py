"""The findings that are accepted for now, by test."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from pytest_etdebug.data.results import Finding

UNKNOWN_ORIGIN = "origin not known"


class Entry(NamedTuple):
    origin: str
    """Only for the reader: a finding is recognised by its rule and its operator."""
    rule: str
    operator: str


Entries = Counter[Entry]
Baseline = dict[str, Entries]


def entry_of(finding: Finding) -> Entry:
    """Numbers shift when a layer is added elsewhere, so ``layers.2.fc`` and ``linear_5`` are taken without them."""
    source = finding.evidence.source
    operator = "no operator"
    if source is not None:
        module = re.sub(r"(?<![^.])\d+(?![^.])", "N", source.module)
        operator = re.sub(r"_\d+$", "", source.label) + (f" in {module}" if module else "")
    method = "" if finding.method in (None, "forward") else f" of {finding.method}"
    return Entry(finding.culprit or UNKNOWN_ORIGIN, finding.rule, operator + method)


def entries_of(findings: Iterable[Finding]) -> Entries:
    return Counter(entry_of(finding) for finding in findings if finding.accepted)


def _totals(entries: Entries) -> Counter[tuple[str, str]]:
    return Counter(entry[1:] for entry in entries.elements())


class Allowance:
    """One test's part of the baseline. Each finding that it accepts uses up one occurrence."""

    def __init__(self, entries: Entries, *, updating: bool) -> None:
        self._left, self.updating = _totals(entries), updating

    def accepts(self, finding: Finding) -> bool:
        key = entry_of(finding)[1:]
        self._left[key] -= 1
        return self.updating or self._left[key] >= 0


def without(entries: Entries, others: Entries) -> Entries:
    """What ``others`` does not account for, whatever origin it gives."""
    left, rest = _totals(others), Counter[Entry]()
    for entry in sorted(entries.elements(), key=lambda entry: entry not in others):
        left[entry[1:]] -= 1
        rest[entry] += left[entry[1:]] < 0
    return +rest


@dataclass(frozen=True)
class Outcome:
    """What a run says about the baseline."""

    accepted: Mapping[str, Entries]
    finished: Collection[str]
    """The tests that ran to their verdict, or no longer exist. Only their entries can be mended."""
    unapplied_rules: Collection[str] = ()

    def mended(self, baseline: Baseline) -> Baseline:
        found = {}
        for test in baseline.keys() & set(self.finished):
            unmet = without(baseline[test], self.accepted.get(test, Counter()))
            found[test] = Counter({entry: n for entry, n in unmet.items() if entry.rule not in self.unapplied_rules})
        return {test: entries for test, entries in found.items() if entries}

    def updated(self, baseline: Baseline) -> Baseline:
        mended, found = self.mended(baseline), {}
        for test in baseline.keys() | self.accepted.keys():
            met = self.accepted.get(test, Counter())
            found[test] = met + without(baseline.get(test, Counter()), met) - mended.get(test, Counter())
        return {test: entries for test, entries in found.items() if entries}
