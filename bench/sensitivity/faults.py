"""Which faults are planted where."""

from dataclasses import dataclass

import torch
from executorch.backends.xnnpack.serialization import xnnpack_graph_schema as xnn
from executorch.exir.dialects._ops import ops
from routes import (
    BLOB,
    EXAMPLE,
    PASS,
    SILENT_EXAMPLE,
    WRONG_KERNELS,
    Constants,
    backend_of,
    edited_blob,
    edited_node,
    wrong_kernel,
)
from subjects import DTYPES, FLOATS, SUBJECTS, Model
from support.wrong_backends import nodes_of, serializing, with_fields, with_operands_swapped, written_as

STATIC = ("int8-static",)


@dataclass(frozen=True)
class Kind:
    name: str
    routes: dict
    """For each route, a function of the dtype that plants the fault."""
    dtypes: tuple = DTYPES


def of_constants(name, role, change):
    constants = Constants(role, change)
    return Kind(name, {PASS: constants.by_a_pass, BLOB: constants.in_the_blob})


def of_operator(name, operator=None, edit=None, blob=None, dtypes=DTYPES):
    by_pass = {PASS: lambda dtype: edited_node(operator, edit)} if edit else {}
    return Kind(name, by_pass | ({BLOB: lambda dtype: edited_blob(blob)} if blob else {}), dtypes)


def argument(position, value):
    return lambda node: node.update_arg(position, value)


def swap_channels(weight):
    weight[[3, 4]] = weight[[4, 3]]
    return weight


def four_percent_low(weight):
    return weight * 0.96 if weight.is_floating_point() else (weight * 0.96).round().to(weight.dtype)


def to_relu6(node):
    node.target, node.args = ops.edge.aten.hardtanh.default, (node.args[0], 0.0, 6.0)


def shift_zero_point(node):
    """The result is quantized with another zero point, so its largest values are clipped."""
    (quantize,) = node.users
    for step in (quantize, *quantize.users):
        step.update_arg(2, step.args[2] + 32)


def shifted_zero_point(kind):
    def edit(graph):
        graph.xvalues[nodes_of(graph, kind)[0].xnode_union.output_id].xvalue_union.quant_params.zero_point += 32

    return lambda: serializing(edit)


DEAD = of_constants("dead-channel", "weight", lambda weight: weight.index_fill(0, torch.tensor(7), 0))
SWAPPED = of_constants("swapped-channels", "weight", swap_channels)
NO_BIAS = of_constants("lost-bias", "bias", torch.zeros_like)
SCALE = of_constants("scale", "scale", lambda scale: scale * 1.05)
LOW = of_constants("four-percent", "weight", four_percent_low)
LINEAR_ZERO = of_operator("zero-point", "linear", shift_zero_point, shifted_zero_point(xnn.XNNFullyConnected), STATIC)
CONV_ZERO = of_operator("zero-point", "convolution", shift_zero_point, shifted_zero_point(xnn.XNNConv2d), STATIC)
CONV_PADDING = of_operator("padding", blob=with_fields(xnn.XNNConv2d, padding_left=2, padding_right=0))
PADDING = of_operator(
    "padding", "pad", argument(1, [1, 0, 1, 0]), with_fields(xnn.XNNStaticConstantPad, padding_value=1.0)
)
# Both strides give six patches to a side.
STRIDE = of_operator("stride", "convolution", argument(3, [16, 17]), with_fields(xnn.XNNConv2d, subsampling_width=17))
POOL_STRIDE = of_operator("stride", "max_pool", argument(2, [16, 17]), dtypes=FLOATS)
BATCH_EPS = of_operator("eps", "batch_norm", argument(6, 1e-3))
LAYER_EPS = of_operator("eps", "layer_norm", argument(4, 1e-3))
RELU6 = of_operator(
    "relu6", "relu", to_relu6, with_fields(xnn.XNNFullyConnected, output_min_max=xnn.OutputMinMax(0, 6))
)
AXIS = of_operator("axis", "softmax", argument(1, 1))
SIGMOID = of_operator("sigmoid", blob=written_as(xnn.XNNSoftmax, xnn.XNNSigmoid))
ALPHA = of_operator("alpha", "sub", lambda node: node.update_kwarg("alpha", 1.05))
SUB_ORDER = of_operator(
    "swapped-operands",
    "sub",
    lambda node: setattr(node, "args", node.args[::-1]),
    with_operands_swapped(xnn.XNNSubtract),
)
CAT_ORDER = of_operator(
    "swapped-operands",
    "cat",
    lambda node: node.update_arg(0, node.args[0][::-1]),
    with_operands_swapped(xnn.XNNConcatenate2),
)
KERNELS = {
    name: Kind(name, dict.fromkeys((EXAMPLE, SILENT_EXAMPLE), lambda _, name=name: wrong_kernel(name)), ("float32",))
    for name in WRONG_KERNELS
}
OF_SUB = [kind for name, kind in KERNELS.items() if name != "relu6"]

PLAN = {
    ("linear", "0-1"): [DEAD, SWAPPED, NO_BIAS, SCALE, LINEAR_ZERO],
    ("linear", "0-1000"): [DEAD, SWAPPED, NO_BIAS, SCALE, LINEAR_ZERO],
    ("linear", "nans"): [DEAD, SCALE],
    ("long-linear", "0-1"): [DEAD, SWAPPED, SCALE],
    ("eight-linears", "normal"): [LOW],
    ("linear-relu", "0-255"): [RELU6, DEAD],
    ("conv", "0-1"): [DEAD, SWAPPED, NO_BIAS, SCALE, CONV_ZERO, CONV_PADDING],
    ("patches", "0-255"): [STRIDE, DEAD],
    ("pool", "normal"): [POOL_STRIDE],
    ("pad", "0-1"): [PADDING],
    ("batch-norm", "0-1"): [BATCH_EPS],
    ("layer-norm", "0-1"): [LAYER_EPS],
    ("softmax", "masked"): [AXIS, SIGMOID],
    ("cat", "0-255"): [CAT_ORDER],
    ("sub", "0-1000"): [SUB_ORDER, ALPHA, *OF_SUB],
    ("sub", "masked"): [ALPHA, *OF_SUB],
    ("sub", "nans"): [SUB_ORDER, ALPHA, *OF_SUB],
    ("long-sub", "0-1"): [SUB_ORDER, ALPHA, *OF_SUB],
    ("sub-relu", "0-255"): [KERNELS["relu6"]],
}


@dataclass(frozen=True)
class Fault:
    model: Model
    route: str
    kind: Kind

    @property
    def id(self):
        return "/".join((self.model.dtype, self.model.subject, self.model.inputs, self.route, self.kind.name))

    @property
    def backend(self):
        return backend_of(self.route, self.model)

    def planted(self):
        return self.kind.routes[self.route](self.model.dtype)


def all_faults():
    """Those of one model come together."""
    for dtype in DTYPES:
        for (subject, inputs), kinds in PLAN.items():
            # A quantizer can't calibrate on NaN.
            if dtype in SUBJECTS[subject].dtypes and (inputs != "nans" or dtype in FLOATS):
                model = Model(subject, inputs, dtype)
                faults = (Fault(model, route, kind) for kind in kinds for route in kind.routes)
                yield from (fault for fault in faults if dtype in fault.kind.dtypes and fault.backend)
