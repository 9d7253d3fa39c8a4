"""Naming the guilty pass. tests/whole_runs/test_faults.py does so for each planted pass."""

import copy
import re
import sys

import pytest
import torch
import toy
from executorch.exir import EdgeProgramManager, ExecutorchBackendConfig, to_edge
from executorch.exir.backend.backend_details import BackendDetails
from executorch.exir.backend.partitioner import DelegationSpec
from executorch.exir.pass_base import ExportPass
from executorch.exir.pass_manager import ExportedProgramPassManager
from executorch.exir.program import _program
from support import passes
from support.models import HEALTHY, Chain, Fn, chain, ramp
from support.pipelines import edge_of, lowering
from support.verdicts import said
from support.wrong_orders import WRONG_ORDERS
from torch.fx.passes.infra.pass_base import PassBase, PassResult

from pytest_etdebug import ETDebugError
from pytest_etdebug.data.graph import Graph, Node
from pytest_etdebug.data.trace import Place, Step, Trace
from pytest_etdebug.explain.blame import Culprit, with_origin
from pytest_etdebug.explain.causes import causes_of
from pytest_etdebug.observer import patches
from pytest_etdebug.observer.observing import observing
from pytest_etdebug.reports.data import cause_data, run_causes, unchecked_case
from pytest_etdebug.rules.findings import finding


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
    program, emissions = exported(), []
    chosen = [passes.Retrace(), passes.remove_dead_code, passes.ProgramPassDropsHandle()]
    with observing(emissions.append):
        edge_of(program, toy.ToyPartitioner(), transform_passes=chosen).to_executorch()

    names = {step.name for step in walk(emissions[0].trace.steps)}
    assert names >= {"transform", "to_backend", "to_executorch", "ToyBackend.preprocess"}
    assert names >= {"ProgramPassDropsHandle", "ToOutVarPass"}


def test_observing_changes_nothing():
    def state():
        owners = (
            EdgeProgramManager,
            PassBase,
            ExportedProgramPassManager,
            toy.ToyBackend,
            _program,
            torch.fx.Graph,
            passes.Edit,
        )
        return sys.gettrace(), [dict(vars(owner)) for owner in owners]

    def emit():
        edge = edge_of(exported(), toy.ToyPartitioner(), transform_passes=[passes.KeepsOnlyVal()])
        return edge.to_executorch().buffer

    plain, before = emit(), state()
    with observing(lambda emission: None):
        observed = emit()

    assert (observed, state()) == (plain, before)


def drop_relu(module, keep=False):
    del passes.first(module, passes.aten.relu.default).meta["debug_handle"]


def nodes_of(module):
    return list(module.graph.nodes)


def after_a_look(module):
    del nodes_of(module)[2].meta["debug_handle"]


def on_a_copy(program):
    program = copy.deepcopy(program)
    del list(program.graph.nodes)[2].meta["debug_handle"]
    return program


def pipeline(program):
    passes.remove_dead_code(program.graph_module)
    after_a_look(program.graph_module)


@pytest.mark.parametrize(
    ("apply", "culprit"),
    [
        (lambda program: drop_relu(program.graph_module), "drop_relu"),
        (pipeline, "after_a_look"),
        (on_a_copy, "on_a_copy"),
        (lambda program: passes.DeletesHandle().call(program.graph_module), "DeletesHandle"),
        (lambda program: nodes_of(program.graph_module)[2].meta.pop("debug_handle"), "the"),
    ],
    ids=["function", "among others", "on a copy", "call", "by hand"],
)
def test_a_plain_function_is_named_in_the_one_lowering(etdebug, apply, culprit):
    with etdebug.audit() as runs:
        edge = to_edge(exported())
        result = apply(edge.exported_program())
        (EdgeProgramManager(result) if apply is on_a_copy else edge).to_executorch()

    assert blamed(runs[0]) == [("missing-handle", culprit)]


