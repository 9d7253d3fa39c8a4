"""For ``make survey``: the passes that an option of ``to_executorch`` or an input brings in, and some of vendors."""

import sys

import pytest
import torch
from executorch import exir
from executorch.backends.apple.metal.passes.decompose_linear_pass import DecomposeLinearPass
from executorch.backends.transforms.addmm_mm_to_linear import AddmmToLinearTransform
from support.models import HEALTHY, Fn, ramp
from torch import nn

from pytest_etdebug import Backend


class QuantizedEmbedding(nn.Module):
    def __init__(self):
        super().__init__()
        import executorch.kernels.quantized  # noqa: F401

        self.register_buffer("table", torch.arange(32, dtype=torch.uint8).view(8, 4))
        self.register_buffer("scales", torch.full([8], 0.1))
        self.register_buffer("zeros", torch.zeros(8))

    def forward(self, ids):
        dequantize = torch.ops.quantized_decomposed.dequantize_per_channel
        return nn.functional.embedding(
            ids, dequantize(self.table, self.scales, self.zeros, 0, 0, 255, torch.uint8)
        ).sin()


def with_constant_output():
    return Fn(lambda self, x: (x.sin(), self.table.cos()), buffers={"table": ramp(2)})


@pytest.mark.parametrize(
    ("option", "arguments"),
    [
        ("run_reinplace_pass", HEALTHY["cache"]),
        ("do_quant_fusion_and_const_prop", lambda: {"model": QuantizedEmbedding(), "inputs": torch.tensor([1, 5])}),
        ("do_quant_fusion_and_const_prop", lambda: {"model": with_constant_output(), "inputs": ramp(2)}),
    ],
    ids=["reinplace", "quant_fusion", "constant_output"],
)
def test_option(etdebug, option, arguments):
    def lower(program):
        edge = exir.to_edge(program, generate_etrecord=True)
        return edge.to_executorch(exir.ExecutorchBackendConfig(**{option: True}))

    etdebug.check(**arguments(), backend=Backend(option, lower=lower, delegates=False), snapshot=False)


def test_dim_order(etdebug):
    image = ramp(1, 2, 3, 3).to(memory_format=torch.channels_last)
    etdebug.check(Fn(lambda x: x.mean((2, 3))), image, snapshot=False)


def test_metal(etdebug):
    model = nn.Sequential(nn.Linear(4, 2), nn.Tanh())
    etdebug.check_passes(model, torch.ones(1, 4), [AddmmToLinearTransform, DecomposeLinearPass])


@pytest.mark.skipif(sys.version_info < (3, 12), reason="Cadence needs Python 3.12")
@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("MakeSliceAndCatDimOutermostPass", Fn(lambda x: x[:, 1:])),
        ("ReplaceAtenConvolutionWithCadenceConvolutionPass", nn.ConvTranspose2d(2, 2, 2)),
    ],
    ids=["slice", "convolution"],
)
def test_cadence(etdebug, name, model):
    """Its whole pipeline can't be written as a script."""
    from executorch.backends.cadence.aot import replace_ops

    etdebug.check_passes(model, ramp(2, 2, 3, 3), [getattr(replace_ops, name)])
