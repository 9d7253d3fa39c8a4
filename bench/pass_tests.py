"""ExecuTorch's own tests of passes, with and without the audit. Prints JSON; arguments go to pytest.

This file is also a plugin of both runs, which notes each test's outcome.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

TESTS = ("backends/xnnpack/test/passes", "backends/transforms/test", "exir/tests/test_passes.py")
WITHOUT_HANDLES_OR_PASSES = ("its graph had no handles before the pass", "no pass was applied to its edge graph")
_outcomes = {}


def pytest_runtest_logreport(report):
    if _outcomes.get(report.nodeid, "passed") == "passed":
        is_ours = report.failed and report.longreprtext.startswith("the audit of")
        _outcomes[report.nodeid] = "red under the audit" if is_ours else report.outcome


def pytest_unconfigure():
    Path("outcomes.json").write_text(json.dumps(_outcomes))


def start(folder, *arguments):
    [package] = find_spec("executorch").submodule_search_locations
    options = ["-p", "tuning", "-p", "pass_tests", "-p", "no:cacheprovider", "--import-mode=importlib", "--tb=short"]
    command = [sys.executable, "-m", "pytest", *options, *arguments, *(Path(package, name) for name in TESTS)]
    path = os.pathsep.join([str(Path(__file__).parent.resolve()), *sys.path])
    environment = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1", "QNN_SDK_ROOT": ""}
    folder.mkdir()
    with (folder / "output.txt").open("w") as output:
        return subprocess.Popen(
            [*command, f"--rootdir={package}"], cwd=folder, env=environment, stdout=output, stderr=output
        )


def cpu_seconds(process):
    _, process.returncode, usage = os.wait4(process.pid, 0)
    return usage.ru_utime + usage.ru_stime


def measure(folder, *arguments):
    sides = {"audited": ["--etdebug-audit", "--etdebug-json=report.json"], "plain": ["-p", "no:etdebug"]}
    seconds = list(map(cpu_seconds, [start(folder / name, *own, *arguments) for name, own in sides.items()]))
    audited, plain = (json.loads((folder / name / "outcomes.json").read_text()) for name in sides)
    report = json.loads((folder / "audited/report.json").read_text())
    expected = [
        t for t in report["audit"] if t["status"] != "lowered nothing" and t["reason"] not in WITHOUT_HANDLES_OR_PASSES
    ]
    as_without = {test: "passed" if outcome == "red under the audit" else outcome for test, outcome in audited.items()}
    return {
        "seconds": seconds,
        "verdicts": [sum(test["status"] == "checked" for test in expected), len(expected)],
        "outcomes": Counter(audited.values()),
        "other outcome than without the audit": [test for test in plain if as_without.get(test) != plain[test]],
        "causes": {cause["origin"] or cause["summary"]: cause["tests"] for cause in report["causes"]},
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        json.dump(measure(Path(scratch), *sys.argv[1:]), sys.stdout, indent=2)
