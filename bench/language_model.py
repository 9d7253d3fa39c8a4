"""An export script for SmolLM2-135M in 8da4w on XNNPACK. The argument is how many of its 30 blocks to keep."""

import sys

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from torchao.quantization import Int8DynamicActivationIntxWeightConfig, PerGroup, quantize_
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Logits(torch.nn.Module):
    def __init__(self, blocks):
        super().__init__()
        self.llm = AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
        del self.llm.model.layers[blocks:]

    def forward(self, tokens):
        return self.llm(tokens, use_cache=False).logits


model = Logits(int(sys.argv[1])).eval()
quantize_(model, Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32)))
prompt = AutoTokenizer.from_pretrained(NAME)(
    "The shortest way from the station to the harbour is to", return_tensors="pt"
)
with torch.no_grad():
    program = torch.export.export(model, (prompt.input_ids,))
to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()]).to_executorch()
