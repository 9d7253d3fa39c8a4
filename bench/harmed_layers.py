"""Harms one layer of generated int8 models, and counts how often that layer has the largest ``added_error``."""

import random
import sys
import tempfile
from pathlib import Path

import torch
from executorch import exir
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.backends.xnnpack.quantizer.xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config
from support import shortcuts
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from pytest_etdebug import Backend, pipeline
from pytest_etdebug.data.case import Case, Settings
from pytest_etdebug.lowering.export import StageFailed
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


def outlier_weight(layer):
    """It sets the whole tensor's scale. Its input channel is dead, so the float model stays as it was.

    On a live channel it would be most of the layer's output, beside which the other weights' rounding is small.
    """
    padding = (0, 0, 0, 0, 0, 1) if isinstance(layer, nn.Conv2d) else (0, 1)
    weight = nn.functional.pad(layer.weight.data, padding)
    weight.view(-1)[-1] = 60 * weight.abs().max()
    layer.weight = nn.Parameter(weight)
    layer.register_forward_pre_hook(lambda _, inputs: nn.functional.pad(inputs[0], padding))


def models():
    """Those with at least three layers that have weights, each used once."""
    for number in range(10**6):
        source = source_of(f"random-1-{number}")
        calls = sum(source.count(f"nn.{kind}(") for kind in ("Conv2d", "Linear"))
        if (
            calls >= 3
            and calls > source.count("groups=")
            and not any(word in source for word in ("amax", ".max(", ".tanh())", "state"))
        ):
            yield f"random-1-{number}", source


def worst_is_the_harmed(name: str, source: str, harm_the_observer: bool) -> bool | None:
    """``None`` where XNNPACK fails, or computes a wrong result, of itself."""
    harmed = []

    def lower(model: nn.Module, inputs):
        layers = {path: one for path, one in model.named_modules() if type(one) in (nn.Conv2d, nn.Linear)}
        path = random.Random(name).choice([path for path, one in layers.items() if getattr(one, "groups", 1) == 1])
        if not harm_the_observer:
            outlier_weight(layers[path])
        module = torch.export.export(model, inputs).module()
        weighted = (node for node in module.graph.nodes if node.target in WEIGHTED)
        layer = next(node for node in weighted if node.args[1].target == f"{path}.weight")
        harmed.append(layer.name)
        observed = prepare_pt2e(module, XNNPACKQuantizer().set_global(get_symmetric_quantization_config()))
        observed(*inputs)
        if harm_the_observer:
            bad_observer(observed, next(node for node in observed.graph.nodes if node.name == layer.name))
        program = torch.export.export(convert_pt2e(observed), inputs)
        return exir.to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()]).to_executorch()

    with tempfile.TemporaryDirectory() as folder:
        case = Case(*made_from(source, name), backend=Backend("harmed", lower_module=lower))
        try:
            run = Run(pipeline.check_case(case, Settings(), Policy(), Path(folder)))
        except StageFailed as error:
            print(f"{name}: not counted: {str(error).splitlines()[0]}", flush=True)
            return None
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

    shortcuts.take()
    outcomes, candidates = [], models()
    while len(outcomes) < count:
        if (outcome := worst_is_the_harmed(*next(candidates), len(outcomes) % 2 == 0)) is not None:
            outcomes.append(outcome)
    hits = sum(outcomes)
    print(f"the harmed layer added most in {hits} of {count}")
    return int(hits < count * 28 / 30)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 30))
