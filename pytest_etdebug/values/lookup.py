"""Finds the nodes that may have a tensor's value, without comparing it in full with each."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch

_SAMPLED = 16
_CANDIDATES = 8


class ValueIndex:
    def __init__(self, values: Mapping[Any, Sequence[Any]]) -> None:
        self._nodes: dict[Any, list[Any]] = defaultdict(list)
        samples = defaultdict(list)
        for node, tensors in values.items():
            if tensors and not tensors[0].is_complex():
                self._nodes[tensors[0].shape].append(node)
                samples[tensors[0].shape].append(_sample(tensors[0]))
        self._samples = {shape: torch.stack(rows) for shape, rows in samples.items()}

    def nearest(self, tensor: Any) -> list[Any]:
        """In the graph's order."""
        if tensor.shape not in self._samples or tensor.is_complex():
            return []
        distances = (self._samples[tensor.shape] - _sample(tensor)).abs().sum(1)
        positions = distances.topk(min(_CANDIDATES, len(distances)), largest=False).indices
        return [self._nodes[tensor.shape][position] for position in sorted(positions.tolist())]


def _sample(tensor: Any) -> Any:
    flat = tensor.reshape(-1)
    picked = flat[torch.linspace(0, len(flat) - 1, min(_SAMPLED, len(flat)), dtype=torch.float64).long()]
    # A sparse tensor may be zero wherever we look, so its sum counts too.
    return torch.cat([picked.double(), flat.double().mean().reshape(1)]).nan_to_num(0.0, 1e30, -1e30)
