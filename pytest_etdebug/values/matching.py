"""Replays the record's graph on the host, and finds the node that has each value which the runtime logged.

A node whose value the runtime confirmed continues with the runtime's tensor. Each comparison is then local, and
rounding can't build up along the graph or tip a later argmax.
"""

import operator
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch.utils import _pytree as pytree

from pytest_etdebug.data.capture import Handles, LoggedValue
from pytest_etdebug.data.case import Tolerance
from pytest_etdebug.data.operators import Trait, has
from pytest_etdebug.data.results import DelegateId
from pytest_etdebug.readers.graphs import bodies, family, handle_of, node_name
from pytest_etdebug.readers.internals import is_random
from pytest_etdebug.runners.host import HostError, HostFailure, results_of, tensors_of
from pytest_etdebug.values import closeness
from pytest_etdebug.values.closeness import Noise
from pytest_etdebug.values.lookup import ValueIndex
from pytest_etdebug.values.noisy_host import NoisyHost

_QUANTIZED = (torch.int8, torch.uint8, torch.int16)
_FEW_CLAIMS = 4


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
    node: str | None = None
    real: Sequence[Any] = ()
    """What the runtime went on with, if ``tensors`` only stand in for it."""

    @cached_property
    def glimpse(self) -> list[float]:
        return closeness.glimpse(self.tensors[0])


