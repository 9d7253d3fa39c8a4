"""An ordinary export script: masked attention in int8, for XNNPACK. The arguments are operators to keep in float."""

import sys

import executorch.kernels.quantized  # noqa: F401
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config
from executorch.exir import to_edge_transform_and_lower
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e


class MaskedAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.out = nn.Linear(256, 256), nn.Linear(256, 256)

    def forward(self, x, mask):
        scores = self.query(x).bmm(x.mT) + mask
        mixed = scores.softmax(-1).bmm(x)
        return self.out(mixed).mean(1)


torch.manual_seed(0)
inputs = torch.randn(1, 64, 256) / 2, torch.full((1, 64, 64), -1e4).triu(1)
quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config())
quantizer.set_filter_function(lambda node: node.name not in sys.argv[1:])
observed = prepare_pt2e(torch.export.export(MaskedAttention(), inputs).module(), quantizer)
observed(*inputs)
program = torch.export.export(convert_pt2e(observed), inputs)
to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()]).to_executorch()
