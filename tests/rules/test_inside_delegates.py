"""Maps of delegate ids, with and without a runtime, and the ids that real runtimes log."""

import json
import sys
from dataclasses import replace

import pytest
import torch
import toy
from executorch.backends.xnnpack.operators.node_visitor import get_node_visitors
from executorch.devtools.etdump import schema_flatcc as flatcc
from executorch.exir.emit._emitter import _Emitter
from support import passes
from support.models import HEALTHY, Fn, ramp
from support.pipelines import emitted, rewritten_dump, toy_mapping
from support.verdicts import errors, rules, said

from pytest_etdebug import Backend, CommandRunner
from pytest_etdebug.lowering.presets import PRESETS
from pytest_etdebug.readers import dumps
from pytest_etdebug.runners import local

X = (ramp(2, 3),)
each_runner = pytest.mark.parametrize("runner", [pytest.param("local", marks=pytest.mark.needs_tracing), "none"])


def waves():
    return Fn(lambda x: x.sin().cos().exp().tanh())


WRONG_MAPS = {
    "every entry is empty": (lambda ids: dict.fromkeys(ids, ()), "missing-handle"),
    "every id claims everything": (lambda ids: dict.fromkeys(ids, (1, 2, 3, 4)), "wrong-node"),
    "the last id names the operator before": (lambda ids: ids | {3: ids[2]}, "wrong-node"),
    "two ids are swapped": (lambda ids: ids | {0: ids[1], 1: ids[0]}, "wrong-node"),
}


@pytest.mark.parametrize("name", WRONG_MAPS)
def test_a_wrong_map_is_seen_without_a_runtime(etdebug, name):
    change, rule = WRONG_MAPS[name]
    run = etdebug.run(waves(), X, backend=toy_mapping(change), runner="none")

    assert {(error.rule, error.culprit) for error in run.errors} == {(rule, "ToyBackend.preprocess")}
    assert (run.coverage.resolved < 1) == (rule == "missing-handle")


@pytest.mark.needs_tracing
@pytest.mark.parametrize("name", list(WRONG_MAPS)[1:])
@pytest.mark.quick("two ids are swapped")
def test_a_wrong_map_is_seen_by_its_values_alone(etdebug, name):
    unobserved = toy_mapping(WRONG_MAPS[name][0]).lower(torch.export.export(waves(), X))

    assert rules(etdebug.run(unobserved, backend=toy.backend())) == {"value"}


@each_runner
@pytest.mark.parametrize("kept", [0, 1])
@pytest.mark.quick("0-local")
def test_a_backend_that_fuses_and_keeps_one_handle_is_healthy(etdebug, runner, kept):
    backend = toy_mapping(lambda ids: ids | {0: ids[0][kept : kept + 1]})
    run = etdebug.run(Fn(lambda x: x.sin().relu().cos().exp()), X, backend=backend, runner=runner)

    assert (errors(run), run.coverage.inside) == ([], 0.75)
    assert f"leads to {('relu', 'sin')[kept]}" in said(run, "unmapped-id")


def test_the_records_map_must_be_the_one_that_preprocess_returned(etdebug, monkeypatch):
    stock = _Emitter._add_delegate_map

    def emptied(emitter, module, instruction):
        stock(emitter, module, instruction)
        emitter.instr_id_to_delegate_debug_id_map[instruction]["delegate_map"] = {}

    monkeypatch.setattr(_Emitter, "_add_delegate_map", emptied)

    [error] = etdebug.run(waves(), X, backend=toy.backend(), runner="none").errors
    assert "lacks the ids 0, 1, 2, 3 that ToyBackend.preprocess returned" in error.message


def test_the_handles_in_xnnpacks_blob_are_held_against_its_partition(etdebug, monkeypatch):
    visitor = type(get_node_visitors(None, {}, None)["aten.sigmoid.default"])
    stock = visitor.define_node
    monkeypatch.setattr(visitor, "define_node", lambda *arguments: stock(*arguments[:-1], 1))

    run = etdebug.run(Fn(lambda x: x.cumsum(0).sigmoid()), X, backend="xnnpack", runner="none")

    assert [(error.rule, error.culprit) for error in run.errors] == [("foreign-handle", "XnnpackBackend.preprocess")]
    assert run.coverage.inside == 0


def test_a_swap_in_a_branch(etdebug):
    class SwapsInBranch(passes.SwapsHandles):
        def edit(self, module):
            super().edit(next(iter(module.children())))

    model = Fn(lambda x: torch.cond(x.sum() > -9, lambda t: t.sin().cos(), lambda t: t.exp(), (x,)))
    run = etdebug.run(model, X, passes=[SwapsInBranch()], runner="none")

    assert {(error.rule, error.culprit) for error in run.errors} == {("wrong-node", "SwapsInBranch")}


def shader(node_id=None):
    operator = {} if node_id is None else {"operator": {"name": "aten.sin.default", "delegate_node_id": node_id}}
    return json.dumps(operator | {"kernel_name": "sin_float_texture3d", "operator_id": 4})


VULKAN_SPANS = ["ETVK_EXECUTE", "ETVK_COPY_INPUTS", "ETVK_RESIZE", "ETVK_COMPUTE_GRAPH_EXECUTE", "ETVK_COPY_OUTPUTS"]