class Replay(NoisyHost):
    def __init__(
        self, program: Any, claims: Sequence[Claim], tolerance: Tolerance, *, keep: bool, careful: bool = False
    ) -> None:
        super().__init__(program, keep=keep, careful=careful)
        self._claims, self._tolerance = claims, tolerance
        self._by_handle: dict[int | None, list[Claim]] = defaultdict(list)
        for claim in claims:
            for handle in set(claim.handles):
                self._by_handle[handle].append(claim)
        self._nodes: dict[int | None, list[Any]] = defaultdict(list)
        for node in self.graph.nodes:
            self._nodes[handle_of(node)].append(node)
        self._last = {handle_of(node): node for node in self.graph.nodes if node.target is not operator.getitem}
        self._tested_with: dict[Any, Noise] = {}
        self._unknown: dict[Any, str] = {}
        self._unknown_handles: dict[int | None, str] = {}
        self._inconclusive: dict[Claim, str] = {}
        self.matches: dict[Claim, Any] = {}

    def run_node(self, node: Any) -> Any:
        value = self._value_of(node)
        tensors = tensors_of(value)
        self._tested_with[node] = noise = self.track(node, value, is_computed=node not in self._unknown)

        adopted = None
        claims = self._by_handle.get(handle_of(node), ()) if node.op == "call_function" else ()
        # An LSTM has hundreds of nodes under one handle, and as many claims.
        sieve = closeness.sieve(tensors[0], noise, self._tolerance) if tensors and len(claims) > _FEW_CLAIMS else None
        kernel = family(node.target)
        is_result = node is self._last.get(handle_of(node)) or node.target is operator.getitem
        for claim in claims:
            same_kernel = claim.kernel == kernel
            close = (not sieve or sieve(claim.glimpse)) and self._agrees(claim, tensors, noise, nan_matches=True)
            if close and not closeness.is_informative(tensors[0]):
                self._inconclusive[claim] = closeness.ALL_NAN
            elif close and (same_kernel or not self._is_kernel_of(claim)):
                self.matches[claim] = node
            elif not close and (excuse := self._excuse(claim, node, tensors, is_own=same_kernel or is_result)):
                close, self._inconclusive[claim] = True, excuse
            is_its_place = same_kernel or claim.real or (is_result and not self._is_kernel_of(claim))
            # The parts of an unbind share a handle, and an excuse fits each of them.
            is_weaker = adopted and self.matches.get(adopted) is node and self.matches.get(claim) is not node
            if not is_weaker and ((close and is_its_place) or (same_kernel and node in self._unknown)):
                adopted = claim if _same_layout(claim.real or claim.tensors, tensors) else adopted
        if adopted is None or not isinstance(value, torch.Tensor | list | tuple):
            return value
        self._unknown.pop(node, None)
        logged = adopted.real or adopted.tensors
        is_only_near = has(kernel, Trait.DEQUANTIZES) and not torch.equal(logged[0], tensors[0])
        value = self.adopt(node, value, logged)
        if is_only_near:  # a delegate may have returned it before it was quantized
            self.noise[node] = noise
        return value

    @property
    def has_mismatch(self) -> bool:
        return any(claim not in self.matches and claim not in self._inconclusive for claim in self._claims)

    def logged_values(self) -> tuple[LoggedValue, ...]:
        return tuple(self._outcome(claim) for claim in self._claims)

    def wrong_outputs(self, outputs: Sequence[Any]) -> dict[int, str] | None:
        """How these differ from the graph's own. ``None`` if they are of another kind, as when they stay quantized."""
        nodes, wrong = results_of(self._program, self.graph.output_node().args[0]), {}
        if len(nodes) != len(outputs):
            return None
        for position, (node, output) in enumerate(zip(nodes, outputs, strict=True), -len(nodes)):
            for ours, due in zip(tensors_of(output), tensors_of(self.env[node]), strict=False):
                if ours.is_floating_point() != due.is_floating_point():
                    return None
                close = closeness.is_close(ours, due, self._tested_with[node], self._tolerance, nan_matches=True)
                if not close and node not in self._unknown:
                    wrong[position] = closeness.difference(ours, due)
        return wrong

    def _value_of(self, node: Any) -> Any:
        reason = next((self._unknown[operand] for operand in node.all_input_nodes if operand in self._unknown), None)
        try:
            value = self.compute(node)
        except HostError as error:
            # The nodes after it can still be checked, from the value that the runtime logged.
            if (isinstance(error, HostFailure) and reason is None) or (value := _stand_in(node)) is None:
                raise
            reason = reason or str(error)
        if _is_unpredictable(node):
            reason = "they depend on random numbers or unset memory"
        if reason:
            self._unknown[node] = self._unknown_handles[handle_of(node)] = reason
        return value

    def _excuse(self, claim: Claim, node: Any, tensors: list[Any], *, is_own: bool) -> str | None:
        rounding = self.rounding_excuse(node, claim.tensors[: claim.decisive], tensors) if is_own else None
        return rounding or self.overflow_excuse(node, [*claim.tensors, *tensors])

    @cached_property
    def _index(self) -> ValueIndex:
        return ValueIndex({node: tensors_of(value) for node, value in self.env.items() if node.op != "output"})

    def _is_kernel_of(self, claim: Claim) -> bool:
        """Whether it has met its own kernel's node. A later node of that handle is at most near it."""
        return claim in self.matches and claim.kernel == family(self.matches[claim].target)

    def _agrees(self, claim: Claim, tensors: list[Any], noise: Noise, *, nan_matches: bool = False) -> bool:
        if not tensors or (len(tensors) > 1 and len(tensors) < claim.decisive):
            return False
        return all(
            closeness.is_close(ours, theirs, noise, self._tolerance, nan_matches=nan_matches)
            for ours, theirs in zip(claim.tensors[: claim.decisive], tensors, strict=False)
        )

    def _outcome(self, claim: Claim) -> LoggedValue:
        value = LoggedValue(claim.instruction, claim.handles, claim.delegate_id, claim.position, node=claim.node)
        if claim in self.matches:
            return replace(value, match=_producer(self.matches[claim]).name)
        unknown = (self._unknown_handles[handle] for handle in claim.handles if handle in self._unknown_handles)
        if reason := self._inconclusive.get(claim) or next(unknown, None):
            return replace(value, unchecked=reason)
        own = {node: tensors_of(self.env[node]) for handle in claim.handles for node in self._nodes.get(handle, ())}
        if not (own := {node: tensors for node, tensors in own.items() if tensors}):
            return replace(value, unchecked="their handles name no value")
        logged, noise = claim.tensors[0], self._tested_with
        result = next((node for node in reversed(own) if family(node.target) == claim.kernel), list(own)[-1])
        if claim.delegate_id is not None and logged.is_floating_point() != own[result][0].is_floating_point():
            return replace(value, unchecked="the delegate logs them quantized")
        candidates = self._index.nearest(logged) if closeness.is_informative(logged) else []
        others = tuple(node_name(n) for n in candidates if self._agrees(claim, tensors_of(self.env[n]), noise[n]))
        if not others and logged.dtype in _QUANTIZED and own[result][0].is_floating_point():
            return replace(value, unchecked="a pass has quantized them; the next float result is checked")
        return replace(
            value,
            others=others,
            rearranged=any(closeness.is_rearranged(logged, own[n][0], noise[n], self._tolerance) for n in own),
            difference=closeness.difference(logged, own[result][0]),
        )


def _stand_in(node: Any) -> Any:
    """Zeros in the shape of a node's value."""

    def zeros(fake: Any) -> Any:
        return torch.zeros(
            [size if isinstance(size, int) else size.node.hint or 0 for size in fake.shape], dtype=fake.dtype
        )

    return pytree.tree_map_only(torch.Tensor, zeros, node.meta.get("val"))


def _producer(node: Any) -> Any:
    while node.target is operator.getitem:
        node = node.args[0]
    return node


def _same_layout(ours: Sequence[Any], theirs: Sequence[Any]) -> bool:
    return [tensor.shape for tensor in ours] == [tensor.shape for tensor in theirs]


def _is_unpredictable(node: Any) -> bool:
    if node.op != "call_function":
        return False
    if is_random(node.target) or has(family(node.target), Trait.LEAVES_MEMORY_UNSET):
        return True
    return any(_is_unpredictable(inner) for body in bodies(node) for inner in body.graph.nodes)
