"""Says how much each JSON report of the survey covers, and exits with 2 if one checked next to nothing."""

import json
import sys
from pathlib import Path


def ran(report: Path) -> bool:
    cases = json.loads(report.read_text(encoding="utf-8"))["cases"]
    checked = sum(bool(case["runner"]) and not case["error"] for case in cases)
    unchecked = sum(case["outcome"] == "failed" and (bool(case["error"]) or not case["runner"]) for case in cases)
    print(f"{report.stem}: {checked} programs checked; {unchecked} failed before they could be")
    return checked > unchecked


if __name__ == "__main__":
    verdicts = [ran(Path(name)) for name in sys.argv[1:]]
    sys.exit(0 if verdicts and all(verdicts) else 2)
