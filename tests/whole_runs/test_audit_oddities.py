"""Pipelines and models that are rare in examples, and common in existing code."""

import pathlib

import pytest
import torch
import toy
from executorch import exir
from executorch.exir.backend.backend_api import to_backend
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.passes.constant_prop_pass import constant_prop_pass
from support import passes
from support.models import Chain, Fn, ramp
from support.verdicts import errors, rules
from torch.export.experimental import _export_forward_backward

X = (ramp(2, 3),)


def edge_of(model, inputs=X, **options):
    return exir.to_edge(torch.export.export(model, inputs), **options)


def audited(etdebug, lower):
    with etdebug.audit() as runs:
        lower()
    [run] = runs
    return run


def folded_by_hand(program):
    edge = exir.to_edge(program)
    constant_prop_pass(edge.exported_program())
    return edge.to_executorch()


def folded_at_emission(program):
    config = exir.ExecutorchBackendConfig(do_quant_fusion_and_const_prop=True)
    return exir.to_edge(program, generate_etrecord=True).to_executorch(config)


@pytest.mark.parametrize("lower", [folded_by_hand, folded_at_emission])
@pytest.mark.quick("folded_by_hand")
def test_constant_propagation_is_no_error(etdebug, can_trace, lower):
    model = Fn(lambda self, x: self.linear(x + torch.tensor(4.0) * 2).relu(), linear=torch.nn.Linear(3, 3))
    program = torch.export.export(model, X)

    run = audited(etdebug, lambda: lower(program))

    has_defect = can_trace and "lifted_tensor_0" not in program.constants
    assert (errors(run), "gap-folded-constants" in rules(run, "known")) == ([], has_defect)


def test_a_training_graph_is_no_error(etdebug, can_trace):
    model = Fn(lambda self, x: self.linear(x).square().mean(), linear=torch.nn.Linear(3, 2))
    joint = _export_forward_backward(torch.export.export(model, X))

    run = audited(etdebug, lambda: exir.to_edge(joint).to_executorch())

    assert (errors(run), "gap-training-graph" in rules(run, "known")) == ([], can_trace)


def test_a_constant_that_was_computed_from_a_parameter(etdebug):
    model = Fn(lambda self, x: x + self.doubled, doubled=torch.nn.Parameter(torch.ones(3)) * 2)

    run = audited(etdebug, lambda: edge_of(model).to_executorch())

    assert (errors(run), run.coverage.resolved) == ([], 1)


class NestingBackend(BackendDetails):
    @staticmethod
    def preprocess(edge_program, compile_specs):
        return PreprocessResult(exir.EdgeProgramManager(edge_program).to_executorch().buffer)


def test_a_program_inside_a_blob_is_not_taken_for_the_models(etdebug):
    partitioner = toy.ToyPartitioner()
    partitioner.delegation = partitioner.delegation._replace(backend_id="NestingBackend")
    methods = {name: torch.export.export(Chain(), X) for name in ("a", "b")}

    run = audited(etdebug, lambda: exir.to_edge(methods).to_backend(partitioner).to_executorch())

    assert errors(run) == []


def of_two_lowerings(bad):
    first, second = edge_of(Fn(torch.sin)), edge_of(Chain()).transform([bad]).to_backend(toy.ToyPartitioner())
    return {"forward": first.exported_program(), "second": second.exported_program()}


def one_of_two(bad):
    edge = exir.to_edge({"a": torch.export.export(Fn(torch.sin), X), "b": torch.export.export(Chain(), X)})
    return edge.transform({"b": [bad]}).exported_program("b")


def renamed(bad):
    return {"encode": edge_of(Chain()).transform([bad]).exported_program()}


@pytest.mark.parametrize("programs", [of_two_lowerings, one_of_two, renamed])
@pytest.mark.quick("renamed")
def test_a_manager_that_is_put_together_by_hand(etdebug, programs):
    with etdebug.audit() as runs:
        exir.EdgeProgramManager(programs(passes.Rewrite())).to_executorch()
        exir.EdgeProgramManager(programs(passes.KeepsOnlyVal())).to_executorch()

    assert [{(error.rule, error.culprit) for error in run.errors} for run in runs] == [
        set(),
        {("missing-handle", "KeepsOnlyVal")},
    ]


def test_a_module_that_was_lowered_beforehand_takes_a_list(etdebug):
    import executorch.backends.xnnpack.xnnpack_preprocess  # noqa: F401

    inputs = ([ramp(2, 3), ramp(2, 3)],)
    inner = to_backend("XnnpackBackend", edge_of(Fn(lambda x: x[0] * x[1]), inputs).exported_program(), [])

    run = audited(etdebug, lambda: edge_of(Fn(lambda self, x: self.inner(x), inner=inner), inputs).to_executorch())

    assert "lowered beforehand" in run.errors[0].message
    assert [error.rule for error in run.errors[1:]] == ["runtime"]  # the runtime gives a delegate no list


def test_a_second_emission_is_told_what_to_do(etdebug):
    with etdebug.audit() as runs:
        edge = edge_of(Chain())
        edge.to_executorch()
        edge.to_executorch()

    assert (errors(runs[0]), "only once on a manager" in runs[1].errors[0].message) == ([], True)


@pytest.mark.parametrize(
    ("function", "shapes", "remedy"),
    [
        (lambda x: (x.sin(), 1.5), None, "A Python float among"),
        (lambda x: x * torch.sym_float(x.shape[0]), [{0: torch.export.Dim("n", max=9)}], "from a dynamic size"),
    ],
    ids=["output", "size"],
)
def test_a_float_that_the_record_cannot_hold_is_named(etdebug, function, shapes, remedy):
    program = torch.export.export(Fn(function), X, dynamic_shapes=shapes and [tuple(shapes)])
    lenient = exir.EdgeCompileConfig(_check_ir_validity=False)

    run = audited(etdebug, lambda: exir.to_edge(program, compile_config=lenient).to_executorch())

    assert [(error.rule, remedy in error.message) for error in run.errors] == [("round-trip", True)]


def test_a_weight_that_torch_will_not_load_is_named(etdebug):
    model = torch.nn.Linear(3, 2)
    model.weight.note = pathlib.PurePosixPath("any object")

    [error] = audited(etdebug, lambda: edge_of(model).to_executorch()).errors

    assert "does not parse: UnpicklingError: Unsupported global: GLOBAL pathlib" in error.message


@pytest.mark.needs_tracing
@pytest.mark.parametrize(("after", "share"), [(lambda x: x, 1), (torch.sin, 0.5)], ids=["alone", "among others"])
def test_a_custom_kernel_that_logs_no_value_is_no_error(etdebug, after, share):
    """Alone, its value is the method's output, which the runtime does log."""
    from executorch.extension.llm.custom_ops import custom_ops  # noqa: F401

    heads, gates = ramp(1, 2, 4, 4), ramp(1, 2, 4).sigmoid()
    inputs = (heads, heads.cos(), heads.sin(), gates, gates / 2, torch.zeros(1, 2, 4, 4))
    model = Fn(lambda *operands: after(torch.ops.llama.gated_delta_rule(*operands)[0]))
    lenient = exir.EdgeCompileConfig(_check_ir_validity=False)

    run = audited(etdebug, lambda: edge_of(model, inputs, compile_config=lenient).to_executorch())

    assert (errors(run), run.coverage.values, "runtime" in rules(run, "note")) == ([], share, False)
