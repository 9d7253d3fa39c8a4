"""How far rounding alone can move a value, found by computing it again from slightly changed operands.

A layer norm of a constant, or a sum that cancels, can differ wildly between two correct kernels. Such a difference says
nothing about handles.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from pytest_etdebug.runners.host import tensors_of

_TRIALS = ((False, 1), (False, -1), (True, 1), (True, -1))
"""Whether all elements move alike, and in which direction. Opposite pairs find every tie that rounding could tip."""
_MARGIN = 4
_LARGEST_CHANGE = 0.05


class Shadows:
    """For each node, its value in each trial."""

    def __init__(self) -> None:
        self._values: dict[Any, list[Any]] = {}

    def reset(self, node: Any, value: Any) -> None:
        self._values[node] = [value] * len(_TRIALS)

    def compute(self, node: Any, value: Any, call: Callable[..., Any]) -> None:
        trials = []
        for position, (alike, sign) in enumerate(_TRIALS):
            operands = torch.fx.node.map_arg((node.args, node.kwargs), lambda n, at=position: self._values[n][at])
            args, kwargs = _disturbed(operands, tensors_of(value), alike, sign)
            try:
                trials.append(call(node.target, args, kwargs))
            except (RuntimeError, IndexError, ValueError, AssertionError):  # a shape or an index depended on the values
                trials.append(value)
        self._values[node] = trials

    def spread(self, node: Any, position: int, reference: Any) -> Any:
        """For each element of one of the node's tensors, how far off a correct kernel may be."""
        found = torch.zeros_like(reference, dtype=torch.float64)
        for trial in self._values[node]:
            tensors = tensors_of(trial)
            if position < len(tensors) and tensors[position].shape == reference.shape:
                moved = (tensors[position].double() - reference.double()).abs()
                same = (tensors[position] == reference) | (tensors[position].isnan() & reference.isnan())
                found = torch.maximum(found, moved.nan_to_num(math.inf, math.inf).masked_fill(same, 0))
        # One random direction can leave an element nearly unmoved, by chance.
        typical = found.median() if found.numel() and reference.is_floating_point() else 0
        return _MARGIN * (found + typical)


def _disturbed(operands: Any, results: Sequence[Any], alike: bool, sign: int) -> Any:
    generator = torch.Generator().manual_seed(0)

    def disturb(tensor: Any) -> Any:
        if tensor.dtype not in (torch.float64, torch.float32, torch.float16, torch.bfloat16):
            return tensor
        epsilon = torch.finfo(tensor.dtype).eps
        # The root covers kernels that square before they subtract; the count, a long sum that rounds one way.
        terms = max(tensor.numel() / max(results[0].numel(), 1) if results else 1, *tensor.shape, 1)
        size = min(terms * epsilon / 2, _LARGEST_CHANGE) if alike else 0.0
        size = max(size, min(math.sqrt(epsilon), max(2 * epsilon, 4e-4)))
        direction = 1 if alike else torch.rand(tensor.shape, generator=generator).mul_(2).sub_(1)
        return torch.empty_like(tensor).copy_(tensor * (1 + sign * size * direction))

    return pytree.tree_map_only(torch.Tensor, disturb, operands)
