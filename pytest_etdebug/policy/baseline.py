"""The findings that are accepted for now, by test."""

import functools
import operator
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pytest_etdebug.data.results import Finding
from pytest_etdebug.policy.baseline_keys import BaselineKey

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
    label = "no operator"
    if source is not None:
        module = re.sub(r"(?<![^.])\d+(?![^.])", "N", source.stored_module)
        label = re.sub(r"_\d+$", "", source.stored_label) + (f" in {module}" if module else "")
    method = "" if finding.method in (None, "forward") else f" of {finding.method}"
    return Entry(finding.culprit or UNKNOWN_ORIGIN, finding.rule, label + method)


def entries_of(findings: Iterable[Finding]) -> Entries:
    return Counter(entry_of(finding) for finding in findings if finding.accepted)


def _totals(entries: Entries) -> Counter[tuple[str, str]]:
    return Counter(entry[1:] for entry in entries.elements())


def granted(baseline: Baseline, baseline_key: BaselineKey) -> Entries:
    own = baseline.get(baseline_key.name, Counter()) | baseline.get(baseline_key.former_name or "", Counter())
    return own or functools.reduce(operator.or_, (baseline.get(name, own) for name in baseline_key.lenders), own)


class Allowance:
    """One test's part of the baseline. Each finding that it accepts uses up one occurrence."""

    def __init__(self, entries: Entries, *, updating: bool) -> None:
        self._left, self.updating = _totals(entries), updating

    def accepts(self, finding: Finding) -> bool:
        key = entry_of(finding)[1:]
        self._left[key] -= 1
        return self.updating or self._left[key] >= 0


def without(entries: Entries, others: Entries) -> Entries:
    """Subtracts ``others`` from ``entries``, comparing only the rule and the operator."""
    left, rest = _totals(others), Counter[Entry]()
    for entry in sorted(entries.elements(), key=lambda entry: entry not in others):
        left[entry[1:]] -= 1
        rest[entry] += left[entry[1:]] < 0
    return +rest


class Met(NamedTuple):
    """The findings that the baseline accepted for one test or script, as plain data for pytest-xdist to pass on."""

    baseline_key: BaselineKey
    rows: Sequence[tuple[str, str, str, int]]
    """Origin, rule, operator and count of what was accepted."""
    unapplied_rules: Sequence[str] = ()

    @classmethod
    def from_json(cls, data: Sequence[Any]) -> "Met":
        return cls(BaselineKey(*data[0]), *data[1:])

    @property
    def accepted(self) -> Entries:
        return Counter({Entry(origin, rule, label): count for origin, rule, label, count in self.rows})


@dataclass(frozen=True)
class Outcome:
    """The accepted findings of a whole run, from which the mended entries and the updated baseline follow."""

    met: Sequence[Met]
    finished: Collection[str]
    """The tests that ran to their verdict, or no longer exist. Only their entries can be mended."""

    def mended(self, baseline: Baseline) -> Baseline:
        baseline, by_name, found = self._renamed(baseline), {met.baseline_key.name: met for met in self.met}, {}
        for test in baseline.keys() & set(self.finished):
            met = by_name.get(test, Met(BaselineKey(test), ()))
            unmet = without(baseline[test], met.accepted)
            found[test] = Counter({entry: n for entry, n in unmet.items() if entry.rule not in met.unapplied_rules})
        return {test: entries for test, entries in found.items() if entries}

    def updated(self, baseline: Baseline) -> Baseline:
        mended, found = self.mended(baseline), self._renamed(baseline)
        for met in self.met:
            found[met.baseline_key.name] = met.accepted + without(
                found.get(met.baseline_key.name, Counter()), met.accepted
            )
        found |= {test: found[test] - entries for test, entries in mended.items()}
        return {test: entries for test, entries in found.items() if entries}

    def overdrawn(self, baseline: Baseline) -> Iterator[tuple[str, Entries]]:
        """The findings that were accepted by entries of another key, although that key's own test used them up."""
        baseline, used = self._renamed(baseline), {met.baseline_key.name: met.accepted for met in self.met}
        for met in self.met:
            name, _, lenders = met.baseline_key
            if lenders and name not in baseline:
                spare = (without(baseline.get(lender, Counter()), used.get(lender, Counter())) for lender in lenders)
                if excess := without(met.accepted, sum(spare, Counter())):
                    yield name, excess

    def _renamed(self, baseline: Baseline) -> Baseline:
        found = dict(baseline)
        for name, former_name, _ in (met.baseline_key for met in self.met):
            if former_name in found:
                found[name] = found.get(name, Counter()) | found.pop(former_name)
        return found
