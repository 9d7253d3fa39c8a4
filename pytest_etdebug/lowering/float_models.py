"""Keeps each model as it went into PT2E quantization, to measure the quantized one against."""

import importlib
import operator
from collections import deque
from collections.abc import Mapping
from functools import partial

import torch

from pytest_etdebug.data.accuracy import FloatModel
from pytest_etdebug.data.graph import Graph
from pytest_etdebug.data.operators import Trait, has
from pytest_etdebug.lowering.patches import Patches
from pytest_etdebug.readers.graphs import family, lineage

_KEPT = 8


class FloatModels:
    def __init__(self) -> None:
        self._recent: deque[FloatModel] = deque(maxlen=_KEPT)

    def watch(self, patches: Patches) -> None:
        """Each ``prepare`` function calls one of these early, so it is seen however it was imported."""
        pt2e = importlib.import_module("torchao.quantization.pt2e.quantize_pt2e")
        patches.wrap(pt2e, "_fuse_conv_bn_", partial(self._keep, will_be_trained=False))
        patches.wrap(pt2e, "_fuse_conv_bn_qat", partial(self._keep, will_be_trained=True))

    def of(self, graphs: Mapping[str, Graph]) -> dict[str, FloatModel]:
        """By method. Quantizing keeps the nodes' oldest ancestors, which tell whose they are."""
        found = {}
        for method, graph in graphs.items():
            shared = [(len(graph.origins.intersection(one.ancestors.values())), one) for one in reversed(self._recent)]
            count, model = max(shared, key=operator.itemgetter(0), default=(0, None))
            if count and model:
                found[method] = model
        return found

    def _keep(self, model: torch.fx.GraphModule, *, will_be_trained: bool) -> None:
        """A model that is trained with fake quantization is held against the weights that it ends up with."""
        if any(has(family(node.target), Trait.DEQUANTIZES) for node in model.graph.nodes if node.op == "call_function"):
            return
        graph, copies = torch.fx.Graph(), dict[torch.fx.Node, torch.fx.Node]()
        graph.output(graph.graph_copy(model.graph, copies))
        members = {
            node.target: operator.attrgetter(node.target)(model)
            for node in model.graph.nodes
            if node.op in ("get_attr", "call_module")
        }
        if not will_be_trained:
            members |= {name: one.detach().clone() for name, one in members.items() if isinstance(one, torch.Tensor)}
        oldest = {copy.name: lineage(node)[-1:] for node, copy in copies.items() if node.op == "call_function"}
        ancestors = {name: f"{source.name}.{source.graph_id}" for name, own in oldest.items() for source in own}
        self._recent.append(FloatModel(graph, members, ancestors))
