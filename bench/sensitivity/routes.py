"""The three ways to plant a fault. Each gives a context manager, which yields the passes that the lowering needs."""

import dataclasses
import functools
from contextlib import contextmanager
from unittest import mock

import torch
import toy
from executorch.backends.xnnpack.operators import node_visitor, quant_params
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir.dialects._ops import ops
from subjects import QUANTIZED, SUBJECTS
from support import wrong_backends

from pytest_etdebug import Backend

PASS, BLOB, EXAMPLE, SILENT_EXAMPLE = "pass", "blob", "example", "example-unlogged"

WRONG_KERNELS = {
    "dead-channel": "element % 512 == 7 ? 0.0f : a - b",
    "lost-tail": "element % 512 >= 509 ? a : a - b",
    "swapped-operands": "b - a",
    "scale": "(a - b) * 0.97f",
    "relu6": "std::min(a - b, 6.0f)",
}


def backend_of(route, model):
    """The name of the backend, or ``None`` if the model can't run by this route."""
    if route in (EXAMPLE, SILENT_EXAMPLE):
        return route
    has_xnnpack = model.dtype != "bfloat16" or model.subject not in ("conv", "softmax")
    # Portable kernels add up 16-bit floats in 16 bits, so their long sums are no healthy twins.
    prefers_xnnpack = model.dtype in QUANTIZED or (model.dtype != "float32" and SUBJECTS[model.subject].sums)
    if route == PASS and not (prefers_xnnpack and has_xnnpack):
        return "portable"
    return None if not has_xnnpack else "xnnpack-bfloat16" if model.dtype == "bfloat16" else "xnnpack"


@functools.cache
def backend_named(name):
    if name in (EXAMPLE, SILENT_EXAMPLE):
        return _example_backend(logs_values=name == EXAMPLE)
    if name == "xnnpack-bfloat16":
        return Backend("xnnpack", partitioner=functools.partial(XnnpackPartitioner, enable_bf16=True))
    return name


def _example_backend(logs_values):
    """One library has all the wrong kernels, beside the right ones."""
    table = "const std::map<std::string, Function> kFunctions = {"
    rows = "".join(f'{{"{name}", [](float a, float b) {{ return {code}; }}}},' for name, code in WRONG_KERNELS.items())
    edits = (table, f"size_t element;\n{table}{rows}"), ("const float value =", "element = i;\nconst float value =")
    return wrong_backends.toy_edited(edits, logs_values=logs_values)


@contextmanager
def wrong_kernel(name):
    with mock.patch.dict(toy.OPERATORS, {ops.edge.aten.sub.Tensor: name}):
        yield ()


@dataclasses.dataclass(frozen=True)
class Constants:
    """A change to each of the model's constants that has this role."""

    role: str
    change: object

    def applied(self, name, tensor, dtype):
        if tensor is None or self.role not in _roles(name, tensor, dtype in QUANTIZED):
            return tensor
        changed = self.change(tensor.detach().clone())
        return torch.nn.Parameter(changed, tensor.requires_grad) if isinstance(tensor, torch.nn.Parameter) else changed

    @contextmanager
    def by_a_pass(self, dtype):
        def change_constants(edge_program):
            for store in (edge_program.state_dict, edge_program.constants):
                store.update({name: self.applied(name, tensor, dtype) for name, tensor in store.items()})
            return edge_program

        yield (change_constants,)

    @contextmanager
    def in_the_blob(self, dtype):
        stock = node_visitor.get_param_tensor

        def get(program, node):
            return self.applied(node.name, stock(program, node), dtype)

        with mock.patch.object(node_visitor, "get_param_tensor", get):  # noqa: SIM117
            with mock.patch.object(quant_params, "get_param_tensor", get):
                yield ()


def _roles(name, tensor, is_quantized):
    if "bias" in name:
        return {"bias"}
    if not is_quantized:
        return {"weight", "scale"}
    return {"scale"} if tensor.is_floating_point() else {"weight"} if tensor.dim() > 1 else set()


@contextmanager
def edited_node(operator, edit):
    """``edit`` gets the subject's node whose operator has this in its name."""

    def change_node(edge_program):
        (node,) = (
            node
            for node in edge_program.graph.nodes
            if operator in getattr(node.target, "__name__", "")
            and any(path == "subject" for path, _ in node.meta.get("nn_module_stack", {}).values())
        )
        edit(node)
        edge_program.graph_module.recompile()
        return edge_program

    yield (change_node,)


@contextmanager
def edited_blob(planted):
    """``planted`` is one of ``wrong_backends``' faults."""
    with planted():
        yield ()
