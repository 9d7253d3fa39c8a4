"""Replays the record's graph on the host, and finds the node that has each value which the runtime logged.

A node whose value the runtime confirmed continues with the runtime's tensor. Each comparison is then local, and
rounding can't build up along the graph or tip a later argmax.
"""

import operator
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from pytest_etdebug.data.capture import Handles, LoggedValue
from pytest_etdebug.data.case import Tolerance
from pytest_etdebug.data.results import DelegateId
from pytest_etdebug.readers.graphs import as_handle, bodies, family, node_name
from pytest_etdebug.readers.internals import is_random
from pytest_etdebug.replay import closeness
from pytest_etdebug.replay.closeness import Noise
from pytest_etdebug.replay.host import interpret, tensors_of

_UNSET_MEMORY = ("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "_empty_dim_order")


@dataclass(frozen=True, eq=False)
class Claim:
    """The runtime says that these tensors are the value of a node under these handles."""

    instruction: int
    handles: Handles
    tensors: Sequence[Any]
    decisive: int = 1
    """How many of them must match. A kernel's later results, such as indices among ties, may differ."""
    kernel: str | None = None
    delegate_id: DelegateId | None = None
    position: int = 0


class Replay(torch.fx.Interpreter):
    def __init__(self, program: Any, claims: Sequence[Claim], tolerance: Tolerance, *, keep: bool) -> None:
        super().__init__(program.graph_module, garbage_collect_values=not keep)
        self._program, self._claims, self._tolerance = program, claims, tolerance
        self._by_handle: dict[int | None, list[Claim]] = defaultdict(list)
        for claim in claims:
            for handle in set(claim.handles):
                self._by_handle[handle].append(claim)
        self._last = {_handle(node): node for node in self.graph.nodes if node.target is not operator.getitem}
        self._noise: dict[Any, Noise] = {}
        self._tested_with: dict[Any, Noise] = {}
        self._unknown: set[Any] = set()
        self._unknown_handles: set[int | None] = set()
        self.matches: dict[Claim, Any] = {}

    def replay(self, inputs: Sequence[Any], initialized: Collection[str]) -> None:
        interpret(self, self._program, inputs, initialized)

    def run_node(self, node: Any) -> Any:
        value = super().run_node(node)
        tensors = tensors_of(value)
        own = closeness.rounding(tensors[0]) if tensors else Noise()
        noise = own
        for operand in node.all_input_nodes:
            noise = noise.join(self._noise[operand])
        self._noise[node] = self._tested_with[node] = noise = self._after_quantization(node, noise)
        if _is_unpredictable(node) or not self._unknown.isdisjoint(node.all_input_nodes):
            self._unknown.add(node)
            self._unknown_handles.add(_handle(node))

        adopted = None
        for claim in self._by_handle.get(_handle(node), ()) if node.op == "call_function" else ():
            same_kernel = claim.kernel == family(node.target)
            close = self._agrees(claim, tensors, noise, nan_matches=True)
            if close and (same_kernel or claim not in self.matches or not self._is_kernel_of(claim)):
                self.matches[claim] = node
            is_result = node is self._last.get(_handle(node)) or node.target is operator.getitem
            if (close and (same_kernel or is_result)) or (same_kernel and node in self._unknown):
                adopted = claim if _same_layout(claim.tensors, tensors) else adopted
        if adopted is None or not isinstance(value, torch.Tensor | list | tuple):
            return value
        self._noise[node] = own
        self._unknown.discard(node)
        fresh = [ours.to(theirs.dtype) for ours, theirs in zip(adopted.tensors, tensors, strict=True)]
        return fresh[0] if isinstance(value, torch.Tensor) else fresh

    def logged_values(self) -> tuple[LoggedValue, ...]:
        return tuple(self._outcome(claim) for claim in self._claims)

    def _is_kernel_of(self, claim: Claim) -> bool:
        return claim.kernel == family(self.matches[claim].target)

    def _after_quantization(self, node: Any, noise: Noise) -> Noise:
        name = family(node.target) if node.op == "call_function" else ""
        if name.startswith("quantize_"):
            return Noise(noise.rtol, noise.magnitude, 1.0)
        if name.startswith("dequantize_"):
            scale = self.map_nodes_to_values(node.args[2 if name.endswith("affine") else 1], node)
            return Noise(noise.rtol, noise.magnitude, float(torch.as_tensor(scale).max()))
        return noise

    def _agrees(self, claim: Claim, tensors: list[Any], noise: Noise, *, nan_matches: bool = False) -> bool:
        if not tensors or (len(tensors) > 1 and len(tensors) < claim.decisive):
            return False
        return all(
            closeness.is_close(ours, theirs, noise, self._tolerance, nan_matches=nan_matches)
            for ours, theirs in zip(claim.tensors[: claim.decisive], tensors, strict=False)
        )

    def _outcome(self, claim: Claim) -> LoggedValue:
        where = claim.instruction, claim.handles, claim.delegate_id, claim.position
        if claim in self.matches:
            return LoggedValue(*where, match=_producer(self.matches[claim]).name)
        if not self._unknown_handles.isdisjoint(claim.handles):
            return LoggedValue(*where, unchecked="they depend on random numbers or unset memory")
        values = {node: tensors_of(value) for node, value in self.env.items() if node.op != "output"}
        own = [node for node, tensors in values.items() if tensors and _handle(node) in claim.handles]
        if not own:
            return LoggedValue(*where, unchecked="their handles name no value")
        logged, noise = claim.tensors[0], self._tested_with
        result = next((node for node in reversed(own) if family(node.target) == claim.kernel), own[-1])
        if claim.delegate_id is not None and logged.is_floating_point() != values[result][0].is_floating_point():
            return LoggedValue(*where, unchecked="the delegate logs them quantized")
        return LoggedValue(
            *where,
            others=tuple(node_name(n) for n, tensors in values.items() if self._agrees(claim, tensors, noise[n])),
            rearranged=any(closeness.is_rearranged(logged, values[n][0], noise[n], self._tolerance) for n in own),
            difference=closeness.difference(logged, values[result][0]),
        )


def _handle(node: Any) -> int | None:
    handle = node.meta.get("debug_handle") if node.op == "call_function" else None
    return None if handle is None else as_handle(handle)


def _producer(node: Any) -> Any:
    while node.target is operator.getitem:
        node = node.args[0]
    return node


def _same_layout(ours: Sequence[Any], theirs: Sequence[Any]) -> bool:
    return [tensor.shape for tensor in ours] == [tensor.shape for tensor in theirs]


def _is_unpredictable(node: Any) -> bool:
    if node.op != "call_function":
        return False
    if is_random(node.target) or family(node.target) in _UNSET_MEMORY:
        return True
    return any(_is_unpredictable(inner) for body in bodies(node) for inner in body.graph.nodes)
