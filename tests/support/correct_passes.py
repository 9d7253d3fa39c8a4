"""Correct rewrites, each with a model that it changes. None may raise an alarm."""

import torch
from executorch.backends.transforms.fuse_view_copy import FuseViewCopyTransform
from executorch.backends.transforms.remove_clone_ops import RemoveCloneOpsTransform
from executorch.exir.pass_base import ExportPass
from executorch.exir.passes.constant_prop_pass import constant_prop_pass

from support import passes
from support.models import Fn, case, chain, conv_norm_relu, ramp
from support.passes import Edit, aten, first, insert, replace


class CommonSubexpressions(Edit):
    def edit(self, module):
        kept, matched = module.graph.find_nodes(op="call_function", target=aten.sin.default)
        matched.replace_all_uses_with(kept)
        module.graph.erase_node(matched)


class FuseThree(Edit):
    """relu, hardtanh and clamp become one clamp, with the meta of any."""

    def __init__(self, keep):
        self.keep = keep

    def edit(self, module):
        nodes = [first(module, op.default) for op in (aten.relu, aten.hardtanh, aten.clamp)]
        replace(nodes[2], aten.clamp.default, (nodes[0].args[0], 0.0, 0.5), nodes[self.keep].meta)
        module.graph.eliminate_dead_code()


class FuseNegation(Edit):
    """a + (-b) = a - b"""

    def __init__(self, keep):
        self.keep = keep

    def edit(self, module):
        neg, add = first(module, aten.neg.default), first(module, aten.add.Tensor)
        replace(add, aten.sub.Tensor, (add.args[0], neg.args[0]), (neg, add)[self.keep].meta)
        module.graph.erase_node(neg)


class SwapOperands(Edit):
    def edit(self, module):
        add = first(module, aten.add.Tensor)
        add.args = add.args[::-1]


class ScheduleCosFirst(Edit):
    def edit(self, module):
        first(module, aten.sin.default).prepend(first(module, aten.cos.default))


class Recompute(Edit):
    """Each user of sin gets its own."""

    def edit(self, module):
        sin = first(module, aten.sin.default)
        list(sin.users)[-1].replace_input_with(sin, insert(sin, sin.target, sin.args, sin.meta))


class ComputeTransposed(ExportPass):
    """A layout change around cos, under its handle."""

    def call_operator(self, op, args, kwargs, meta):
        if op != aten.cos.default:
            return super().call_operator(op, args, kwargs, meta)
        turned = super().call_operator(aten.permute_copy.default, (args[0], [1, 0]), {}, meta)
        result = super().call_operator(op, (turned,), {}, meta)
        return super().call_operator(aten.permute_copy.default, (result, [1, 0]), {}, meta)


