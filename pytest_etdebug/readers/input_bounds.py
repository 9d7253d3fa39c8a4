"""Which inputs a method takes: the dynamic shapes that it was exported with, within the memory that was planned."""

from collections.abc import Sequence
from typing import Any

import torch
from executorch.exir import schema

from pytest_etdebug.readers.graphs import user_inputs
from pytest_etdebug.readers.programs import misfit_of_inputs

_NO_LOWER_BOUND = 2
"""Export gives each dynamic size at least this, and lets 0 and 1 pass all the same."""


class InputBounds:
    def __init__(self, edge: Any, plan: schema.ExecutionPlan) -> None:
        self._edge, self._planned = edge, [plan.values[index].val for index in plan.inputs]
        self._nodes = list(user_inputs(edge))

    def misfit(self, inputs: Sequence[Any]) -> str | None:
        if misfit := misfit_of_inputs(self._edge, inputs):
            return misfit
        dynamic = []
        for position, (node, given, planned) in enumerate(zip(self._nodes, inputs, self._planned, strict=False)):
            name, expected = f"input {position} ({node.name})", node.meta.get("val")
            if isinstance(expected, bool | int | float | str) and (torch.is_tensor(given) or given != expected):
                return f"{name} is {given!r}, and export has fixed it at {expected!r}"
            for axis, size in enumerate(expected.shape if isinstance(expected, torch.Tensor) else ()):
                if isinstance(size, torch.SymInt):
                    what = f"{name} has the size {given.shape[axis]} in dimension {axis}"
                    dynamic.append((what, size.node.expr, given.shape[axis], planned.sizes[axis]))
        known = {formula: size for _, formula, size, _ in reversed(dynamic) if formula.is_symbol}
        for what, formula, size, most in dynamic:
            least = bounds.lower if (bounds := self._edge.range_constraints.get(formula)) else 0
            if size > most:
                return f"{what}, and the upper bound is {most}"
            if _NO_LOWER_BOUND < least > size:
                return f"{what}, and the lower bound is {least}"
            if (tied := formula.subs(known)).is_number and tied != size:
                return f"{what}, and export has tied that to another size, which makes it {tied}"
        return None

    def laid_out(self, inputs: Sequence[Any]) -> list[Any]:
        """The runtime copies an input's bytes without a look at their layout."""
        return [
            torch.empty_permuted(one.shape, list(planned.dim_order), dtype=one.dtype).copy_(one.detach())
            if isinstance(one, torch.Tensor) and isinstance(planned, schema.Tensor) and len(planned.sizes) == one.dim()
            else one
            for one, planned in zip(inputs, self._planned, strict=True)
        ]
