import sys

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from models import MLP
from passes import ReluToClamp

torch.manual_seed(0)
to_edge_transform_and_lower(
    torch.export.export(MLP(), (torch.ones(1, 4),)),
    transform_passes=[ReluToClamp(keep_meta=False)] if "--lossy" in sys.argv else [],
    partitioner=[XnnpackPartitioner()] if "--xnnpack" in sys.argv else [],
).to_executorch()
