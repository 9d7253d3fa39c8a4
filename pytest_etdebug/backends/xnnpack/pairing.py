"""Which operators of a partition each node of its blob computes.

XNNPACK's passes add, remove and fuse nodes, and keep their order. So the two lists are aligned, as two texts are, by
handle and kind. A pair that these leave in doubt must also be borne out by the data flow. None of the three is trusted
alone, since the handle or the kind may be the very thing that is wrong.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

from pytest_etdebug.backends.xnnpack import kinds
from pytest_etdebug.backends.xnnpack.blob import Blob
from pytest_etdebug.data.graph import Graph, Node

_CONVERSIONS = (*kinds.QUANTIZERS, *kinds.DEQUANTIZERS, *kinds.COPIES)
_FUSED_INTO_PRODUCER = (*kinds.ACTIVATIONS, *kinds.BATCH_NORMS)
# What each oddity adds to an alignment's cost.
_NO_HANDLE, _STRAY_MOVE, _OTHER_HANDLE, _OTHER_KIND, _LEFT_OVER = 1, 2, 3, 4, 5


class Pairing:
    def __init__(self, blob: Blob, graph: Graph, partition: Sequence[str]) -> None:
        """``partition`` names the graph's nodes that went to the backend, in their order."""
        self.blob, self.graph = blob, graph
        self.operators = [node for name in partition if (node := graph.by_name[name]).kind == "operator"]
        self._inside = {node.name for node in self.operators}
        self._of_constants: set[str] = set()
        for node in self.operators:
            if all(one.kind == "constant" or one.name in self._of_constants for one in graph.operands[node.name]):
                self._of_constants.add(node.name)
        products = {node.handle for node in self.operators if node.op_name in kinds.MATRIX_PRODUCTS}
        self._of_linears = {n.name for n in self.operators if n.op_name in kinds.RESHAPES and n.handle in products}
        """``to_edge`` splits a linear layer into a matrix product between two reshapes, which XNNPACK joins again."""
        self.written_for: dict[int, Node] = {}
        """For a node's position, its operator. A node that the backend inserted has none."""
        self._position_of: dict[str, int] = {}
        self._keep_confirmed(self._aligned())

    @cached_property
    def fused(self) -> dict[int, list[Node]]:
        """For each node that has an operator: that, and the later ones that it took in. The last gives its value."""
        return {position: [node, *self._taken_in(position, node)] for position, node in self.written_for.items()}

    @cached_property
    def groups(self) -> dict[int, list[Node]]:
        """Like ``fused``, plus the operators with no trace in the blob: conversions, copies and folded constants."""
        owners = {node.name: position for position, nodes in self.fused.items() for node in nodes}
        traceless = [node for node in self.operators if node.name not in owners and self._leaves_no_trace(node)]
        for node in traceless:
            if node.op_name in _CONVERSIONS and (source := self.graph.operands[node.name][0]).name in owners:
                owners[node.name] = owners[source.name]
        for node in reversed(traceless):
            if users := [owners[user.name] for user in self.graph.users[node.name] if user.name in owners]:
                owners.setdefault(node.name, min(users))
        found = defaultdict(list)
        for node in self.operators:
            if node.name in owners:
                found[owners[node.name]].append(node)
        return dict(found)

    def users_of(self, node: Node) -> list[Node]:
        return [user for user in self.graph.users[node.name] if user.name in self._inside]

    def _leaves_no_trace(self, node: Node) -> bool:
        is_folded = node.name in self._of_constants or node.name in self._of_linears
        return is_folded or node.op_name in _CONVERSIONS or node.op_name.startswith(("choose_qparams", "sym_size"))

    def _taken_in(self, position: int, node: Node) -> Iterator[Node]:
        rank = len(self.blob.values[self.blob.nodes[position].outputs[0]].dims)
        reshapes = [user for user in self.users_of(node) if user.op_name in kinds.RESHAPES]
        if node.op_name in kinds.MATRIX_PRODUCTS and rank != 2 and reshapes:  # a product alone gives a matrix
            yield (node := reshapes[0])
        # Behind a node that we could not place, an operator without a node may be that one's.
        if not self.blob.nodes[position].clamps and self._feeds_a_stranger(position):
            return
        while len(users := self.graph.users[node.name]) == 1 and (node := users[0]).name in self._inside:
            if node.name in self._position_of or node.op_name not in (*_FUSED_INTO_PRODUCER, *kinds.COPIES):
                return
            yield node

    def _feeds_a_stranger(self, position: int) -> bool:
        unplaced = (later for later in self.blob.consumers[position] if later not in self.written_for)
        return any(not self.blob.nodes[later].only_moves_data or self._feeds_a_stranger(later) for later in unplaced)

    def _aligned(self) -> dict[int, Node]:
        """The cheapest alignment. A healthy blob's costs next to nothing, so the search stays on the diagonal."""
        goal = len(self.blob.nodes), len(self.operators)
        came_from: dict[tuple[int, int], tuple[int, int]] = {}
        waiting = [(0, (0, 0), (0, 0))]
        while goal not in came_from:
            cost, state, earlier = heapq.heappop(waiting)
            if state not in came_from:
                came_from[state] = earlier
                for added, later in self._moves(*state):
                    heapq.heappush(waiting, (cost + added, later, state))
        pairs, state = {}, goal
        while state != (0, 0):
            earlier = came_from[state]
            if earlier == (state[0] - 1, state[1] - 1):
                pairs[earlier[0]] = self.operators[earlier[1]]
            state = earlier
        return dict(reversed(pairs.items()))

    def _moves(self, position: int, index: int) -> Iterator[tuple[int, tuple[int, int]]]:
        node = self.blob.nodes[position] if position < len(self.blob.nodes) else None
        operator = self.operators[index] if index < len(self.operators) else None
        if node is not None:
            is_layout = node.handle is None and node.kind != "Convert"
            cost = _LEFT_OVER if not node.only_moves_data else 0 if is_layout else _STRAY_MOVE
            yield 0 if self._is_first_step(position) else cost, (position + 1, index)
        if operator is not None:
            may_vanish = self._leaves_no_trace(operator) or operator.op_name in _FUSED_INTO_PRODUCER
            yield 0 if may_vanish else _LEFT_OVER, (position, index + 1)
        if node is not None and operator is not None and not self._is_first_step(position):
            fits = self._fits(position, operator)
            if node.handle is not None and node.handle == operator.handle:
                yield 0 if fits else _OTHER_KIND, (position + 1, index + 1)
            elif fits:
                yield _NO_HANDLE if node.handle is None else _OTHER_HANDLE, (position + 1, index + 1)

    def _is_first_step(self, position: int) -> bool:
        """Of a long concatenation, which is written as several."""
        node, later = self.blob.nodes[position], [self.blob.nodes[c] for c in self.blob.consumers[position]]
        is_joined_again = len(later) == 1 and later[0].kind.startswith("Concatenate")
        return node.kind == "Concatenate5" and is_joined_again and later[0].handle in (None, node.handle)

    def _fits(self, position: int, operator: Node) -> bool:
        node = self.blob.nodes[position]
        if node.kind == "Convert" and operator.op_name not in kinds.COPIES:
            quantizes = self.blob.values[node.outputs[0]].datatype.startswith("q")
            return operator.op_name in (kinds.QUANTIZERS if quantizes else kinds.DEQUANTIZERS)
        if operator.op_name in kinds.COPIES and node.kind != "Copy" and node.handle is None:
            return False  # a copy that was removed, beside a conversion that was inserted
        return operator.op_name in kinds.kind_of(node.kind).op_names

    def _keep_confirmed(self, pairs: dict[int, Node]) -> None:
        alike = Counter((node.handle, node.op_name) for node in self.operators)
        for position, operator in pairs.items():
            has_handle = self.blob.nodes[position].handle == operator.handle
            is_plain = has_handle and alike[operator.handle, operator.op_name] == 1 and self._fits(position, operator)
            if is_plain or self._feeding_nodes(position) == self._feeding_operators(operator):
                self.written_for[position], self._position_of[operator.name] = operator, position

    def is_borne_out(self, position: int) -> bool:
        """Whether the data flow confirms a pair: the node's users are paired with the operator's users."""
        return all(
            (position in self._feeding_nodes(later)) == (position in self._feeding_operators(operator))
            for later, operator in self.written_for.items()
            if later > position
        )

    def _feeding_nodes(self, position: int) -> set[int]:
        found, pending, seen = set(), list(self.blob.producers[position]), set()
        while pending:
            if (earlier := pending.pop()) in self.written_for and self.written_for[earlier].op_name not in _CONVERSIONS:
                found.add(earlier)
            elif earlier not in seen:
                seen.add(earlier)
                pending += self.blob.producers[earlier]
        return found

    def _feeding_operators(self, operator: Node) -> set[int]:
        """As positions of nodes."""
        found, pending, seen = set(), list(self.graph.operands[operator.name]), set()
        while pending:
            if (earlier := pending.pop()).name in self._position_of and earlier.op_name not in _CONVERSIONS:
                found.add(self._position_of[earlier.name])
            elif earlier.name in self._inside and earlier.name not in seen and earlier.op_name != "sym_size":
                seen.add(earlier.name)
                pending += self.graph.operands[earlier.name]
        return found
