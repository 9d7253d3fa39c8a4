"""How far a fault moves an operator's result. Nothing here comes from the plugin's own comparison of values."""

import torch
from subjects import FLOATS, MASK, SUBJECTS

THRESHOLDS = {"float16": 0.02, "bfloat16": 0.1, "int8-static": 2}
"""In steps for a quantized result, else as a share of its RMS."""
FLOAT32 = 0.001
"""Also for dynamic int8 and 8da4w, whose results are float32."""


def moved(model, program, healthy, faulty):
    """The largest move of an element, as a multiple of the dtype's threshold. Both tensors are the model's output."""
    is_masked = healthy <= MASK[healthy.dtype]
    healthy, faulty = healthy.double(), faulty.double()
    if (healthy.isfinite() != faulty.isfinite()).any():
        return float("inf")
    # A mask would take up the whole RMS.
    counts = healthy.isfinite() & ~is_masked
    largest = float((faulty - healthy)[counts].abs().max())
    if model.dtype == "int8-static":
        size = round(largest / _output_step(program))
    else:
        size = largest / float(healthy[counts].square().mean().sqrt())
    # In a row of faulty operators, the moves add up.
    return size / SUBJECTS[model.subject].depth / THRESHOLDS.get(model.dtype, FLOAT32)


def moved_from_eager(model, program, output):
    """The same measure for a healthy program, against torch's own kernels. Those quantize otherwise, so only floats."""
    if model.dtype not in FLOATS:
        return 0.0
    with torch.no_grad():
        return moved(model, program, program.module()(*program.example_inputs[0]), output)


def _output_step(program):
    (dequantize,) = program.graph.output_node().args[0]
    return dequantize.args[1]
