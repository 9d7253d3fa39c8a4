"""Models with several layers of one kind, of which one has far more work. The clock then says whose event is whose."""

import random

import torch
from torch import nn

from pytest_etdebug.data.layers import layers_of
from support.wrong_backends import Apply

# For each kind: a layer and its input's shape, given whether it is the heavy one.
KINDS = {
    "linear": lambda heavy: (nn.Linear(512, 512), (1, 1, 1024, 512)) if heavy else (nn.Linear(8, 8), (1, 1, 4, 8)),
    "convolution": lambda heavy: (nn.Conv2d(8, 8, 15 if heavy else 3), (1, 8, 96, 96) if heavy else (1, 8, 8, 8)),
    "pointwise": lambda heavy: (
        (nn.Conv2d(512, 512, 1), (1, 512, 24, 24)) if heavy else (nn.Conv2d(4, 4, 1), (1, 4, 4, 4))
    ),
    "depthwise": lambda heavy: (
        nn.Conv2d(8, 8, 31 if heavy else 3, groups=8),
        (1, 8, 128, 128) if heavy else (1, 8, 8, 8),
    ),
    "pooling": lambda heavy: (nn.MaxPool2d(31 if heavy else 2, 1), (1, 8, 128, 128) if heavy else (1, 8, 8, 8)),
    "product": lambda heavy: (Apply(lambda x: torch.bmm(x, x)), (1, 512, 512) if heavy else (1, 4, 4)),
}
# Most of these are rewritten or fused by the runtime, so that the events are not one to one with the nodes.
BEFORE = [lambda x: x, lambda x: x * x, lambda x: (x + 1).relu(), lambda x: x.view(-1).view(x.shape), torch.sigmoid]
AFTER = [
    lambda x: x,
    torch.relu,
    lambda x: x.clamp(-1, 1),
    lambda x: x.tanh().abs(),
    lambda x: x.relu().relu() * 0.5,
]


class Layers(nn.Module):
    def __init__(self, layers, before, after):
        super().__init__()
        self.layers, self.before, self.after = nn.ModuleList(layers), before, after

    def forward(self, *inputs):
        branches = zip(self.before, self.layers, self.after, inputs, strict=True)
        # The sum ties the branches into one delegate.
        corners = [after(layer(before(x))).reshape(1, -1)[:, :4] for before, layer, after, x in branches]
        return sum(corners[1:], corners[0])


def generated(seed):
    """Also the kind, and the heavy layer's module."""
    pick = random.Random(f"heavy {seed}")
    kind, count = pick.choice(list(KINDS)), pick.randint(3, 5)
    heavy = pick.randrange(count)
    layers, shapes = zip(*(KINDS[kind](position == heavy) for position in range(count)), strict=True)
    model = Layers(layers, pick.choices(BEFORE, k=count), pick.choices(AFTER, k=count))
    return model.eval(), tuple(map(torch.randn, shapes)), kind, f"layers.{heavy}"


def slowest_modules(checked):
    """Those of the layer that took longest."""
    [method] = checked.capture.methods
    assert method.runtime_error is None, method.runtime_error
    slowest = max(layers_of(method), key=lambda layer: layer.ms or 0)
    return [method.record.graph.named(handle).principal.module for handle in slowest.handles]