class ComputeInHalves(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        call = super().call_operator
        if op != aten.cos.default:
            return call(op, args, kwargs, meta)
        halves = [call(aten.slice_copy.Tensor, (args[0], 0, row, row + 1), {}, meta) for row in (0, 1)]
        return call(aten.cat.default, ([call(op, (half,), {}, meta) for half in halves],), {}, meta)


class CancelPermutes(Edit):
    def edit(self, module):
        outer = module.graph.find_nodes(op="call_function", target=aten.permute_copy.default)[1]
        outer.replace_all_uses_with(outer.args[0].args[0])
        module.graph.eliminate_dead_code()


class SigmoidByTanh(ExportPass):
    """sigmoid(x) = (tanh(x / 2) + 1) / 2"""

    def call_operator(self, op, args, kwargs, meta):
        call = super().call_operator
        if op != aten.sigmoid.default:
            return call(op, args, kwargs, meta)
        tanh = call(aten.tanh.default, (call(aten.mul.Scalar, (args[0], 0.5), {}, meta),), {}, meta)
        return call(aten.mul.Scalar, (call(aten.add.Scalar, (tanh, 1), {}, meta), 0.5), {}, meta)


class InSteps(ExportPass):
    """Rewrites each operator that it knows an identity for, with that operator's meta on every step."""

    def call_operator(self, op, args, kwargs, meta):
        def step(target, *operands):
            return ExportPass.call_operator(self, target, operands, {}, meta)

        if op not in IDENTITIES or kwargs or not meta["val"].is_floating_point():
            return super().call_operator(op, args, kwargs, meta)
        return IDENTITIES[op](step, *args)


def _turned(op):
    def identity(step, x):
        order = list(reversed(range(x.data.dim())))
        return step(aten.permute_copy.default, step(op, step(aten.permute_copy.default, x, order)), order)

    return identity


NEG, EXP, SHIFT, SCALE = aten.neg.default, aten.exp.default, aten.add.Scalar, aten.mul.Scalar
IDENTITIES = {
    aten.sigmoid.default: lambda step, x: step(aten.reciprocal.default, step(SHIFT, step(EXP, step(NEG, x)), 1)),
    aten.tanh.default: lambda step, x: step(SHIFT, step(SCALE, step(aten.sigmoid.default, step(SCALE, x, 2)), 2), -1),
    aten.cos.default: lambda step, x: step(aten.sin.default, step(SHIFT, x, torch.pi / 2)),
    aten.sin.default: lambda step, x: step(NEG, step(aten.sin.default, step(NEG, x))),
    aten.exp.default: lambda step, x: step(aten.mul.Tensor, half := step(EXP, step(SCALE, x, 0.5)), half),
    aten.abs.default: lambda step, x: step(aten.add.Tensor, *(step(aten.relu.default, y) for y in (x, step(NEG, x)))),
    aten.sub.Tensor: lambda step, x, y: step(aten.add.Tensor, x, step(NEG, y)),
    aten.relu.default: _turned(aten.relu.default),
    aten.neg.default: _turned(aten.neg.default),
}


class RewriteInBranches(Edit):
    def edit(self, module):
        for body in module.children():
            for relu in body.graph.find_nodes(op="call_function", target=aten.relu.default):
                replace(relu, aten.clamp.default, (relu.args[0], 0.0), relu.meta)
            body.recompile()


class SwapTheLastTwo(Edit):
    """Both keep their own handles."""

    def edit(self, module):
        [last] = module.graph.output_node().args[0]
        before, source = last.args[0], last.args[0].args[0]
        last.replace_all_uses_with(before)
        last.update_arg(0, source)
        before.update_arg(0, last)
        last.append(before)
        last.meta["val"] = last.target(source.meta["val"], *last.args[1:])


class PermuteToView(Edit):
    def edit(self, module):
        permute = module.graph.find_nodes(op="call_function", target=aten.permute_copy.default)[0]
        replace(permute, aten.view_copy.default, (permute.args[0], list(permute.meta["val"].shape)), permute.meta)


def of(function, *chosen, **members):
    return case(Fn(function, **members), ramp(2, 3), passes=list(chosen))


def three_clamps(x):
    return torch.nn.functional.hardtanh((x * x.sin()).relu()).clamp(max=0.5).cos()


def branching(x):
    return torch.cond(x.sum() > -9, lambda t: t.sin().relu().cos(), lambda t: t.exp(), (x,))


def clamps():
    return case(Fn(lambda x: torch.nn.functional.hardtanh((x * x.sin()).relu()).cos()), ramp(2, 3))


CORRECT_PASSES = {
    "retrace": lambda: chain(passes=[passes.Retrace(), passes.remove_dead_code]),
    "rewrite": lambda: chain(passes=[passes.Rewrite()]),
    "rewrite keeping only the handle": lambda: chain(passes=[passes.RewriteKeepingOnlyTheHandle()]),
    "decomposition": lambda: chain(passes=[passes.Decompose()]),
    "decomposition into itself": lambda: chain(passes=[passes.Rewrite(), passes.DecomposeIntoItself()]),
    "inserted copy": lambda: chain(passes=[passes.InsertCopy()]),
    "fusion under the first handle": lambda: clamps() | {"passes": [passes.FuseClamps(0)]},
    "fusion under the last handle": lambda: clamps() | {"passes": [passes.FuseClamps(1)]},
    "fusion, then decomposition": lambda: clamps() | {"passes": [passes.FuseClamps(0), passes.DecomposeIntoItself()]},
    "removal": lambda: case(Fn(lambda x: x.relu().relu().cos()), ramp(3), passes=[passes.DropSecondRelu()]),
    "reordering": lambda: case(Fn(lambda x: x.t().relu().cos()), ramp(2, 3), passes=[passes.SinkPermute()]),
    "a permute moved to the output": lambda: of(lambda x: x.sin().t().tanh(), SwapTheLastTwo()),
    "a slice moved to the output": lambda: of(lambda x: x.sin()[:, 1:].tanh(), SwapTheLastTwo()),
    "a permute moved and turned into a view": lambda: of(
        lambda x: x.sum(0, keepdim=True).t().tanh(), SwapTheLastTwo(), PermuteToView()
    ),
    "the last two commuted": lambda: of(lambda x: x.sin().neg().tanh(), SwapTheLastTwo()),
    "weights folded in place": lambda: conv_norm_relu(passes=[passes.FoldBatchNorm()]),
    "common subexpressions": lambda: of(lambda x: x.sin().exp() + x.sin().cos(), CommonSubexpressions()),
    "fusion of three under the first": lambda: of(three_clamps, FuseThree(0)),
    "fusion of three under the middle": lambda: of(three_clamps, FuseThree(1)),
    "fusion of three under the last": lambda: of(three_clamps, FuseThree(2)),
    "fusion of an operand": lambda: of(lambda x: (x.sin() + x.cos().neg()).exp(), FuseNegation(1)),
    "fusion under the operand": lambda: of(lambda x: (x.sin() + x.cos().neg()).exp(), FuseNegation(0)),
    "operands swapped": lambda: of(lambda x: (x.sin() + x.cos()).exp(), SwapOperands()),
    "another schedule": lambda: of(lambda x: x.sin() + x.cos(), ScheduleCosFirst()),
    "recomputation": lambda: of(lambda x: (y := x.sin()).exp() + y.cos(), Recompute()),
    "layout change": lambda: chain(passes=[ComputeTransposed()]),
    "tiling": lambda: chain(passes=[ComputeInHalves()]),
    "permutes cancelled": lambda: of(lambda x: x.sin().t().t().cos(), CancelPermutes()),
    "decomposition into a neighbour's operator": lambda: of(lambda x: x.tanh().sigmoid().cos(), SigmoidByTanh()),
    "rewrite in a branch": lambda: of(branching, RewriteInBranches()),
    "constant folding": lambda: of(lambda self, x: x * self.w.exp().sin(), constant_prop_pass, buffers={"w": ramp(3)}),
    "views fused": lambda: of(lambda x: x.sin().view(6).view(3, 2).cos(), FuseViewCopyTransform()),
    "clones removed": lambda: of(lambda x: x.sin().clone().cos(), RemoveCloneOpsTransform()),
}
