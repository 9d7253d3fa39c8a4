"""Backends that compute something wrong: faults in XNNPACK's serialization, and in the example backend's kernels."""

import dataclasses
import hashlib
from collections import namedtuple
from contextlib import contextmanager
from unittest import mock

import torch
import toy
import toy_build
from executorch.backends.xnnpack import xnnpack_preprocess
from executorch.backends.xnnpack.operators import node_visitor
from executorch.backends.xnnpack.serialization import xnnpack_graph_schema as xnn
from torch import nn


class Apply(nn.Module):
    """Gives a function a module's path."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *operands):
        return self.function(*operands)


class Deep(nn.Module):
    """One XNNPACK delegate, with most kinds of node."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.stem, self.norm, self.relu = nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU()
        self.norm.running_mean.normal_(std=0.2)
        self.pool, self.conv, self.gate = nn.MaxPool2d(2), nn.Conv2d(4, 4, 3, padding=1), nn.Sigmoid()
        self.gated, self.residual = Apply(torch.mul), Apply(torch.add)
        self.pad, self.depthwise = nn.ConstantPad2d(1, 0.0), nn.Conv2d(4, 4, 3, groups=4)
        self.limit, self.average = nn.Hardtanh(-0.5, 0.5), nn.AvgPool2d(2)
        self.swap = Apply(lambda x: x.view(1, 4, 4).permute(0, 2, 1))
        self.first, self.leaky, self.second = nn.Linear(4, 8), nn.LeakyReLU(0.1), nn.Linear(8, 8)
        self.part, self.join = Apply(lambda x: x[..., 2:6]), Apply(lambda a, b: torch.cat([a, b], -1))
        self.tanh, self.last, self.softmax = nn.Tanh(), nn.Linear(12, 4), nn.Softmax(-1)

    def forward(self, x):
        x = self.pool(self.relu(self.norm(self.stem(x))))
        x = self.residual(self.gated(self.gate(self.conv(x)), x), x)
        x = self.swap(self.average(self.limit(self.depthwise(self.pad(x)))))
        x = self.second(self.leaky(self.first(x)))
        return self.softmax(self.last(self.tanh(self.join(self.part(x), x))))


def deep():
    return Deep().eval(), (torch.randn(1, 3, 8, 8),)


@contextmanager
def serializing(edit):
    """``edit`` gets each graph that XNNPACK is about to write."""
    stock = xnnpack_preprocess.serialize_xnnpack_binary

    def serialize(graph, constants):
        edit(graph)
        return stock(graph, constants)

    with mock.patch.object(xnnpack_preprocess, "serialize_xnnpack_binary", serialize):
        yield


def nodes_of(graph, kind):
    return [node for node in graph.xnodes if type(node.xnode_union) is kind]


def written_as(kind, other, nth=0):
    def edit(graph):
        node = nodes_of(graph, kind)[nth]
        node.xnode_union = other(**vars(node.xnode_union))

    return lambda: serializing(edit)


def with_fields(kind, nth=0, **fields):
    def edit(graph):
        node = nodes_of(graph, kind)[nth]
        vars(node if "output_min_max" in fields else node.xnode_union).update(fields)

    return lambda: serializing(edit)


def with_operands_swapped(kind):
    def edit(graph):
        node = nodes_of(graph, kind)[0].xnode_union
        node.input1_id, node.input2_id = node.input2_id, node.input1_id

    return lambda: serializing(edit)


def with_scale(kind, nth, factor):
    def edit(graph):
        graph.xvalues[nodes_of(graph, kind)[nth].xnode_union.output_id].xvalue_union.quant_params.scale *= factor

    return lambda: serializing(edit)


def with_weight(shape, change, nth=0):
    """Of the constants that have this shape."""

    def planted():
        stock, seen = node_visitor.get_param_tensor, {}

        def changed(program, node):
            tensor = stock(program, node)
            is_chosen = list(tensor.shape) == shape and seen.setdefault(node.name, len(seen)) == nth
            return change(tensor.detach().clone()) if is_chosen else tensor

        return mock.patch.object(node_visitor, "get_param_tensor", changed)

    return planted


def one_element(value):
    return lambda tensor: tensor.view(-1).index_fill(0, torch.tensor(1), value).view(tensor.shape)


