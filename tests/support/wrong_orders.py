"""Passes that keep every element and every handle, and put the elements in the wrong place."""

import torch

from support.passes import Edit, aten


def _nodes(module, target):
    return module.graph.find_nodes(op="call_function", target=target)


class DropsTranspose(Edit):
    def __init__(self, which=0):
        self.which = which

    def edit(self, module):
        node = _nodes(module, aten.permute_copy.default)[self.which]
        node.replace_all_uses_with(node.args[0])
        module.graph.erase_node(node)


class PermutesOtherAxes(Edit):
    def edit(self, module):
        node = _nodes(module, aten.permute_copy.default)[0]
        node.update_arg(1, [node.args[1][-1], *node.args[1][:-1]])


class ReshapesInPlaceOfTransposing(Edit):
    def edit(self, module):
        node = _nodes(module, aten.permute_copy.default)[0]
        node.target, node.args = aten.view_copy.default, (node.args[0], list(node.meta["val"].shape))


class FlipsAnotherAxis(Edit):
    def edit(self, module):
        _nodes(module, aten.flip.default)[0].update_arg(1, [1])


class ConcatenatesBackwards(Edit):
    def edit(self, module):
        node = _nodes(module, aten.cat.default)[0]
        node.update_arg(0, list(reversed(node.args[0])))


class SwapsOutputs(Edit):
    def edit(self, module):
        output = module.graph.output_node()
        output.args = (tuple(reversed(output.args[0])),)


WRONG_ORDERS = {
    "a transpose dropped": (lambda x: x.sin().transpose(0, 1).tanh(), DropsTranspose),
    "the last transpose dropped": (lambda x: x.sin().tanh().transpose(0, 2), DropsTranspose),
    "the only transpose dropped": (lambda x: (x.transpose(0, 2), x.sin()), DropsTranspose),
    "one of two transposes dropped": (lambda x: x.transpose(0, 1).tanh().transpose(1, 2).exp(), DropsTranspose),
    "a transpose dropped before a view": (lambda x: x.sin().transpose(0, 1).tanh().reshape(-1), DropsTranspose),
    "other axes permuted": (lambda x: x.sin().permute(1, 0, 2).sigmoid(), PermutesOtherAxes),
    "a reshape for a transpose": (lambda x: x.sin().transpose(0, 1).sigmoid(), ReshapesInPlaceOfTransposing),
    "another axis flipped": (lambda x: x.sin().flip(0), FlipsAnotherAxis),
    "another axis flipped, and transposed": (lambda x: x.flip(0).tanh().transpose(0, 1), FlipsAnotherAxis),
    "concatenated backwards": (lambda x: torch.cat([x.sin(), x.cos()]).tanh(), ConcatenatesBackwards),
    "outputs swapped": (lambda x: (x.sin(), x.cos()), SwapsOutputs),
}
"""Each with a model of a cube, which every permutation fits."""
