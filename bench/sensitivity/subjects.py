"""The models that get the faults: one operator of real size, on some inputs, in some dtype."""

from dataclasses import dataclass
from functools import partial

import torch
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
from support.wrong_backends import Apply
from torch import nn
from torchao.quantization import Int8DynamicActivationIntxWeightConfig, PerGroup, quantize_
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

FLOATS = ("float32", "float16", "bfloat16")
QUANTIZED = ("int8-static", "int8-dynamic", "8da4w")
DTYPES = FLOATS + QUANTIZED
MASK = {torch.float32: -1e9, torch.bfloat16: -1e9, torch.float16: -2e4}


class Between(nn.Module):
    """The subject between two other operators, which could be blamed in its place.

    Doubling is exact in every dtype, so half of the output is the subject's own result.
    """

    def __init__(self, subject):
        super().__init__()
        self.before, self.subject, self.after = Apply(lambda x: x + x), subject, Apply(lambda x: x + x)

    def forward(self, half, *others):
        return self.after(self.subject(self.before(half), *others))


def layers(count, width):
    stack = nn.Sequential(*(nn.Linear(width, width, bias=False) for _ in range(count)))
    for layer in stack:
        nn.init.orthogonal_(layer.weight)
    return stack


def batch_norm():
    norm = nn.BatchNorm2d(16)
    norm.running_mean.uniform_(0.4, 0.6)
    norm.running_var.uniform_(0.005, 0.1)
    return norm


@dataclass(frozen=True)
class Subject:
    make: object
    shapes: tuple
    dtypes: tuple = (*FLOATS, "int8-static")
    sums: bool = False
    depth: int = 1
    """How many operators in a row get the fault."""


SUBJECTS = {
    "linear": Subject(partial(nn.Linear, 256, 1000), ((32, 256),), DTYPES, sums=True),
    "long-linear": Subject(partial(nn.Linear, 8192, 32), ((4, 8192),), DTYPES, sums=True),
    "eight-linears": Subject(partial(layers, 8, 64), ((100, 64),), DTYPES, sums=True, depth=8),
    "linear-relu": Subject(lambda: nn.Sequential(nn.Linear(64, 128), nn.ReLU()), ((32, 64),), DTYPES, sums=True),
    "conv": Subject(partial(nn.Conv2d, 3, 16, 3, padding=1), ((1, 3, 56, 56),), sums=True),
    "patches": Subject(
        partial(nn.Conv2d, 3, 16, 16, stride=16), ((1, 3, 111, 111),), ("float32", "float16", "int8-static"), sums=True
    ),
    "pool": Subject(partial(nn.MaxPool2d, 16), ((1, 8, 111, 111),)),
    "pad": Subject(partial(nn.ZeroPad2d, (0, 1, 0, 1)), ((1, 16, 56, 56),), FLOATS),
    "batch-norm": Subject(batch_norm, ((1, 16, 28, 28),), FLOATS),
    "layer-norm": Subject(partial(nn.LayerNorm, 384), ((64, 384),), ("float32",)),
    "softmax": Subject(partial(nn.Softmax, -1), ((4, 128, 128),), FLOATS),
    "cat": Subject(lambda: Apply(lambda x, y: torch.cat([x, y], 1)), ((32, 256),) * 2),
    "sub": Subject(partial(Apply, torch.sub), ((64, 512),) * 2, FLOATS),
    "long-sub": Subject(partial(Apply, torch.sub), ((1, 480_000),) * 2, FLOATS),
    "sub-relu": Subject(lambda: Apply(lambda x, y: (x - y).relu()), ((64, 512),) * 2, ("float32",)),
}


def drawn(inputs, shape, dtype, is_first):
    """``inputs`` is a range such as ``0-255``, or ``normal``, which ``masked`` and ``nans`` add to."""
    if inputs.startswith("0-"):
        return (torch.rand(shape) * int(inputs[2:])).to(dtype)
    tensor = torch.randn(shape)
    if is_first and inputs == "masked":
        tensor[..., -shape[-1] // 4 :] = MASK[dtype]
    if is_first and inputs == "nans":
        tensor.view(-1)[torch.randperm(tensor.numel())[:3]] = torch.nan
    return tensor.to(dtype)


@dataclass(frozen=True)
class Model:
    subject: str
    inputs: str
    dtype: str

    def exported(self):
        """Quantized already, so that all its faults share that work."""
        torch.manual_seed(0)
        subject, dtype = SUBJECTS[self.subject], getattr(torch, self.dtype) if self.dtype in FLOATS else torch.float32
        module = Between(subject.make()).eval().to(dtype)
        first, *others = (drawn(self.inputs, shape, dtype, not index) for index, shape in enumerate(subject.shapes))
        inputs = (first / 2, *others)
        if self.dtype == "8da4w":
            quantize_(module, Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32)))
        program = torch.export.export(module, inputs)
        if not self.dtype.startswith("int8"):
            return program
        config = xnnpack_quantizer.get_symmetric_quantization_config(True, is_dynamic=self.dtype == "int8-dynamic")
        observed = prepare_pt2e(program.module(), xnnpack_quantizer.XNNPACKQuantizer().set_global(config))
        observed(*inputs)
        return torch.export.export(convert_pt2e(observed), inputs)