Fault = namedtuple("Fault", "module planted backend", defaults=["xnnpack"])
STATIC, DYNAMIC = "xnnpack-int8-static", "xnnpack-int8-dynamic"
XNNPACK_FAULTS = {
    "abs for sigmoid": Fault("gate", written_as(xnn.XNNSigmoid, xnn.XNNAbs)),
    "sine for tanh": Fault("tanh", written_as(xnn.XNNTanh, xnn.XNNSin)),
    "subtract for add": Fault("residual", written_as(xnn.XNNAdd, xnn.XNNSubtract)),
    "minimum for multiply": Fault("gated", written_as(xnn.XNNMultiply, xnn.XNNMinimum)),
    "average for max pooling": Fault("pool", written_as(xnn.XNNMaxPooling2d, xnn.XNNAvgPooling2d)),
    "a smaller window": Fault("average", with_fields(xnn.XNNAvgPooling2d, pooling_height=1)),
    "sigmoid for softmax": Fault("softmax", written_as(xnn.XNNSoftmax, xnn.XNNSigmoid)),
    "log for tanh, which gives NaN": Fault("tanh", written_as(xnn.XNNTanh, xnn.XNNLog)),
    "another slope": Fault("leaky", with_fields(xnn.XNNLeakyReLU, negative_slope=0.2)),
    "padding on one side": Fault("conv", with_fields(xnn.XNNConv2d, 1, padding_left=2, padding_right=0)),
    "another padding value": Fault("pad", with_fields(xnn.XNNStaticConstantPad, padding_value=1.0)),
    "another offset": Fault("part", with_fields(xnn.XNNStaticSlice, offsets=[0, 0, 3])),
    "no permutation": Fault("swap", with_fields(xnn.XNNStaticTranspose, -1, perm=[0, 1, 2])),
    "a fused relu is lost": Fault("stem", with_fields(xnn.XNNConv2d, output_min_max=None)),
    "other limits": Fault("depthwise", with_fields(xnn.XNNDepthwiseConv2d, output_min_max=xnn.OutputMinMax(-1, 1))),
    "operands in the other order": Fault("join", with_operands_swapped(xnn.XNNConcatenate2)),
    "a flipped kernel": Fault("stem", with_weight([4, 3, 3, 3], lambda weight: weight.flip(-1))),
    "a weight 2 % too large": Fault("conv", with_weight([4, 4, 3, 3], lambda weight: weight * 1.02)),
    "a transposed weight": Fault("second", with_weight([8, 8], lambda weight: weight.T.contiguous())),
    "one wrong element": Fault("first", with_weight([8, 4], one_element(1.0))),
    "an infinite element": Fault("last", with_weight([4, 12], one_element(torch.inf))),
    "no bias": Fault("second", with_weight([8], torch.zeros_like, nth=1)),
    "int8: another scale": Fault("first", with_scale(xnn.XNNFullyConnected, 0, 2), STATIC),
    "int8: a flipped kernel": Fault("conv", with_weight([4, 4, 3, 3], lambda weight: weight.flip(-1)), STATIC),
    "int8: subtract for add": Fault("residual", written_as(xnn.XNNAdd, xnn.XNNSubtract), STATIC),
    "dynamic int8: a transposed weight": Fault("second", with_weight([8, 8], lambda w: w.T.contiguous()), DYNAMIC),
}


class Waves(nn.Module):
    """One delegate of the example backend, with each of its kernels."""

    def __init__(self):
        super().__init__()
        for name in ("sin", "cos", "exp", "tanh", "sigmoid", "add", "sub", "mul"):
            self.add_module(name, Apply(getattr(torch, name)))

    def forward(self, x):
        left, right = self.exp(self.sin(x)), self.tanh(self.cos(x))
        return self.sigmoid(self.mul(self.sub(left, right), self.add(right, x)))


KERNEL_FAULTS = {
    "sin": ("std::sin(a)", "std::sinh(a)"),
    "exp": ("return std::exp(a)", "return std::exp2(a)"),
    "tanh": ("std::tanh(a)", "std::sqrt(a - 0.5f)"),
    "sub": ("return a - b", "return b - a"),
    "sigmoid": ("std::exp(-a)", "std::exp(a)"),
}


def toy_with(kernel, *, logs_values):
    """The example backend, built with a fault in this kernel."""
    return toy_edited([KERNEL_FAULTS[kernel]], logs_values=logs_values)


def toy_edited(edits, *, logs_values):
    """The example backend, built after these replacements in its source."""
    source = (toy_build.HERE / "delegate.cpp").read_text()
    for old, new in [*edits, *([] if logs_values else [("      log_result(tracer, name, step.id, result);\n", "")])]:
        assert old in source, old
        source = source.replace(old, new)
    path = toy_build.HERE / "build" / f"{hashlib.sha256(source.encode()).hexdigest()[:12]}.cpp"
    path.parent.mkdir(exist_ok=True)
    path.write_text(source)
    library = toy_build.compiled("libtoy.so", ["-shared", "-fPIC", path, "-lexecutorch"])
    return dataclasses.replace(toy.backend(), libraries=[library])
