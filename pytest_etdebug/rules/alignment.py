"""Which node of an earlier graph each node of a later one stands for, and whose handle it ought to carry.

A pass that copies a neighbour's meta copies its ``from_node`` too, so provenance alone can't expose it. The data
flow can. Every test here needs positive evidence: a rewrite that it does not understand is left alone.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from pytest_etdebug.data.graph import Graph, Node, reach
from pytest_etdebug.data.operators import Trait, has


@dataclass(frozen=True)
class Fault:
    rule: Literal["missing-handle", "dangling-handle", "wrong-node"]
    node: Node
    stands_for: Node | None
    """The earlier node that this node replaces, if that is known."""
    place: tuple[frozenset[int | None], ...] = ()
    """For a node without a handle, the handles of its operands and of its users, if any of them has one."""


def _first_copies(graph: Graph) -> dict[str, str]:
    """Copies of a node, such as a dequantize for each user, differ only in their order, which a pass may change."""
    found = {node.name: node.name for node in graph.nodes}
    first: dict[object, str] = {}
    for node in graph.operators:
        inputs = tuple(found[name] for name in node.inputs)
        found[node.name] = first.setdefault((node.op_name, node.params, node.handle, inputs), node.name)
    return found


class Alignment:
    def __init__(self, before: Graph, after: Graph) -> None:
        self.before, self.after = before, after
        self.matched_nodes: dict[str, Node] = {}
        """For each later node that has one, the matched earlier node: the same operator, input or output."""
        self.exact: set[str] = set()
        """The later nodes that have the same handle, arguments and inputs as their matched node."""
        self.carried = {node.handle for node in after.operators}
        self._by_origin = {origin: node for node in before.operators for origin in node.origins}
        self._first_copy = _first_copies(before)
        self._match()
        self._intact = {self.matched_nodes[name].name for name in self.exact}
        self._slots = self._find_slots()
        self._faults = list(filter(None, map(self._fault_of, after.operators)))

    def faults(self) -> list[Fault]:
        return self._faults

    # A node ought to carry the handle of an earlier operator whose work it does. Three things can say whose work that
    # is, the surest first: its position, its provenance, and the place that it fills. Where none speaks, a handle is
    # right if anything ties the node to that handle's work.
    def _fault_of(self, node: Node) -> Fault | None:
        if not node.handle:
            sides = self.after.operands[node.name], self.after.users[node.name]
            place = tuple(frozenset(other.handle for other in side) for side in sides)
            return Fault("missing-handle", node, self.counterpart(node), place if any(map(any, place)) else ())
        if node.handle not in self.before.by_handle:
            return Fault("dangling-handle", node, self.counterpart(node))
        matched, named = self.matched_nodes.get(node.name), self._named_by(node)
        has_work_left = not self._handle_is_intact(node.handle)
        if matched and matched.handle != node.handle and matched.name not in self._intact:
            return Fault("wrong-node", node, matched)
        owns = node.name in self.exact or any(self._names(node, own) for own in self.before.by_handle[node.handle])
        if named and not owns and not (has_work_left and self._was_fused(named[0], node.handle)):
            return Fault("wrong-node", node, named[0])
        if has_work_left:
            return None
        if displaced := self._displaced_by(node):
            return Fault("wrong-node", node, displaced)
        return None if matched or self._touches_own_handle(node) else Fault("wrong-node", node, None)

    def _match(self) -> None:
        by_handle, by_inputs = defaultdict(list), defaultdict(list)
        for node in self.before.operators:
            by_handle[node.op_name, node.handle].append(node)
            by_inputs[node.op_name, node.params, tuple(n.name for n in self.before.operands[node.name])].append(node)
        counts = Counter((node.op_name, node.handle) for node in self.after.operators)
        taken: set[str] = set()

        for node in self.after.nodes:
            if node.kind != "operator":
                if node.kind != "item" and node.name in self.before.by_name:
                    self.matched_nodes[node.name] = self.before.by_name[node.name]
                continue
            own = sorted(by_handle[node.op_name, node.handle], key=lambda matched: matched.name in taken)
            inputs = tuple(self._matched_name(operand) for operand in self.after.operands[node.name])
            elsewhere = [
                matched
                for matched in (by_inputs[node.op_name, node.params, inputs] if inputs else ())
                # A candidate whose handle is gone may have been fused into this node.
                if matched.name not in taken
                and (matched.handle in self.carried or node.handle not in self.before.by_handle)
                and not self._was_remade_for_its_reader(node, matched)
            ]
            if matched := next((matched for matched in own if self._fits(node, matched)), None):
                self.exact.add(node.name)
            elif elsewhere:
                self.matched_nodes[node.name] = elsewhere[0]
                continue
            elif own and counts[node.op_name, node.handle] <= len(own):
                matched = own[0]
            else:
                continue
            self.matched_nodes[node.name] = matched
            taken.add(matched.name)

    def _was_remade_for_its_reader(self, node: Node, matched: Node) -> bool:
        """Whether a quantize or dequantize node was folded into its reader, and later made again from the reader's
        meta.
        """
        readers = self.before.users[matched.name] if has(matched.op_name, Trait.QUANTIZATION) else ()
        return any(reader.handle == node.handle and self._names(node, reader) for reader in readers)

    def _matched_name(self, node: Node) -> str:
        return self.matched_nodes[node.name].name if node.name in self.matched_nodes else ""

    def _fits(self, node: Node, matched: Node) -> bool:
        """Whether two nodes have the same arguments and inputs. An input that a pass rewrote matches anything."""
        later, earlier = self.after.operands[node.name], self.before.operands[matched.name]
        return (
            node.params == matched.params
            and len(later) == len(earlier)
            and all(
                self._first_copy.get(self._matched_name(mine)) == self._first_copy[theirs.name]
                or (mine.kind == "operator" and mine.name not in self.matched_nodes)
                for mine, theirs in zip(later, earlier, strict=True)
            )
        )

    def _find_slots(self) -> dict[str, Node]:
        """For each unmatched node, its slot: the earlier node that fed the same argument of the same later user."""
        slots: dict[str, Node] = {}
        for user in reversed(self.after.nodes):
            later = self.after.operands[user.name]
            if user.name in self.matched_nodes:
                earlier = self.before.operands[self.matched_nodes[user.name].name]
            else:
                earlier = (slots[user.name],) * len(later) if user.name in slots else ()
            if len(later) == len(earlier):
                for mine, theirs in zip(later, earlier, strict=True):
                    if mine.kind == "operator" and mine.name not in self.matched_nodes:
                        slots[mine.name] = theirs
        return slots

    def counterpart(self, node: Node) -> Node | None:
        if matched := self.matched_nodes.get(node.name):
            return matched
        slot, named = self._slots.get(node.name), self._named_by(node)
        # A chain of rewritten nodes shares one slot, so from_node is more precise, unless it was copied from a
        # neighbour.
        if rewritten := [source for source in named if not self._handle_is_intact(source.handle)]:
            return slot if slot and self._names(node, slot) else rewritten[0]
        if slot and slot.kind == "operator" and (not slot.handle or slot.handle not in self.carried):
            return slot if node.is_plumbing else self._behind_vanished_views(slot)
        return next(iter(named), None)

    def _behind_vanished_views(self, slot: Node) -> Node:
        """A new ``linear`` stands for the product that vanished, not for the views of it that vanished too."""
        source = slot
        while source.is_plumbing and (operands := self.before.operands[source.name]):
            source = operands[0]
            if source.kind != "operator" or source.handle in self.carried:
                return slot
        return source

    def _named_by(self, node: Node) -> list[Node]:
        return [self._by_origin[origin] for origin in sorted(node.origins) if origin in self._by_origin]

    def _names(self, node: Node, source: Node) -> bool:
        return bool(node.origins & source.origins)

    def _handle_is_intact(self, handle: int | None) -> bool:
        """Whether all the work under a handle is still done by unchanged nodes."""
        nodes = self.before.by_handle.get(handle or 0, [])
        significant = [node for node in nodes if not node.is_plumbing] or nodes
        return all(node.name in self._intact for node in significant)

    def _has_vanished(self, earlier: Node) -> bool:
        return earlier.kind == "operator" and earlier.handle not in self.carried

    def _was_fused(self, source: Node, handle: int) -> bool:
        """Whether ``source`` was fused into the handle's nodes: it is gone, and so is every node between them."""

        def onward(node: Node) -> Iterable[Node]:
            return (*self.before.operands[node.name], *self.before.users[node.name]) if self._has_vanished(node) else ()

        return self._has_vanished(source) and any(node.handle == handle for node in reach([source], onward))

    def _displaced_by(self, node: Node) -> Node | None:
        """The removed operator that this node replaces, unless another node may have taken over its work."""
        operands = self.after.operands[node.name]
        if node.name not in self._slots or any(
            operand.kind == "operator" and operand.handle not in self.before.by_handle for operand in operands
        ):
            return None
        behind = list(reach([self._slots[node.name]], lambda n: self.before.operands[n.name] * self._has_vanished(n)))
        vanished = list(filter(self._has_vanished, behind))
        remaining = (other for other in behind if other.kind == "operator" and not self._has_vanished(other))
        if any(self._names(node, other) for other in vanished) or not all(
            self._handle_is_intact(other.handle) for other in remaining
        ):
            return None
        for source in vanished:
            rebuilt = (source.op_name, source.params) == (node.op_name, node.params)
            if source.handle and (rebuilt or not (source.is_plumbing or node.is_plumbing)):
                return source
        return None

    def _touches_own_handle(self, new: Node) -> bool:
        """Whether a new node is connected, through new nodes only, to an unchanged node with the same handle."""

        def onward(node: Node) -> Iterable[Node]:
            if node.kind != "operator" or node.name in self.matched_nodes:
                return ()
            operands = self.after.operands[node.name]
            return (*operands, *(user for one in (node, *operands) for user in self.after.users[one.name]))

        return any(node.name in self.matched_nodes and node.handle == new.handle for node in reach([new], onward))
