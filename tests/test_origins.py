"""Naming the guilty pass. tests/test_faults.py does so for each planted pass."""

import logging
import sys

import pytest
import torch
import toy
from executorch.exir.backend.backend_details import BackendDetails
from executorch.exir.backend.partitioner import DelegationSpec
from executorch.exir.pass_manager import ExportedProgramPassManager
from support import passes
from support.models import HEALTHY, Chain, Fn, chain, ramp
from support.pipelines import edge_of, lowering
from support.verdicts import said

from pytest_etdebug import ETDebugError
from pytest_etdebug.lowering.loss_alarm import PASS_LOGGERS, LossAlarm
from pytest_etdebug.lowering.tracer import Watcher, hooks


def blamed(run):
    return [
        (f.rule, (f.origin or "unknown").split()[0])
        for f in run.findings
        if f.severity == "error" and f.rule != "value"
    ]


def walk(steps):
    for step in steps:
        yield step
        yield from walk(step.children)


def exported():
    return torch.export.export(Chain(), (ramp(2, 3),))


def test_executorch_still_has_every_hook_that_we_rely_on():
    program, watcher = exported(), Watcher()
    chosen = [passes.Retrace(), passes.remove_dead_code, passes.ProgramPassDropsHandle()]
    with watcher.watching():
        edge_of(program, toy.ToyPartitioner(), transform_passes=chosen).to_executorch()

    assert watcher.failure is None
    assert len(hooks()) == 10
    assert {step.name for step in walk(watcher.steps)} >= {
        *("transform", "to_backend", "to_executorch", "Retrace", "remove_dead_code", "ProgramPassDropsHandle"),
        *("ToyPartitioner", "ToyBackend.preprocess", "SpecPropPass", "ToOutVarPass"),
    }


@pytest.mark.parametrize(("chosen", "raised"), [(passes.Rewrite(), False), (passes.KeepsOnlyVal(), True)])
def test_the_pass_managers_log_still_carries_the_graph(chosen, raised):
    program, alarm = exported(), LossAlarm()
    with alarm.watching():
        edge_of(program, transform_passes=[chosen])

    assert alarm.raised == raised


@pytest.mark.parametrize("watcher", [Watcher, LossAlarm])
def test_watching_changes_nothing(caplog, watcher):
    def state():
        loggers = map(logging.getLogger, ("", *PASS_LOGGERS))
        return sys.gettrace(), [(log.level, log.handlers[:], log.filters[:], log.propagate) for log in loggers]

    def emit():
        return (
            edge_of(exported(), toy.ToyPartitioner(), transform_passes=[passes.KeepsOnlyVal()]).to_executorch().buffer
        )

    plain, before = emit(), state()
    with watcher().watching():
        watched = emit()

    assert (watched, state()) == (plain, before)
    assert "Graph after pass" not in caplog.text


def test_a_green_run_lowers_once_to_the_same_bytes_as_by_hand(etdebug):
    calls = []
    model, inputs = HEALTHY["mlp"]().values()

    run = etdebug.run(model, inputs, passes=[calls.append])

    assert len(calls) == 1
    assert run.program.buffer == edge_of(torch.export.export(model, inputs)).to_executorch().buffer


def test_the_excerpt_shows_before_and_after(etdebug):
    run = etdebug.run(**chain(passes=[passes.KeepsOnlyVal()]))

    lines = [" ".join(line.split()) for line in said(run, "missing-handle").splitlines()]
    marked = [line for line in lines if line[0] in "+-"]
    assert "before KeepsOnlyVal:" in lines
    assert marked[0].startswith("- handle=2 from_node=relu models.py:")
    assert marked[1:] == ["+ handle=None from_node=None aten_clamp_default = aten.clamp.default(aten_sin_default, 0.0)"]


class DropsHandleOfExp(passes.Edit):
    def edit(self, module):
        for node in module.graph.find_nodes(op="call_function", target=passes.aten.exp.default):
            del node.meta["debug_handle"]


def test_each_finding_has_its_own_culprit(etdebug):
    run = etdebug.run(**chain(passes=[DropsHandleOfExp(), passes.KeepsOnlyVal()]))

    assert blamed(run) == [("missing-handle", "KeepsOnlyVal"), ("missing-handle", "DropsHandleOfExp")]


