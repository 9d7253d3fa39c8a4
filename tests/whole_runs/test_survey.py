"""The survey tells findings from a part that could not run."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_etdebug.reports.data import unchecked_case

FINDINGS = unchecked_case("portable") | {"runner": "local", "outcome": "failed"}
CRASHED = unchecked_case() | {"outcome": "failed"}
SKIPPED = unchecked_case() | {"outcome": "skipped"}


@pytest.mark.parametrize(
    ("cases", "status"), [([FINDINGS, SKIPPED, SKIPPED], 0), ([], 2), ([SKIPPED], 2), ([FINDINGS, CRASHED, CRASHED], 2)]
)
def test_a_part_must_check_more_programs_than_it_fails_to(tmp_path, cases, status):
    (report := tmp_path / "part.json").write_text(json.dumps({"cases": cases}))

    assert subprocess.run([sys.executable, Path(__file__).parents[2] / "survey/ran.py", report]).returncode == status
