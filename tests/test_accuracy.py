"""Error by layer, against the float model."""

import math

import pytest
import torch
from executorch import exir
from executorch import export as recipes
from executorch.backends.xnnpack._passes.fuse_activation_pass import FuseActivationPass
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config
from executorch.backends.xnnpack.recipes.xnnpack_recipe_types import XNNPackRecipeType
from executorch.backends.xnnpack.test.tester import Tester as XnnpackTester
from support import passes
from support.models import Fn, chain
from support.verdicts import errors, said
from torch import nn
from torchao.quantization.pt2e import move_exported_model_to_eval
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e, prepare_qat_pt2e

from pytest_etdebug.accuracy.float_run import distance

pytestmark = pytest.mark.needs_tracing
X = torch.randn(1, 3, 6, 6, generator=torch.Generator().manual_seed(0))
INF, NAN = math.inf, math.nan


def cnn():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 1), nn.ReLU(), nn.Conv2d(4, 2, 1))
    model[1].running_mean.normal_()
    return model.eval()


def quantized(model, harm=lambda observed: None, prepare=prepare_pt2e):
    config = get_symmetric_quantization_config(is_qat=prepare is prepare_qat_pt2e)
    observed = prepare(torch.export.export(model, (X,)).module(), XNNPACKQuantizer().set_global(config))
    observed(X)
    harm(observed)
    return convert_pt2e(observed)


def emit(model, *partitioners):
    exir.to_edge_transform_and_lower(torch.export.export(model, (X,)), partitioner=list(partitioners)).to_executorch()


def widen_the_relus_range(observed):
    [observer] = next(node for node in observed.graph.nodes if "relu" in node.name).users
    observed.get_submodule(observer.target).calculate_qparams = lambda: (torch.tensor([0.7]), torch.tensor([-128]))


@pytest.mark.parametrize(
    ("ours", "due", "expected"),
    [
        ([3, 4.5], [3, 4], 0.1),
        ([-INF, 2], [-INF, 1], 1),
        ([NAN, 1], [0, 1], INF),
        ([0], [0], 0),
        ([1], [0], INF),
        ([], [], 0),
    ],
)
def test_the_distance(ours, due, expected):
    assert distance(torch.tensor(ours), torch.tensor(due)) == pytest.approx(expected)


def spoil_the_weight_before_it(observed):
    observed.get_parameter("2.weight").data.mul_(0.6)


@pytest.mark.parametrize(
    ("partitioners", "harm", "harmed"),
    [
        ([XnnpackPartitioner()], widen_the_relus_range, "relu"),
        ([XnnpackPartitioner(per_op_mode=True)], widen_the_relus_range, "relu"),
        ([], spoil_the_weight_before_it, "conv2d_1"),
    ],
    ids=["xnnpack", "a delegate each", "portable"],
)
@pytest.mark.quick("xnnpack")
def test_the_harmed_layer_of_a_scripts_own_quantization_added_most(etdebug, partitioners, harm, harmed):
    import executorch.kernels.quantized  # noqa: F401

    with etdebug.audit() as runs:
        model = quantized(cnn(), harm)
        emit(model, *partitioners)

    [run], float_output = runs, cnn()(X).detach()
    first, *_, last = measured = [layer for layer in run.layers if layer.error is not None]
    worst, *others = sorted(measured, key=lambda layer: -layer.added_error)
    assert (errors(run), harmed in worst.operators, first.module, last.module) == ([], True, "0", "4")
    assert worst.added_error > 0.2 > 0.1 > max(layer.added_error for layer in others)
    assert last.error == pytest.approx(float((run.outputs[0] - float_output).norm() / float_output.norm()), rel=1e-3)
    assert {name for layer in run.layers for name in layer.operators} == {"conv2d", "conv2d_1", "relu", "conv2d_2"}
    assert "activation_post_process" in str(run.as_data())  # as released snapshots have it


def test_a_limit_fails_the_run_and_names_the_layer(etdebug):
    model = cnn()
    model[2].weight.data[0, 0] = -400  # its channel is always cut off by the relu, or far out

    run = etdebug.run(model, X, backend="xnnpack-int8-static", max_error=1e-6)

    assert [error.rule for error in run.errors] == ["accuracy"]
    worst = max(run.layers, key=lambda layer: layer.added_error)
    assert f"Most was added by: {worst.added_error:.3g} in module " in said(run, "accuracy")
    unseen = etdebug.run(run.program, max_error=1e-6)
    assert (errors(unseen), {layer.error for layer in unseen.layers}) == ([], {None})
    assert "its float model was never seen" in unseen.unchecked["accuracy"]


def test_a_float_program_is_held_against_its_own_record(etdebug):
    run = etdebug.run(**chain(passes=[passes.ChangesTheResult()]), allow="value", max_error=1e-3)

    assert [error.rule for error in run.errors] == ["accuracy"]
    assert sum(layer.added_error > 1e-5 for layer in run.layers) == 1
    assert errors(etdebug.run(run.program, allow="value", max_error=100)) == []
    assert etdebug.run(run.program, runner="none", max_error=1).unchecked["accuracy"] == "nothing was executed"


def by_recipe(etdebug):
    return etdebug.run(cnn(), X, backend=recipes.ExportRecipe.get_recipe(XNNPackRecipeType.PT2E_INT8_STATIC_PER_TENSOR))


def by_tester(etdebug):
    with etdebug.audit() as runs:
        XnnpackTester(cnn(), (X,)).quantize().export().to_edge_transform_and_lower().to_executorch()
    return runs[0]


def by_training(etdebug):
    with etdebug.audit() as runs:
        model = quantized(
            nn.Sequential(cnn()[2], nn.Dropout(), nn.ReLU()).insert(0, cnn()[0]).train(), prepare=prepare_qat_pt2e
        )
        emit(move_exported_model_to_eval(model), XnnpackPartitioner())
    return runs[0]


def dynamically(etdebug):
    return etdebug.run(nn.Sequential(nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 4)), X, backend="xnnpack-int8-dynamic")


@pytest.mark.parametrize("route", [by_recipe, by_tester, by_training, dynamically])
@pytest.mark.quick("by_tester")
def test_every_route_keeps_the_float_model(etdebug, route):
    last = [layer for layer in route(etdebug).layers if layer.error is not None][-1]

    assert 1e-5 < last.added_error < 0.05
    assert 1e-5 < last.error < 0.1


def test_a_layer_is_not_named_after_the_operator_whose_result_it_dequantizes(etdebug):
    def forward(self, x):
        y = self.one(x)
        return self.two(y) + y.cumsum(1)[:, :2].sigmoid()

    model = Fn(forward, one=cnn()[0], two=cnn()[4])

    layers = etdebug.run(model, X, backend="xnnpack-int8-static").layers

    convolutions = [layer for layer in layers if any("conv" in name for name in layer.operators)]
    assert [(layer.operators, layer.module) for layer in convolutions] == [(("conv2d",), "one"), (("conv2d_1",), "two")]
    assert all(0 < layer.added_error < 0.03 for layer in convolutions)


def test_a_fused_activation_may_leave_its_handle_to_the_quantizers_steps(etdebug):
    program = torch.export.export(quantized(cnn()), (X,))

    run = etdebug.check_passes(program, (), [FuseActivationPass])

    assert run.coverage.values == 7 / 8  # all but the convolution that took the relu in