def test_the_excerpt_shows_the_node_that_the_message_names(etdebug):
    def split_mean(module):
        mean = passes.first(module, passes.aten.mean.dim)
        with module.graph.inserting_before(mean):
            total = module.graph.call_function(passes.aten.sum.dim_IntList, (mean.args[0], [1], True))
            scaled = module.graph.call_function(passes.aten.mul.Scalar, (total, 1 / 3))
            mean.replace_all_uses_with(module.graph.call_function(passes.aten.squeeze_copy.dims, (scaled, [1])))
        module.graph.erase_node(mean)

    backend = lowering(lambda p: edge_of(p, transform_passes=[split_mean, passes.Retrace()]).to_executorch())
    run = etdebug.run(Fn(lambda x: x.sin().mean(1).cos()), ramp(2, 3), backend=backend, runner="none")

    lost = [error for error in run.errors if error.rule == "missing-handle" and error.origin]
    for error, op_name in zip(lost, ("sum", "mul", "squeeze"), strict=False):
        assert f"aten::{op_name}" in error.message
        assert re.search(rf"(?m)^- .*aten\.mean[\s\S]*^\+ .* = aten\.{op_name}", error.detail)
    assert len(lost) >= 2


@pytest.mark.parametrize("name", ["a transpose dropped", "outputs swapped"])
def test_a_pass_that_only_rewires_is_named(etdebug, name):
    function, wrong = WRONG_ORDERS[name]

    run = etdebug.run(Fn(function), ramp(3, 3, 3), passes=[passes.Retrace(), wrong()])

    assert {error.culprit for error in run.errors} == {wrong.__name__}


class OtherAlpha(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        return super().call_operator(op, args, {"alpha": 1.3} if op == passes.aten.add.Tensor else kwargs, meta)


def other_alpha(program):
    passes.first(program, passes.aten.add.Tensor).update_kwarg("alpha", 1.3)
    program.graph_module.recompile()


def other_weight(program):
    program.state_dict["0.weight"] = torch.nn.Parameter(-program.state_dict["0.weight"])


class KillsChannel(PassBase):
    """Through ``.data``, which counts no write, in a weight that is too large to be read whole."""

    def __init__(self, program):
        self.program = program

    def call(self, module):
        self.program.state_dict["0.weight"].data[7] = 0
        return PassResult(module, False)


def copies_weights(program):
    program.state_dict.update(copy.deepcopy(program.state_dict))


def wide():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(300, 300), Fn(lambda x: x.sin() + x)), (torch.rand(2, 300),)


@pytest.mark.quick("OtherAlpha", "KillsChannel")
@pytest.mark.parametrize("wrong", [OtherAlpha, other_alpha, other_weight, KillsChannel])
def test_a_pass_that_changes_only_a_keyword_or_a_weight_is_named(etdebug, wrong):
    run = etdebug.run(*wide(), passes=[copies_weights, wrong, passes.Retrace()])

    assert {error.culprit for error in run.errors} == {wrong.__name__}
    assert ("alpha=1.3" if "alpha" in wrong.__name__.lower() else "other values in p_0_weight") in run.errors[0].detail


@pytest.mark.parametrize("wrong", [other_alpha, other_weight])
def test_so_is_a_plain_function_between_two_stages(etdebug, wrong):
    with etdebug.audit() as runs:
        edge = to_edge(torch.export.export(*wide()))
        wrong(edge.exported_program())
        copies_weights(edge.exported_program())
        edge.to_executorch()

    assert {error.culprit for error in runs[0].errors} == {wrong.__name__}


def test_two_bugs_without_an_origin_are_two_causes():
    def case(test, operator):
        found = finding("value", "it is wrong", source=Node(operator, source=operator))
        [cause] = causes_of([found])
        return unchecked_case() | {
            "test": test,
            "findings": [{"operator": operator}],
            "causes": [cause_data(cause, [0])],
        }

    causes = run_causes([case("a", "linear"), case("b", "linear_1"), case("c", "nonzero")])

    assert [cause["tests"] for cause in causes] == [2, 1]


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
@pytest.mark.quick("later0")
def test_a_pass_that_inherits_the_damage_is_not_blamed(etdebug, later):
    run = etdebug.run(**chain(passes=[passes.DeletesHandle(), later]))

    assert set(blamed(run)) == {("missing-handle", "DeletesHandle")}


def test_a_node_made_from_a_bare_one_is_blamed_on_the_pass_that_added_that(etdebug):
    def add_bare(module):
        relu = passes.first(module, passes.aten.relu.default)
        [source] = relu.args
        relu.args = (passes.insert(source, passes.aten.alias_copy.default, (source,), {"val": source.meta["val"]}),)

    def convert(module):
        bare = passes.first(module, passes.aten.alias_copy.default)
        passes.replace(bare, passes.aten.clone.default, bare.args, bare.meta)

    with pytest.raises(AssertionError, match=r"origin: \S*add_bare"):
        etdebug.check_passes(**chain(passes=[add_bare, convert]))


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


