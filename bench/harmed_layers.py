"""Harms one layer of generated int8 models, and counts how often that layer has the largest ``added_error``."""

import random
import sys
import tempfile
from pathlib import Path

import torch
from executorch import exir
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from pytest_etdebug import Backend, pipeline
from pytest_etdebug.data.case import Case, Settings
from pytest_etdebug.policy.policy import Policy
from pytest_etdebug.reports.run import Run
from pytest_etdebug.sources.generated.models import made_from, source_of

WEIGHTED = (torch.ops.aten.conv2d.default, torch.ops.aten.linear.default)


def bad_observer(observed, layer):
    """Its range is 30 times too wide, as after one wild calibration input."""
    node = layer
    while node.op != "call_module":
        [node] = node.users
    observer = observed.get_submodule(node.target)
    observer.min_val, observer.max_val = observer.min_val * 30, observer.max_val * 30


def outlier_weight(model, layer):
    """One weight sets the whole tensor's scale."""
    weight = model.get_parameter(layer.args[1].target).data
    weight.view(-1)[0] = 60 * weight.abs().max()


def models():
    """Those with at least three layers that have weights, each used once."""
    for number in range(10**6):
        source = source_of(f"random-1-{number}")
        calls = sum(source.count(f"nn.{kind}(") for kind in ("Conv2d", "Linear"))
        if calls >= 3 and not any(word in source for word in ("amax", ".max(", ".tanh())", "state")):
            yield f"random-1-{number}", source


def worst_is_the_harmed(name: str, source: str, harm_the_observer: bool) -> bool | None:
    """``None`` where XNNPACK fails, or computes a wrong result, of itself."""
    harmed = []

    def lower(model: nn.Module, inputs):
        module = torch.export.export(model, inputs).module()
        layers = [node for node in module.graph.nodes if node.target in WEIGHTED]
        # Among a few weights an outlier is most of the signal, and harms nothing.
        largest = max(layers, key=lambda node: module.get_parameter(node.args[1].target).numel())
        layer = random.Random(name).choice(layers) if harm_the_observer else largest
        harmed.append(layer.name)
        if not harm_the_observer:
            outlier_weight(module, layer)
        observed = prepare_pt2e(module, XNNPACKQuantizer().set_global(get_symmetric_quantization_config()))
        observed(*inputs)
        if harm_the_observer:
            bad_observer(observed, next(node for node in observed.graph.nodes if node.name == layer.name))
        program = torch.export.export(convert_pt2e(observed), inputs)
        return exir.to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()]).to_executorch()

    with tempfile.TemporaryDirectory() as folder:
        case = Case(*made_from(source, name), backend=Backend("harmed", lower_module=lower))
        run = Run(pipeline.check_case(case, Settings(), Policy(), Path(folder)))
        layers = run.layers
    if run.errors:
        print(f"{name}: not counted: {run.errors[0].rule}: {run.errors[0].message[:150]!r}", flush=True)
        return None
    ranked = sorted((layer for layer in layers if layer.added_error), key=lambda layer: -layer.added_error)
    figures = ", ".join(f"{'+'.join(layer.operators)} {layer.added_error:.3f}" for layer in ranked[:3])
    print(f"{name}: {'observer' if harm_the_observer else 'weight'} of {harmed[0]}: {figures}", flush=True)
    return bool(ranked) and harmed[0] in ranked[0].operators


def main(count: int) -> int:
    import executorch.kernels.quantized  # noqa: F401

    outcomes, candidates = [], models()
    while len(outcomes) < count:
        if (outcome := worst_is_the_harmed(*next(candidates), len(outcomes) % 2 == 0)) is not None:
            outcomes.append(outcome)
    hits = sum(outcomes)
    print(f"the harmed layer added most in {hits} of {count}")
    return int(hits < count * 28 / 30)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 30))
