"""Which node of an earlier graph each node of a later one stands for, and whose handle it ought to carry.

A pass that copies a neighbour's meta copies its ``from_node`` too, so provenance alone can't expose it. The data
flow can. Every test here needs positive evidence: a rewrite that it does not understand is left alone.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pytest_etdebug.data.graph import Graph, Node

# Operators that only move or convert data. Passes add and remove them freely, under either neighbour's handle.
_PLUMBING = frozenset(
    {
        "_clone_dim_order", "_to_copy", "_to_dim_order_copy", "alias", "alias_copy", "choose_qparams", "clone",
        "contiguous", "copy", "detach_copy", "dropout", "expand_copy", "lift_fresh_copy", "permute_copy",
        "squeeze_copy", "sym_size", "t_copy", "transpose_copy", "unsqueeze_copy", "view_copy",
    }
)  # fmt: skip


def is_plumbing(node: Node) -> bool:
    return node.family in _PLUMBING or "quantize" in node.family


@dataclass(frozen=True)
class Fault:
    rule: Literal["missing-handle", "dangling-handle", "wrong-node"]
    node: Node
    stands_for: Node | None
    """The earlier node whose work it does, where that can be told."""


class Alignment:
    def __init__(self, before: Graph, after: Graph) -> None:
        self.before, self.after = before, after
        self.twins: dict[str, Node] = {}
        """A later node's counterpart: the same operator, or the same input or output."""
        self.exact: set[str] = set()
        """The later nodes that have their twin's handle, arguments and inputs."""
        self.carried = {node.handle for node in after.operators}
        self._by_origin = {origin: node for node in before.operators for origin in node.origins}
        self._match()
        self._intact = {self.twins[name].name for name in self.exact}
        self._slots = self._find_slots()

    def faults(self) -> list[Fault]:
        return self._faults

    @cached_property
    def _faults(self) -> list[Fault]:
        return list(self._find_faults())

    def _find_faults(self) -> Iterator[Fault]:
        for node in self.after.operators:
            if not node.handle:
                yield Fault("missing-handle", node, self.counterpart(node))
            elif node.handle not in self.before.by_handle:
                yield Fault("dangling-handle", node, self.counterpart(node))
            elif source := self._by_position(node) or self._by_provenance(node) or self._displaced_by(node):
                yield Fault("wrong-node", node, source)
            elif self._is_stray(node):
                yield Fault("wrong-node", node, None)

    def _match(self) -> None:
        by_handle, by_inputs = defaultdict(list), defaultdict(list)
        for node in self.before.operators:
            by_handle[node.family, node.handle].append(node)
            by_inputs[node.family, node.params, tuple(n.name for n in self.before.operands[node.name])].append(node)
        counts = Counter((node.family, node.handle) for node in self.after.operators)
        taken: set[str] = set()

        for node in self.after.nodes:
            if node.kind != "operator":
                if node.kind != "item" and node.name in self.before.by_name:
                    self.twins[node.name] = self.before.by_name[node.name]
                continue
            own = sorted(by_handle[node.family, node.handle], key=lambda twin: twin.name in taken)
            inputs = tuple(self._twin_name(operand) for operand in self.after.operands[node.name])
            elsewhere = [
                twin
                for twin in (by_inputs[node.family, node.params, inputs] if inputs else ())
                # A twin whose handle is gone may have been fused into this node.
                if twin.name not in taken and (twin.handle in self.carried or node.handle not in self.before.by_handle)
            ]
            if twin := next((twin for twin in own if self._fits(node, twin)), None):
                self.exact.add(node.name)
            elif elsewhere:
                self.twins[node.name] = elsewhere[0]
                continue
            elif own and counts[node.family, node.handle] <= len(own):
                twin = own[0]
            else:
                continue
            self.twins[node.name] = twin
            taken.add(twin.name)

    def _twin_name(self, node: Node) -> str:
        return self.twins[node.name].name if node.name in self.twins else ""

    def _fits(self, node: Node, twin: Node) -> bool:
        """An input that a pass rewrote could be anything, so it fits."""
        later, earlier = self.after.operands[node.name], self.before.operands[twin.name]
        return (
            node.params == twin.params
            and len(later) == len(earlier)
            and all(
                self._twin_name(mine) == theirs.name or (mine.kind == "operator" and mine.name not in self.twins)
                for mine, theirs in zip(later, earlier, strict=True)
            )
        )

    def _find_slots(self) -> dict[str, Node]:
        """For each unmatched node, the earlier node that fed the place which its result reaches."""
        slots: dict[str, Node] = {}
        for user in reversed(self.after.nodes):
            later = self.after.operands[user.name]
            if user.name in self.twins:
                earlier = self.before.operands[self.twins[user.name].name]
            else:
                earlier = (slots[user.name],) * len(later) if user.name in slots else ()
            if len(later) == len(earlier):
                for mine, theirs in zip(later, earlier, strict=True):
                    if mine.kind == "operator" and mine.name not in self.twins:
                        slots[mine.name] = theirs
        return slots

    def counterpart(self, node: Node) -> Node | None:
        if twin := self.twins.get(node.name):
            return twin
        slot = self._slots.get(node.name)
        named = [self._by_origin[origin] for origin in sorted(node.origins) if origin in self._by_origin]
        # A whole run of rewritten nodes shares one slot, so provenance is the finer evidence, unless it is borrowed.
        if rewritten := [source for source in named if not self._handle_is_intact(source.handle)]:
            return slot if slot and self._names(node, slot) else rewritten[0]
        if slot and slot.kind == "operator" and (not slot.handle or slot.handle not in self.carried):
            return slot if is_plumbing(node) else self._behind_vanished_views(slot)
        return next(iter(named), None)

    def _behind_vanished_views(self, slot: Node) -> Node:
        """A new ``linear`` stands for the product that vanished, not for the views of it that vanished too."""
        source = slot
        while is_plumbing(source) and (operands := self.before.operands[source.name]):
            source = operands[0]
            if source.kind != "operator" or source.handle in self.carried:
                return slot
        return source

    def _names(self, node: Node, source: Node) -> bool:
        return bool(node.origins & source.origins)

    def _handle_is_intact(self, handle: int | None) -> bool:
        """Whether all the work under a handle is still done by unchanged nodes."""
        nodes = self.before.by_handle.get(handle or 0, [])
        significant = [node for node in nodes if not is_plumbing(node)] or nodes
        return all(node.name in self._intact for node in significant)

    def _by_position(self, node: Node) -> Node | None:
        """It is another handle's node: the same operator on the same inputs."""
        twin = self.twins.get(node.name)
        return twin if twin and twin.handle != node.handle and twin.name not in self._intact else None

    def _by_provenance(self, node: Node) -> Node | None:
        """Its ``from_node`` leads to another handle's node, and no fusion explains that."""
        sources = [self._by_origin[origin] for origin in sorted(node.origins) if origin in self._by_origin]
        own = self.before.by_handle[node.handle or 0]
        if not sources or node.name in self.exact or any(self._names(node, source) for source in own):
            return None
        fused = sources[0].handle not in self.carried and not self._handle_is_intact(node.handle)
        return None if fused and self._joined(sources[0], node.handle) else sources[0]

    def _joined(self, vanished: Node, handle: int | None) -> bool:
        """Whether only vanished nodes lie between a node and a handle's nodes."""
        seen, pending = {vanished.name}, [vanished]
        while pending:
            current = pending.pop()
            for other in (*self.before.operands[current.name], *self.before.users[current.name]):
                if other.handle == handle:
                    return True
                if other.kind == "operator" and other.name not in seen and other.handle not in self.carried:
                    seen.add(other.name)
                    pending.append(other)
        return False

    def _displaced_by(self, node: Node) -> Node | None:
        """It took the place of an operator whose handle is gone, under a handle that has no work left for it."""
        slot = self._slots.get(node.name)
        if slot is None or not self._handle_is_intact(node.handle):
            return None
        if any(n.kind == "operator" and n.handle not in self.before.by_handle for n in self.after.operands[node.name]):
            return None  # that operand, with its lost or invented handle, may be the vanished work
        vanished: dict[str, Node] = {}
        pending = [slot]
        while pending:
            current = pending.pop()
            if current.kind != "operator" or current.name in vanished:
                continue
            if current.handle not in self.carried:
                vanished[current.name] = current
                pending += self.before.operands[current.name]
            elif not self._handle_is_intact(current.handle):
                return None  # that rewritten neighbour may have absorbed the vanished work
        if any(self._names(node, source) for source in vanished.values()):
            return None
        for source in vanished.values():
            rebuilt = (source.family, source.params) == (node.family, node.params)
            if source.handle and (rebuilt or not (is_plumbing(source) or is_plumbing(node))):
                return source
        return None

    def _is_stray(self, node: Node) -> bool:
        """It is new, and nothing connects it with the finished work whose handle it has."""
        if node.name in self.twins or not self._handle_is_intact(node.handle):
            return False
        seen, pending = {node.name}, [node]
        while pending:
            current = pending.pop()
            operands = self.after.operands[current.name]
            siblings = [user for operand in operands for user in self.after.users[operand.name]]
            for other in (*operands, *self.after.users[current.name], *siblings):
                if other.name in self.twins and other.handle == node.handle:
                    return False
                if other.kind == "operator" and other.name not in seen and other.name not in self.twins:
                    seen.add(other.name)
                    pending.append(other)
        return True
