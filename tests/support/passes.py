"""Passes for the tests: correct ones, and ones with a planted fault."""

import importlib
import inspect
import pkgutil

import torch
from executorch.backends import transforms
from executorch.exir.dialects._ops import ops
from executorch.exir.pass_base import ExportedProgramPassBase, ExportedProgramPassResult, ExportPass
from torch.fx.passes.infra.pass_base import PassBase, PassResult

aten = ops.edge.aten


def first(module, target):
    return module.graph.find_nodes(op="call_function", target=target)[0]


def insert(after, target, args, meta):
    with after.graph.inserting_after(after):
        node = after.graph.call_function(target, args)
    node.meta = dict(meta)
    return node


def replace(node, target, args, meta):
    new = insert(node, target, args, meta | {"val": node.meta["val"]})
    node.replace_all_uses_with(new)
    node.graph.erase_node(node)
    return new


def relu_to_clamp(module, meta_of):
    relu = first(module, aten.relu.default)
    return replace(relu, aten.clamp.default, (relu.args[0], 0.0), meta_of(relu))


class Edit(PassBase):
    def call(self, module):
        self.edit(module)
        module.recompile()
        return PassResult(module, True)


# Correct passes


class Retrace(ExportPass):
    pass


def remove_dead_code(module):
    module.graph.eliminate_dead_code()
    return PassResult(module, True)


class Rewrite(Edit):
    def edit(self, module):
        relu_to_clamp(module, lambda relu: relu.meta)


class RewriteKeepingOnlyTheHandle(Edit):
    def edit(self, module):
        relu_to_clamp(module, lambda relu: {"debug_handle": relu.meta["debug_handle"]})


class Decompose(ExportPass):
    """relu(x) = (x + |x|) / 2"""

    def call_operator(self, op, args, kwargs, meta):
        if op != aten.relu.default:
            return super().call_operator(op, args, kwargs, meta)
        size = super().call_operator(aten.abs.default, args, {}, meta)
        total = super().call_operator(aten.add.Tensor, (args[0], size), {}, meta)
        return super().call_operator(aten.mul.Scalar, (total, 0.5), {}, meta)


class DecomposeIntoItself(ExportPass):
    """cos(x) = cos(-x)"""

    def call_operator(self, op, args, kwargs, meta):
        if op == aten.cos.default:
            args = (super().call_operator(aten.neg.default, args, {}, meta),)
        return super().call_operator(op, args, kwargs, meta)


class InsertCopy(Edit):
    def edit(self, module):
        cos = first(module, aten.cos.default)
        cos.args = (insert(cos.args[0], aten.alias_copy.default, cos.args, cos.meta),)


class FuseClamps(Edit):
    """relu, then hardtanh, becomes one clamp with the meta of either."""

    def __init__(self, keep):
        self.keep = keep

    def edit(self, module):
        relu, hardtanh = first(module, aten.relu.default), first(module, aten.hardtanh.default)
        replace(hardtanh, aten.clamp.default, (relu.args[0], 0.0, 1.0), (relu, hardtanh)[self.keep].meta)
        module.graph.erase_node(relu)


class DropSecondRelu(Edit):
    def edit(self, module):
        second = module.graph.find_nodes(op="call_function", target=aten.relu.default)[1]
        second.replace_all_uses_with(second.args[0])
        module.graph.erase_node(second)


class SinkPermute(Edit):
    """relu(permute(x)) = permute(relu(x))"""

    def edit(self, module):
        permute, relu = first(module, aten.permute_copy.default), first(module, aten.relu.default)
        early = insert(permute, aten.relu.default, permute.args[:1], relu.meta | {"val": permute.args[0].meta["val"]})
        replace(relu, aten.permute_copy.default, (early, permute.args[1]), permute.meta)
        module.graph.erase_node(permute)


class FoldBatchNorm(ExportedProgramPassBase):
    """Changes the convolution's weights in place, and leaves it its own handle."""

    def call(self, program):
        norm = first(program, aten._native_batch_norm_legit_no_training.default)
        state = program.state_dict
        if any(item.users for item in norm.users):
            scale = state["norm.weight"] / torch.sqrt(state["norm.running_var"] + 1e-5)
            state["conv.weight"].data *= scale.detach().view(-1, 1, 1, 1)
            state["conv.bias"].data = (
                (state["conv.bias"] - state["norm.running_mean"]) * scale + state["norm.bias"]
            ).detach()
            next(iter(norm.users)).replace_all_uses_with(norm.args[0])
            program.graph.eliminate_dead_code()
        return ExportedProgramPassResult(program, True)