@pytest.mark.parametrize("later", [passes.Rewrite(), passes.Decompose()])
def test_a_pass_that_inherits_the_damage_is_not_blamed(etdebug, later):
    run = etdebug.run(**chain(passes=[passes.DeletesHandle(), later]))

    assert set(blamed(run)) == {("missing-handle", "DeletesHandle")}


def test_damage_that_was_mended_is_not_blamed(etdebug):
    def mend(module):
        passes.first(module, passes.aten.relu.default).meta["debug_handle"] = 2

    run = etdebug.run(**chain(passes=[passes.DeletesHandle(), mend, passes.KeepsOnlyVal()]))

    assert blamed(run) == [("missing-handle", "KeepsOnlyVal")]


def test_methods_are_told_apart(etdebug):
    programs = {name: torch.export.export(Fn(lambda x: x.sin().relu()), (ramp(3),)) for name in ("one", "two")}
    by_method = {"one": [passes.DeletesHandle()], "two": [passes.ZeroesHandle()]}

    run = etdebug.run(programs, backend=lowering(lambda p: edge_of(p, transform_passes=by_method).to_executorch()))

    assert blamed(run) == [("missing-handle", "DeletesHandle"), ("missing-handle", "ZeroesHandle")]


def test_a_partitioner_can_be_the_culprit(etdebug):
    class Scrubbing(toy.ToyPartitioner):
        def partition(self, exported_program):
            passes.DeletesHandle().edit(exported_program.graph_module)
            return super().partition(exported_program)

    assert blamed(etdebug.run(**chain(backend=Scrubbing(), runner="none"))) == [("missing-handle", "Scrubbing")]


class ShiftingBackend(BackendDetails):
    @staticmethod
    def preprocess(edge_program, compile_specs):
        result = ExportedProgramPassManager([passes.Retrace(), passes.ShiftsHandles()])(edge_program)
        return toy.ToyBackend.preprocess(result.exported_program, compile_specs)


def test_a_pass_inside_preprocess_can_be_the_culprit(etdebug):
    partitioner = toy.ToyPartitioner()
    partitioner.delegation = DelegationSpec("ShiftingBackend", partitioner.delegation.compile_specs)

    run = etdebug.run(**chain(backend=partitioner, runner="none"))

    assert set(blamed(run)) == {("foreign-handle", "ShiftsHandles"), ("dangling-handle", "ShiftsHandles")}


def test_damage_that_does_not_repeat_has_no_origin(etdebug):
    remaining = [passes.DeletesHandle()]

    run = etdebug.run(**chain(passes=[lambda module: remaining.pop()(module) if remaining else None]))

    assert blamed(run) == [("missing-handle", "unknown")]
    assert "could not be repeated" in said(run, "missing-handle")


def test_check_passes_needs_a_pass_and_says_when_none_applied(etdebug):
    with pytest.raises(ETDebugError, match="would check nothing"):
        etdebug.check_passes(Chain(), (ramp(3),), [])
    assert "changed no operator" in said(etdebug.check_passes(Chain(), (ramp(3),), [passes.Retrace()]), "resolution")


def test_verbose_lists_the_passes_over_the_whole_run(project):
    project.write_test("""
        from support import passes
        @pytest.mark.parametrize("ops", ["sin relu", "relu cos"])
        def test_pass(etdebug, ops):
            etdebug.check(Model(ops), X, passes=[passes.Retrace(), passes.KeepsOnlyVal()])
    """)

    listed = project.pytest("-v").flat.partition("passes that lost handles:")[2].partition("===")[0]

    assert listed.startswith(" dropped invented misplaced cases pass 2 0 0 2 KeepsOnlyVal (")
    assert "Retrace" not in listed


@pytest.mark.slow
def test_the_suite_finds_vulkans_fuse_clamp_pass_with_no_device(project):
    result = project.pytest("--etdebug-backend=vulkan", "-k", "conv_bn_relu", "-v")

    assert "errors foreign-handle in 1" in result.flat
    assert "FuseClampPass" in result.text.partition("passes that lost handles:")[2]
