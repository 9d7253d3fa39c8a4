import csv
import io
import json

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from models import MLP
from passes import ReluToClamp

import pytest_etdebug
from pytest_etdebug import Backend, CommandRunner, Layer

X = (torch.ones(1, 4),)


def test_layers(etdebug, tmp_path):
    backend = Backend("mine", partitioner=XnnpackPartitioner, logs_ids=True, time_unit="ns")
    run = etdebug.check(MLP(), X, backend=backend, max_error=0.01)

    first, second = run.layers
    assert isinstance(first, Layer)
    assert (first.operators, second.operators, second.module) == (("linear", "relu"), ("linear_1",), "fc2")
    assert (second.source, second.backend) == ("models.py:14", "XnnpackBackend")
    assert second.ms >= 0 and second.error < 0.01 and second.added_error < 0.01
    assert all(event.ms >= 0 for event in run.from_file)
    assert run.unchecked == {}
    assert (run.coverage.values, run.coverage.inside) == (1, 1)

    table, trace = tmp_path / "layers.csv", tmp_path / "trace.json"
    pytest_etdebug.show(run, call=1, csv=table, trace=trace, file=io.StringIO())
    assert "fc2" in [row["module"] for row in csv.DictReader(table.read_text().splitlines())]
    assert json.loads(trace.read_text())["traceEvents"]


def test_accuracy(etdebug):
    run = etdebug.run(MLP(), (torch.linspace(-1, 1, 8).view(2, 4),), backend="xnnpack-int8-static", max_error=1e-7)
    assert "accuracy" in {finding.rule for finding in run.findings}


def test_unchecked(etdebug):
    run = etdebug.check(MLP(), X, passes=[ReluToClamp(keep_meta=False)], runner="none")
    assert isinstance(run.unchecked["runtime"], str)


def test_runners():
    assert isinstance(CommandRunner(["run", "{etdump}", "{calls}"], time_unit="cycles"), CommandRunner)
    assert isinstance(CommandRunner.executor_runner("./executor_runner", timeout=9), CommandRunner)
    assert isinstance(CommandRunner.example_runner(["adb-run", "example_runner"], time_unit="us"), CommandRunner)
