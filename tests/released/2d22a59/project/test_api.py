import io

import pytest
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge
from models import MLP
from passes import ReluToClamp

import pytest_etdebug
from pytest_etdebug import Backend, CommandRunner, Coverage, ETDebug, ETDebugError, Event, Finding, Run

X = (torch.ones(1, 4),)


def test_a_run_and_its_files(etdebug: ETDebug, etdebug_snapshot, snapshot):
    backend = Backend("mine", partitioner=XnnpackPartitioner, passes=(), libraries=(), runner="local", delegates=True)
    run = etdebug.run(MLP(), X, kwargs=None, dynamic_shapes=None, backend=backend, allow=(), rtol=1e-3, atol=1e-4)

    assert isinstance(run, Run) and isinstance(run.coverage, Coverage)
    assert run == etdebug_snapshot
    etdebug_snapshot(name="named").assert_match(run)
    assert run == snapshot
    assert run.as_data()["format"] == 1
    assert list(run.errors) == []
    assert run.from_file == run.expected and len(run.from_object) == len(run.expected)
    assert (run.coverage.resolved, run.coverage.reachable) == (1, 1)
    assert run.coverage.values > 0 and run.coverage.inside is not None
    [call] = [event for event in run.from_file if event.name == "DELEGATE_CALL"]
    assert isinstance(call, Event)
    assert (call.method, call.instruction, call.delegate_id) == ("forward", 0, None)
    assert (call.backend, call.num_outs, set(call.handles)) == ("XnnpackBackend", 1, {1, 2, 3})
    assert call.ops and call.stack_traces and call.modules and not call.metadata
    assert run.outputs[0].shape == (1, 2)
    assert run.program.buffer and run.etrecord is not run.parsed_etrecord

    loaded = etdebug.load(
        run.etrecord_path, run.etdump_path, run.debug_buffer_path, method="forward", inputs=X, time_unit="ns"
    )
    assert loaded == etdebug_snapshot(name="loaded")
    pytest_etdebug.show(run, method="forward", verbose=True, file=(text := io.StringIO()))
    assert "XnnpackBackend" in text.getvalue()

    refused = etdebug.run(run.program, runner=CommandRunner(["true", "{etdump}"], timeout=9, backends=["Other"]))
    assert [error.rule for error in refused.errors] == ["runtime"]


def test_a_finding_that_the_baseline_accepts(etdebug):
    run = etdebug.check(MLP(), X, passes=[ReluToClamp(keep_meta=False)], name="lossy")

    [found] = [finding for finding in run.findings if finding.rule == "missing-handle"]
    assert isinstance(found, Finding)
    assert (found.severity, found.method, found.instruction, found.handle) == ("note", "forward", 2, 2)
    assert found.origin == "ReluToClamp (passes.py:7)"
    assert found.key == ("missing-handle", "forward", "relu")
    assert isinstance(found.message + found.detail, str)


def test_passes(etdebug):
    assert etdebug.check_passes(MLP(), X, [ReluToClamp], allow=(), rtol=1e-3, atol=1e-4).coverage.values == 1


def test_audit(etdebug, etdebug_snapshot):
    with etdebug.audit() as runs:
        to_edge(torch.export.export(MLP(), X)).to_executorch()
    [run] = runs
    assert run == etdebug_snapshot


def test_bad_input(etdebug):
    with pytest.raises(ETDebugError) as raised:
        etdebug.run(MLP(), X, backend="no such")
    assert isinstance(raised.value, AssertionError)