def device_logging(ids, folder):
    """A runner whose dump has one delegate call, with these string ids."""

    def event(name, logged):
        return flatcc.Event(flatcc.ProfileEvent(name, 0, 0, -1, logged, None, 0, 1000), None, None)

    dumps.write(
        [flatcc.RunData("Execute", -1, None, [*(event(None, i) for i in ids), event("DELEGATE_CALL", None)])],
        folder / "dump",
    )
    return CommandRunner(
        [sys.executable, "-c", "import shutil, sys; shutil.copy(*sys.argv[1:])", folder / "dump", "{etdump}"]
    )


@pytest.fixture(scope="module")
def two_ids():
    return emitted(Fn(lambda x: x.sin().cos()), *X, partitioner=toy.ToyPartitioner())


@pytest.mark.parametrize(
    ("logged", "expected"),
    [
        ([*VULKAN_SPANS, shader(), shader(0), shader(1)], set()),
        ([*VULKAN_SPANS, shader(0), shader(1), shader(7)], {"unmapped-id"}),
        ([*VULKAN_SPANS, shader()], {"silent-id"}),
    ],
    ids=["healthy", "a stranger", "no shader of an operator"],
)
def test_ids_in_vulkans_format(etdebug, two_ids, tmp_path, logged, expected):
    backend = Backend("vulkan", **PRESETS["vulkan"].ids)

    assert rules(etdebug.run(two_ids, backend=backend, runner=device_logging(logged, tmp_path))) == expected


def silence_an_id(events):
    events[:] = [e for e in events if not (e.debug_event and e.debug_event.delegate_debug_id_int == 0)]


def wrap_the_timer(events):
    for timed in (e.profile_event for e in events if e.profile_event and e.profile_event.delegate_debug_id_int == 0):
        timed.start_time, timed.end_time = 2**32 - 1_000_000, 1_000_000


@pytest.mark.needs_tracing
@pytest.mark.parametrize(("edit", "defect"), [(silence_an_id, "gap-raises"), (wrap_the_timer, "delegate-timer-wrap")])
def test_what_a_device_may_log_meets_a_known_defect(etdebug, monkeypatch, two_ids, edit, defect):
    stock = local.run

    def run_and_edit(job, *arguments):
        ended = stock(job, *arguments)
        rewritten_dump(job.file("etdump"), job.file("etdump"), lambda blocks: [edit(block.events) for block in blocks])
        return ended

    monkeypatch.setattr(local, "run", run_and_edit)
    run = etdebug.run(two_ids, backend=toy.backend())

    assert (errors(run), rules(run, "known") - {"object-keys"}) == ([], {defect})


def test_ignore_ids_takes_patterns(etdebug, two_ids, tmp_path):
    backend = Backend("mine", delegate_id=lambda logged: int(logged[-1]) if "op" in logged else None)
    runner = device_logging(["op0", "op1", "RPC time"], tmp_path)

    assert rules(etdebug.run(two_ids, backend=backend, runner=runner)) == {"unmapped-id"}
    assert errors(etdebug.run(two_ids, backend=replace(backend, ignore_ids="RPC *"), runner=runner)) == []


@pytest.mark.slow
def test_ids_in_core_mls_format(etdebug, tmp_path):
    lowered = etdebug.run(**HEALTHY["mlp"](), backend="coreml")
    mapped = [event.delegate_id for event in lowered.expected if event.delegate_id]

    run = etdebug.run(lowered.program, backend="coreml", runner=device_logging([*mapped, "cast_3:cast"], tmp_path))

    assert (errors(run), bool(mapped)) == ([], True)


def test_a_missing_dependency_is_reported_once(project):
    project.write("conftest.py", "import sys\nsys.modules['tosa_serializer'] = None")

    result = project.pytest("--etdebug-backend=tosa")

    assert result.outcomes == {"failed": 1}
    assert "Run: pip install 'executorch[ethos-u]'" in result.text


def test_a_flows_own_inputs_skips_and_expected_failures(project):
    project.write(
        "mine.py",
        """
        from executorch.backends.test.harness import Tester
        from executorch.backends.test.suite.flow import TestFlow

        def tester(model, inputs):
            return Tester(model, tuple(x[:1] for x in inputs))

        flow = TestFlow("mine", "mine", tester, is_delegated=False, skip_patterns=["test_topk"])
        flow.xfail_patterns = ["test_views"]
        """,
    )

    result = project.pytest(*(f"etdebug-suite::{model}[mine:flow]" for model in ("linear", "topk", "views")))

    assert result.outcomes.items() >= {"passed": 1, "skipped": 1, "xfailed": 1}.items()


@pytest.mark.slow
def test_each_of_vulkans_ids_is_held_against_its_own_operator(etdebug):
    run = etdebug.run(
        torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.ReLU(), torch.nn.Linear(4, 2)), X, backend="vulkan"
    )

    wrong = [error.evidence for error in run.errors if error.rule == "foreign-handle"]
    assert [(found.delegate_id, found.source.label) for found in wrong] == [(0, "linear"), (1, "relu"), (2, "linear_1")]
