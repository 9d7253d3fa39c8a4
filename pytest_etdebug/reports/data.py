"""A checked case as JSON-ready data. docs/reports.md specifies the keys of the JSON report."""

import json
import platform
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from importlib import metadata
from typing import Any

from pytest_etdebug.data.capture import Capture
from pytest_etdebug.data.results import Coverage, Finding
from pytest_etdebug.data.rules import DEFECTS

FORMAT = 1
Data = dict[str, Any]
_FINDING_KEYS = ("rule", "severity", "message", "origin", "method", "instruction", "handle", "detail")


def case_data(capture: Capture, findings: Iterable[Finding], coverage: Coverage, error: str | None = None) -> Data:
    instructions = [i for method in capture.methods if method.program for i in method.program.instructions]
    delegates = sum(i.kind == "delegate" for i in instructions) or sum(
        len(method.record.maps.delegates) for method in capture.methods
    )
    return {
        "name": None,
        "backend": capture.backend,
        "runner": capture.runner,
        "synthetic": any(method.synthetic for method in capture.methods),
        "events": sum(len(method.logged or ()) for method in capture.methods),
        "delegates": delegates if capture.methods and (capture.delegating or delegates) else None,
        "coverage": asdict(coverage),
        "findings": [{key: getattr(finding, key) for key in _FINDING_KEYS} for finding in findings],
        "snapshot": None,
        "error": error,
    }


def rules_of(case: Data, severity: str) -> list[str]:
    return list(dict.fromkeys(finding["rule"] for finding in case["findings"] if finding["severity"] == severity))


def verdict(case: Data) -> str:
    causes = rules_of(case, "error") or (["could not be checked"] if case["error"] else [])
    if case["snapshot"] in ("missing", "differs", "damaged", "refused"):
        causes.append(f"snapshot {case['snapshot']}")
    if case["outcome"] == "passed" and causes:
        return f"not asserted: {', '.join(causes)}"
    remarks = ["nothing delegated"] * (case["delegates"] == 0) + ["synthetic events"] * case["synthetic"]
    text = f"{case['outcome']}: {', '.join(causes)}" if causes else case["outcome"]
    return f"{text} ({', '.join(remarks)})" if remarks else str(text)


def known_defects(cases: Sequence[Data]) -> Data:
    tests: dict[str, set[str]] = {}
    for case in cases:
        for rule in rules_of(case, "known"):
            tests.setdefault(rule, set()).add(case["test"])
    return {rule: asdict(defect) | {"tests": len(tests[rule])} for rule, defect in DEFECTS.items() if rule in tests}


def versions() -> dict[str, str | None]:
    def installed(package: str) -> str | None:
        try:
            return metadata.version(package)
        except metadata.PackageNotFoundError:
            return None

    packages = ("pytest-etdebug", "executorch", "torch")
    return {package: installed(package) for package in packages} | {"python": platform.python_version()}


def json_report(cases: Sequence[Data], exit_status: int) -> str:
    report = {
        "format": FORMAT,
        "versions": versions(),
        "exit_status": exit_status,
        "known_defects": known_defects(cases),
        "cases": [{key: value for key, value in case.items() if not key.startswith("_")} for case in cases],
    }
    return json.dumps(report, indent=2) + "\n"
