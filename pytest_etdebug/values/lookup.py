"""Finds the nodes that may have a tensor's value, without comparing it in full with each."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

_SAMPLED = 16
_CANDIDATES = 8


def glimpse(tensor: Tensor) -> list[float]:
    """A small sample of a tensor's elements, for a quick comparison."""
    picked = tensor.reshape(-1)[:: tensor.numel() // _SAMPLED | 1]
    return list(picked.real.double().nan_to_num(0.0, 1e30, -1e30).tolist())


def gap(one: Sequence[float], other: Sequence[float]) -> float:
    """The distance between two such samples, relative to their size."""
    return math.dist(one, other) / (max(math.hypot(*one), math.hypot(*other)) or 1)


class ValueIndex:
    def __init__(self, values: Mapping[Any, Sequence[Tensor]]) -> None:
        self._nodes: dict[torch.Size, list[Any]] = defaultdict(list)
        samples = defaultdict(list)
        for node, tensors in values.items():
            if tensors:
                self._nodes[tensors[0].shape].append(node)
                samples[tensors[0].shape].append(_sample(tensors[0]))
        self._samples = {shape: torch.stack(rows) for shape, rows in samples.items()}

    def nearest(self, tensor: Tensor) -> list[Any]:
        """In the graph's order."""
        if tensor.shape not in self._samples:
            return []
        distances = (self._samples[tensor.shape] - _sample(tensor)).abs().sum(1)
        positions = distances.topk(min(_CANDIDATES, len(distances)), largest=False).indices
        return [self._nodes[tensor.shape][position] for position in sorted(positions.tolist())]


def _sample(tensor: Tensor) -> Tensor:
    """A sparse tensor may be zero wherever we look, so its mean counts too."""
    mean = tensor.real.double().mean().nan_to_num(0.0, 1e30, -1e30)
    return torch.tensor([*glimpse(tensor), float(mean)], dtype=torch.float64)
