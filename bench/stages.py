"""Prints, as JSON, how a warm case's CPU time divides between ExecuTorch's calls and our own work."""

import json
import os
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from pytest_etdebug.data.case import Case, Settings
from pytest_etdebug.pipeline import check_case
from pytest_etdebug.policy.policy import Policy
from pytest_etdebug.readers import dumps
from pytest_etdebug.runners import local
from pytest_etdebug.snapshots import snapshot_content, snapshot_yaml

# isort: split
import torch
import workloads
from executorch import devtools, exir

CALLS = {
    "export": [(torch.export, "export")],
    "lower": [(exir, "to_edge_transform_and_lower"), (exir.EdgeProgramManager, "to_executorch")],
    "save": [(devtools.ETRecord, "save"), (exir.ExecutorchProgramManager, "write_to_file")],
    "run": [(local, "run_forked"), (dumps, "deserialize_from_etdump_flatcc")],
    "gap": [(devtools.Inspector, "calculate_numeric_gap")],
    "inspect": [(devtools, "Inspector")],
}
seconds = Counter()


def clock():
    """CPU seconds, with those of the runner's child process. Other load on the machine barely changes them."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def timed(stage, function):
    def wrapper(*args, **kwargs):
        started, before = clock(), seconds.copy()
        try:
            return function(*args, **kwargs)
        finally:
            # A partitioner may export too; that counts as lowering.
            dict.update(seconds, {name: before[name] for name in seconds})
            seconds[stage] += clock() - started

    return wrapper


def measure(make, backend):
    seconds.clear()
    case = Case(*make(), backend=backend)
    with tempfile.TemporaryDirectory() as folder:
        started = clock()
        run = check_case(case, Settings(), Policy(), Path(folder))
        snapshot_yaml.parse(
            snapshot_yaml.render(snapshot_content.snapshot_of(run.capture.methods)).encode(), Path("snapshot")
        )
        total = clock() - started
    assert not [finding for finding in run.findings if finding.severity == "error"]
    return dict(seconds) | {"ours": total - seconds.total()}


def main():
    for stage, calls in CALLS.items():
        for owner, name in calls:
            setattr(owner, name, timed(stage, getattr(owner, name)))
    cases = {
        "MLP, xnnpack": (lambda: workloads.small("mlp"), "xnnpack", 4),
        "ResNet-18, xnnpack": (workloads.resnet18, "xnnpack", 1),
        "100 nodes, portable": (lambda: workloads.chain(100), "portable", 3),
        "1,000 nodes, portable": (lambda: workloads.chain(1000), "portable", 3),
    }
    found = {
        name: min((measure(make, backend) for _ in range(rounds)), key=lambda times: times["ours"])
        for name, (make, backend, rounds) in cases.items()
    }
    json.dump(found, sys.stdout)


if __name__ == "__main__":
    main()
