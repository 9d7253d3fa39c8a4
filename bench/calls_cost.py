"""What further calls cost. With a number, it makes that many; with ``time``, it compares 32 with one."""

import json
import os
import sys
import tempfile
from pathlib import Path

import torch
import workloads

from pytest_etdebug import pipeline
from pytest_etdebug.data.case import Case, Settings
from pytest_etdebug.policy.policy import Policy


def seconds(model, inputs, backend, count):
    calls = ((torch.randn_like(inputs[0]),) for _ in range(count))
    started = sum(os.times()[:4])
    with tempfile.TemporaryDirectory() as folder:
        checked = pipeline.check_case(
            Case(model, inputs, backend=backend, calls=calls), Settings(), Policy(), Path(folder)
        )
    assert not checked.causes
    assert "value" not in checked.unchecked
    return sum(os.times()[:4]) - started


if sys.argv[1] == "time":
    found = {}
    for backend in ("portable", "xnnpack"):
        rounds = [[seconds(*workloads.small("Residual"), backend, count) for count in (32, 1)] for _ in range(3)]
        found[backend] = [min(side) for side in zip(*rounds, strict=True)]
    print(json.dumps(found))
else:
    blocks = [workloads.Block(16, 16) for _ in range(2)]
    pooled = torch.nn.Sequential(*blocks, torch.nn.AdaptiveAvgPool2d(1)).eval()
    seconds(pooled, (torch.randn(1, 16, 160, 160),), "xnnpack", int(sys.argv[1]))
