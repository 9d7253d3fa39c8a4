"""ExecuTorch's executor_runner and example_runner, against a stand-in that has their flags and limits."""

import pytest
import torch
from executorch import exir
from support.models import Chain, Fn, ramp
from support.pipelines import edge_of, emitted
from support.ready_runners import built
from support.verdicts import errors, rules, said

from pytest_etdebug import CommandRunner, ETDebugError
from pytest_etdebug.data.case import runner_name
from pytest_etdebug.readers import programs
from pytest_etdebug.reports.run import checked_of

pytestmark = pytest.mark.needs_tracing
IMAGE = ramp(1, 2, 3, 4)
CHANNELS_LAST = IMAGE.contiguous(memory_format=torch.channels_last)


@pytest.fixture(scope="module")
def executor():
    return CommandRunner.executor_runner(built("executor_runner"))


@pytest.fixture(scope="module")
def example():
    return CommandRunner.example_runner(built("example_runner"))


@pytest.fixture(scope="module")
def three_methods():
    methods = {
        "contiguous": torch.export.export(Fn(torch.sin), (IMAGE,)),
        "channels_last": torch.export.export(Fn(torch.cos), (CHANNELS_LAST,)),
        "numbers": torch.export.export(Fn(lambda x, n, scale: x * scale + n), (ramp(3), 2, 0.5)),
    }
    return edge_of(methods).to_executorch()


@pytest.fixture(scope="module")
def dynamic():
    return emitted(torch.nn.Tanh(), ramp(3, 2), dynamic_shapes=({0: torch.export.Dim("rows", max=8)},))


def test_example_runner_runs_every_method_in_either_layout(etdebug, three_methods, example):
    own = etdebug.run(three_methods, runner=example)
    swapped = etdebug.run(three_methods, {"contiguous": CHANNELS_LAST, "channels_last": IMAGE}, runner=example)

    assert (errors(own), own.coverage.values) == (errors(swapped), swapped.coverage.values) == ([], 1)


def test_executor_runner_is_named_with_its_path_and_says_that_it_logs_no_tensors(etdebug, three_methods):
    run = etdebug.run(three_methods, runner=f"executor_runner={built('executor_runner')}")

    assert (errors(run), run.coverage.resolved) == ([], 1)
    assert "executor_runner logs no tensors" in run.unchecked["value"]


def test_only_example_runner_runs_below_the_upper_bound(etdebug, dynamic, executor, example):
    below = etdebug.run(dynamic, runner=executor)

    assert "input 0 has the shape (3, 2), and the bound is (8, 2)" in said(below, "runtime")
    assert errors(etdebug.run(dynamic, (ramp(8, 2),), runner=executor)) == []
    assert etdebug.run(dynamic, runner=example).coverage.values == 1


def test_only_executor_runner_loads_external_weights(etdebug, executor, example):
    program = torch.export.export(torch.nn.Linear(3, 2), (ramp(2, 3),))
    manager = edge_of(program).to_executorch(exir.ExecutorchBackendConfig(external_constants=True))

    assert errors(etdebug.run(manager, runner=executor)) == []
    assert "example_runner can't load weights from a .ptd file" in said(etdebug.run(manager, runner=example), "runtime")


def test_example_runner_is_never_given_a_buffer_past_an_int32_or_asked_to_log_into_none(
    etdebug, monkeypatch, dynamic, example
):
    monkeypatch.setattr(programs, "debug_buffer_size", lambda *arguments, **options: 2**31)

    run = etdebug.run(dynamic, runner=example)

    assert (errors(run), run.coverage.resolved) == ([], 1)
    assert "limit of 2 GiB" in run.unchecked["value"]


def test_a_call_that_fails_in_a_command_names_its_operator(etdebug, example):
    run = etdebug.run(torch.nn.Sequential(torch.nn.Embedding(3, 2)), (torch.tensor([9]),), runner=example)

    assert rules(run) == {"runtime"}
    assert "instruction 0, module 0 (embedding, aten.embedding.default), on inputs of shape [3, 2], [1]" in said(
        run, "runtime"
    )


def test_a_command_that_logs_only_final_outputs_has_them_compared(etdebug):
    flags = "--bundled_program_path={bpte} --etdump_path={etdump} --debug_output_path={debug_buffer} --dump_outputs"
    run = etdebug.run(Chain(), (IMAGE,), runner=CommandRunner([built("example_runner"), *flags.split()]))

    assert (errors(run), run.coverage.values) == ([], 0.25)
    assert "only the final outputs were logged" in run.unchecked["value"]


def test_a_commands_time_unit(etdebug, dynamic):
    runner = CommandRunner.example_runner([built("example_runner")], time_unit="cycles")

    run = etdebug.run(dynamic, runner=runner)

    assert [times.in_cycles for times in checked_of(run).capture.methods[0].timeline.times.values()] == [True] * 3
    with pytest.raises(ETDebugError, match="time unit"):
        CommandRunner(["run", "{etdump}"], time_unit="ticks")


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("executor_runner=/opt/my runner", "executor_runner=/opt/my runner"),
        (" example_runner = /opt/run ", "example_runner=/opt/run"),
        ("/opt/a=b/example_runner", "example_runner=/opt/a=b/example_runner"),
        ("executor_runner", "executor_runner=executor_runner"),
    ],
)
def test_how_a_ready_runner_is_typed(typed, meant):
    assert runner_name(typed) == runner_name(meant) == meant


@pytest.mark.parametrize("typed", ["executor_runner=", "build/my_runner", "executor_runner:build/run"])
def test_a_mistyped_runner_is_told_the_form(typed):
    with pytest.raises(ETDebugError, match="executor_runner=PATH"):
        runner_name(typed)
