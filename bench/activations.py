"""An export script for a model whose operators give 250 MB of tensors in one call."""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from torch import nn

# Each of the 20 results has 32 x 320 x 320 floats, which is 12.5 MiB.
model = nn.Sequential(*(layer for _ in range(10) for layer in (nn.Conv2d(32, 32, 1), nn.Hardswish()))).eval()
exported = torch.export.export(model, (torch.randn(1, 32, 320, 320),))
to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()
