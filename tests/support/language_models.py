"""SmolLM2, cut to four blocks, with a static cache. It is downloaded from Hugging Face."""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from torchao.quantization import Int8DynamicActivationIntxWeightConfig, PerGroup, quantize_

from pytest_etdebug import Call

NAME, BLOCKS, CACHE = "HuggingFaceTB/SmolLM2-135M-Instruct", 4, 32
TEXT = "The shortest way from the station to the harbour is to walk down the hill and turn left at the old bridge."


def prefill_and_decode(prompt=7, steps=8):
    import transformers

    tokens = transformers.AutoTokenizer.from_pretrained(NAME)(TEXT, return_tensors="pt").input_ids
    spans = [(0, prompt), *((at, at + 1) for at in range(prompt, prompt + steps))]
    return [Call((), {"input_ids": tokens[:, a:b].clone(), "cache_position": torch.arange(a, b)}) for a, b in spans]


def lowered(*, quantized):
    import transformers
    from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32, num_hidden_layers=BLOCKS)
    model.generation_config.use_cache, model.generation_config.cache_implementation = True, "static"
    if quantized:
        quantize_(model, Int8DynamicActivationIntxWeightConfig(torch.int4, PerGroup(32)))
    length = torch.export.Dim("length", max=CACHE - 1)
    with torch.no_grad():
        exported = torch.export.export(
            TorchExportableModuleWithStaticCache(model.eval(), batch_size=1, max_cache_len=CACHE),
            (),
            prefill_and_decode()[0].kwargs,
            dynamic_shapes={"input_ids": {1: length}, "cache_position": {0: length}},
            strict=True,
        )
        edge = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()], generate_etrecord=True)
        return edge.to_executorch()