# Passes with a fault


class KeepsOnlyVal(Edit):
    def edit(self, module):
        relu_to_clamp(module, lambda relu: {})


class DeletesHandle(Edit):
    def edit(self, module):
        del first(module, aten.relu.default).meta["debug_handle"]


class ZeroesHandle(Edit):
    def edit(self, module):
        first(module, aten.relu.default).meta["debug_handle"] = 0


class InsertsBareOperators(Edit):
    def edit(self, module):
        cos = first(module, aten.cos.default)
        cos.args = (insert(cos.args[0], aten.neg.default, cos.args, {"val": cos.meta["val"]}),)


class ReportsNoChange(PassBase):
    def call(self, module):
        relu_to_clamp(module, lambda relu: {})
        return PassResult(module, False)


def plain_function_drops_handle(module):
    relu_to_clamp(module, lambda relu: {})


class ProgramPassDropsHandle(ExportedProgramPassBase):
    def call(self, program):
        relu_to_clamp(program, lambda relu: {})
        return ExportedProgramPassResult(program, True)


class DropsHandleInBranch(Edit):
    def edit(self, module):
        for body in module.children():
            for node in body.graph.find_nodes(op="call_function", target=aten.sin.default):
                del node.meta["debug_handle"]


class InventsHandle(Edit):
    def edit(self, module):
        relu_to_clamp(module, lambda relu: relu.meta | {"debug_handle": 77})


class ShiftsHandles(Edit):
    def edit(self, module):
        for node in module.graph.nodes:
            if "debug_handle" in node.meta:
                node.meta["debug_handle"] += 100


class BorrowsFromInput(Edit):
    def edit(self, module):
        relu_to_clamp(module, lambda relu: relu.args[0].meta)


class BorrowsFromUser(Edit):
    def edit(self, module):
        relu_to_clamp(module, lambda relu: next(iter(relu.users)).meta)


class BorrowsFromAfar(Edit):
    def edit(self, module):
        relu_to_clamp(module, lambda relu: first(module, aten.exp.default).meta)


class RebuildsWithNeighboursMeta(Edit):
    def edit(self, module):
        relu = first(module, aten.relu.default)
        replace(relu, relu.target, relu.args, relu.args[0].meta)


class SwapsHandles(Edit):
    def edit(self, module):
        one, other = first(module, aten.sin.default).meta, first(module, aten.cos.default).meta
        one["debug_handle"], other["debug_handle"] = other["debug_handle"], one["debug_handle"]


class SwapsAllMeta(Edit):
    def edit(self, module):
        one, other = first(module, aten.sin.default), first(module, aten.relu.default)
        one.meta, other.meta = other.meta, one.meta


class SwapsMetaOfTwins(Edit):
    def edit(self, module):
        one, other = module.graph.find_nodes(op="call_function", target=aten.sin.default)
        one.meta, other.meta = other.meta, one.meta


class GivesAllOneHandle(Edit):
    def edit(self, module):
        for node in module.graph.nodes:
            if "debug_handle" in node.meta:
                node.meta["debug_handle"] = 1


class ChangesTheResult(Edit):
    def edit(self, module):
        relu = first(module, aten.relu.default)
        replace(relu, aten.tanh.default, relu.args, relu.meta)


def shared_passes():
    """The name and class of each pass in backends/transforms that imports."""
    importlib.import_module("executorch.backends.vulkan")  # some are in an import circle with it
    for module in pkgutil.iter_modules(transforms.__path__):
        try:
            imported = importlib.import_module(f"{transforms.__name__}.{module.name}")
        except ImportError:
            continue
        for name, member in vars(imported).items():
            is_pass = isinstance(member, type) and issubclass(member, PassBase | ExportedProgramPassBase)
            if is_pass and member.__module__ == imported.__name__ and not inspect.isabstract(member):
                yield name, member(torch.int64, torch.int32) if name == "ConvertDtypePass" else member
