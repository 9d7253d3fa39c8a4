"""Runs a graph on the host, and keeps track of how far a correct runtime may be off at each node."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from pytest_etdebug.data.operators import Trait, has
from pytest_etdebug.readers.graphs import family
from pytest_etdebug.runners.host import Host, tensors_of
from pytest_etdebug.values import closeness
from pytest_etdebug.values.closeness import Noise
from pytest_etdebug.values.conditioning import Shadows

if TYPE_CHECKING:
    from torch.export import ExportedProgram


class NoisyHost(Host):
    def __init__(self, program: "ExportedProgram", *, keep: bool, careful: bool) -> None:
        """``careful`` also finds how well-conditioned each value is, which takes five times as long."""
        super().__init__(program, keep=keep)
        self.noise: dict[torch.fx.Node, Noise] = {}
        self._shadows = Shadows() if careful else None
        self._after_overflow: set[torch.fx.Node] = set()

    def track(self, node: torch.fx.Node, value: Any, *, is_computed: bool = True) -> Noise:
        tensors = tensors_of(value)
        noise = closeness.rounding(tensors[0]) if tensors else Noise()
        for operand in node.all_input_nodes:
            noise = noise.join(self.noise[operand])
        self.noise[node] = self._after_quantization(node, noise)
        if self._shadows:
            if is_computed and node.op == "call_function":
                self._shadows.compute(node, value, self.call_function)
            else:
                self._shadows.reset(node, value)
            if self._follows_overflow(node) or any(map(_overflows, tensors)):
                self._after_overflow.add(node)
        return self.noise[node]

    def adopt(self, node: torch.fx.Node, value: Any, logged: Sequence[torch.Tensor]) -> Any:
        """The runtime's tensors in the form of the node's value, with which the run goes on."""
        tensors = tensors_of(value)
        self.noise[node] = closeness.rounding(tensors[0])
        fresh = [ours.to(theirs.dtype) for ours, theirs in zip(logged, tensors, strict=True)]
        value = _laid_out_as(fresh[0], value) if isinstance(value, torch.Tensor) else fresh
        if self._shadows:
            self._shadows.reset(node, value)
        return value

    def rounding_excuse(
        self, node: torch.fx.Node, logged: Sequence[torch.Tensor], due: Sequence[torch.Tensor]
    ) -> str | None:
        pairs = list(zip(logged, due, strict=False))
        if not (self._shadows and pairs) or any(
            a.shape != b.shape or a.is_complex() or b.is_complex() for a, b in pairs
        ):
            return None
        for position, (seen, reference) in enumerate(pairs):
            allowed = self._shadows.spread(node, position, reference)
            near = (seen.double() - reference.double()).abs() <= allowed
            # A variance that rounds below zero gives NaN, where the value is undecided anyway.
            undecided = seen.isnan() & (allowed > reference.double().abs())
            if not bool((near | undecided | (seen == reference) | reference.isnan()).all()):
                return None
        return "rounding decides them on these inputs"

    def overflow_excuse(self, node: torch.fx.Node, tensors: Sequence[torch.Tensor]) -> str | None:
        if self._follows_overflow(node) and any(t.is_floating_point() and bool(t.isnan().any()) for t in tensors):
            return "NaN came in, and kernels differ in how they spread it"
        return None

    def _follows_overflow(self, node: torch.fx.Node) -> bool:
        return not self._after_overflow.isdisjoint(node.all_input_nodes)

    def _after_quantization(self, node: torch.fx.Node, noise: Noise) -> Noise:
        name = family(node.target) if node.op == "call_function" else ""
        if has(name, Trait.QUANTIZES):
            return Noise(noise.rtol, noise.magnitude, 1.0)
        if has(name, Trait.DEQUANTIZES):
            scale = self.map_nodes_to_values(node.args[2 if name.endswith("affine") else 1], node)
            return Noise(noise.rtol, noise.magnitude, float(torch.as_tensor(scale).max()))
        return noise


def _overflows(tensor: torch.Tensor) -> bool:
    """As weights that were never set do. The large negative numbers of a mask don't count."""
    return tensor.is_floating_point() and not bool((tensor.double() < torch.finfo(tensor.dtype).max ** 0.5).all())


def _laid_out_as(tensor: torch.Tensor, model: torch.Tensor) -> torch.Tensor:
    """A later view may rely on the strides."""
    return tensor if tensor.stride() == model.stride() else torch.empty_like(model).copy_(tensor)