def test_damage_that_does_not_repeat_is_still_blamed(etdebug):
    remaining = [passes.DeletesHandle()]

    run = etdebug.run(**chain(passes=[lambda module: remaining.pop()(module) if remaining else None]))

    assert blamed(run) == [("missing-handle", "DeletesHandle")]


@pytest.mark.parametrize("guilty", [passes.SwapsHandles(), passes.SwapsAllMeta(), passes.BorrowsFromAfar()])
def test_a_preprocess_is_not_blamed_for_what_it_inherited(etdebug, guilty):
    run = etdebug.run(Fn(lambda x: x.sin().tanh().relu().cos().exp()), ramp(3), backend=toy.backend(), passes=[guilty])

    assert {finding.culprit for finding in run.errors} - {None} == {type(guilty).__name__}


def test_executorchs_own_code_comes_with_the_option_that_brought_it_in(etdebug):
    backend = lowering(lambda p: edge_of(p).to_executorch(ExecutorchBackendConfig(run_reinplace_pass=True)))

    [error] = etdebug.run(**HEALTHY["cache"](), backend=backend).errors

    assert "brought in by ExecutorchBackendConfig(run_reinplace_pass=True)" in error.message
    assert "new.meta" not in error.message


def test_a_record_that_a_stage_loses_names_that_stage(etdebug):
    def lower(program):
        return EdgeProgramManager(edge_of(program).exported_program()).to_executorch()

    with pytest.raises(ETDebugError, match=r"lost in the EdgeProgramManager made at tests/explain/test_origins.py:\d+"):
        etdebug.run(**chain(backend=lowering(lower)))


def test_a_key_survives_renumbering(etdebug):
    models = (lambda x: x.sin().relu(), lambda x: x.cos().exp().sin().relu())
    first, second = (etdebug.run(Fn(model), ramp(3), passes=[passes.KeepsOnlyVal()]).errors[0] for model in models)

    assert first.handle != second.handle
    assert first.key == second.key == ("missing-handle", "forward", "relu")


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


def test_a_correct_rewrite_next_to_an_invented_handle_is_not_blamed(etdebug):
    class Invents(passes.Edit):
        def edit(self, module):
            relu = passes.first(module, passes.aten.relu.default)
            passes.replace(relu, passes.aten.clamp.default, (relu.args[0], 0.0), relu.meta | {"debug_handle": 99})

    model = Fn(lambda x: x.sin().relu().cos())
    run = etdebug.run(model, ramp(3), passes=[Invents(), passes.DecomposeIntoItself()], runner="none")

    assert [(error.rule, error.culprit) for error in run.errors] == [("dangling-handle", "Invents")]


def test_an_added_node_is_located_by_the_models_line_whatever_the_pass_wrote(etdebug):
    def add_a_copy(module):
        relu = passes.first(module, passes.aten.relu.default)
        relu.args = (passes.insert(relu.args[0], passes.aten.alias_copy.default, relu.args, {}),)
        relu.meta["stack_trace"] = 'File "my_pass.py", line 1, in call'

    with pytest.raises(AssertionError, match=r"put before relu\s+\(aten.relu.default,\s+\S*models.py:\d+\)"):
        etdebug.check_passes(Chain(), ramp(2, 3), [add_a_copy])


@pytest.mark.parametrize(("line", "can_leave_out"), [("export.py:3", True), ("executorch/backends/x.py:3", False)])
def test_leaving_a_pass_out_is_advised_only_to_whoever_chose_it(line, can_leave_out):
    step = Step(Place("Theirs", "executorch/p.py:1", is_executorchs=True), "pass", Graph(), Graph(), called_from=line)

    message = with_origin(finding("missing-handle", "it has none"), Culprit(step, ()), Trace()).message

    assert (f"brought in by {line}" in message, "Leave that pass out" in message) == (True, can_leave_out)


def test_the_observers_wrapper_is_no_source_line():
    stack = f'File "model.py", line 3, in forward\n    x\nFile "{patches.__file__}", line 35, in wrapper\n    y\n'

    assert Node("relu", stack_trace=stack).source_line.file == "model.py"
