"""The lines of pytest's terminal summary."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from pytest_etdebug._util.wording import columns, plural
from pytest_etdebug.reports.data import Data, known_defects, rules_of, verdict
from pytest_etdebug.reports.text import percent

_NOTES = 8


def case_table(cases: Sequence[Data]) -> list[str]:
    files = defaultdict(set)
    for case in cases:
        file, _, test = case["test"].partition("::")
        files[test].add(file)
    rows = [["case", "backend", "events", "resolved", "reachable", "values", "verdict"]]
    for case in cases:
        file, _, test = case["test"].partition("::")
        name = f"{PurePosixPath(file).name}::{test}" if len(files[test]) > 1 else test
        name += f" ({case['name']})" if case["name"] else ""
        shares = map(percent, case["coverage"].values())
        rows.append([name, case["backend"] or "-", str(case["events"]), *shares, verdict(case)])
    return columns(rows)


def defect_lines(cases: Sequence[Data], *, strict: bool) -> list[str]:
    lines = []
    for rule, defect in known_defects(cases).items():
        lines.append(f"known defect {rule}, met by {plural(defect['tests'], 'test')}:")
        text = " ".join(part for part in (defect["summary"], defect["remedy"], defect["link"]) if part)
        lines += textwrap.wrap(text, 80, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
    if lines:
        lines.append("--etdebug-strict made these errors." if strict else "--etdebug-strict fails on known defects.")
    return lines


def note_lines(cases: Sequence[Data], *, everything: bool) -> list[str]:
    tests = defaultdict(set)
    for case in cases:
        for finding in case["findings"]:
            if finding["severity"] == "note":
                tests[finding["rule"], finding["message"].splitlines()[0]].add(case["test"])
    notes = sorted(tests.items(), key=lambda item: -len(item[1]))
    lines = []
    for (rule, message), met in notes if everything else notes[:_NOTES]:
        who = next(iter(met)).partition("::")[2] if len(met) == 1 else plural(len(met), "test")
        lines.append(f"note ({rule}, {who}): {message}")
    if len(lines) < len(notes):
        rules = ", ".join(sorted({rule for (rule, _), _ in notes[_NOTES:]}))
        lines.append(f"... and {plural(len(notes) - len(lines), 'more note')} ({rules}); -v shows all")
    return lines


def loss_lines(cases: Sequence[Data]) -> list[str]:
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for case in cases:
        for origin, counts in case.get("_losses", {}).items():
            totals[origin].update(counts | {"cases": 1})
    if not totals:
        return []
    kinds = ("dropped", "invented", "misplaced", "cases")
    ranked = sorted(totals.items(), key=lambda item: (-item[1].total(), item[0]))
    rows = [[*kinds, "pass"], *([*(str(counts[kind]) for kind in kinds), origin] for origin, counts in ranked)]
    return ["passes that lost handles:", *(f"  {line}" for line in columns(rows))]


def suites(cases: Sequence[Data]) -> dict[str, list[Data]]:
    found = defaultdict(list)
    for case in cases:
        if case.get("suite"):
            found[case["suite"]].append(case)
    return found


def delegated_nothing(cases: Sequence[Data]) -> bool:
    """Of one backend's suite. Portable has no count, since it is not meant to delegate."""
    counts = [case["delegates"] for case in cases if case["delegates"] is not None]
    return bool(counts) and not any(counts)


def scorecard(backend: str, cases: Sequence[Data]) -> list[str]:
    outcomes = Counter(case["outcome"] for case in cases)
    ran = [case for case in cases if case["runner"]]
    rows = [["models", ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())]]
    if counts := [case["delegates"] for case in ran if case["delegates"] is not None]:
        rows.append(["delegated", f"{sum(map(bool, counts))} of {len(counts)} models"])
    if any(case["synthetic"] for case in ran):
        rows.append(["events", "synthetic: nothing was executed"])
    means = []
    for kind in ("resolved", "reachable", "values"):
        shares = [case["coverage"][kind] for case in ran if case["coverage"][kind] is not None]
        means.append(f"{kind} {percent(sum(shares) / len(shares) if shares else None)}")
    rows.append(["mean coverage", ", ".join(means)])
    for title, severity in (("errors", "error"), ("known defects", "known")):
        met = Counter(rule for case in cases for rule in rules_of(case, severity))
        rows.append([title, ", ".join(f"{rule} in {count}" for rule, count in met.most_common()) or "none"])
    if unchecked := sum(bool(case["error"]) for case in cases):
        rows.append(["could not be checked", plural(unchecked, "model")])
    lines = [f"scorecard for {backend}:", *(f"  {line}" for line in columns(rows))]
    if delegated_nothing(cases):
        lines.append("  FAILED: nothing was delegated in any model, so the suite says nothing about this backend")
    return lines
