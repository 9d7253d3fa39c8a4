"""Which operators of a partition each node of Vulkan's final graph computes.

Handles don't tell, since Vulkan's builder overwrites them. Its passes keep the order of the nodes, and most keep
``from_node``. A node is matched by those two, and holds an operator's value only if the data flow agrees.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from pytest_etdebug.data.graph import Graph, Node, reach
from pytest_etdebug.data.operators import Trait, has

_RESHAPES = ("view_copy", "squeeze_copy", "unsqueeze_copy")
_FUSED_INTO_CONVOLUTIONS = ("relu", "hardtanh", "native_batch_norm", "_native_batch_norm_legit_no_training")
# A word in the name of an operator, Vulkan's own or ATen's, and the work that it stands for.
_WORK = {"conv": "convolution", "linear": "product", "mm": "product", "addmm": "product", "embedding": "embedding"}
_WORK |= dict.fromkeys(("convolution", "conv1d", "conv2d"), "convolution")


class Rewrites:
    def __init__(self, graph: Graph, partition: Sequence[str], results: Sequence[str], final: Graph) -> None:
        """``partition`` and ``results`` name nodes of ``graph``: those that went to Vulkan, and those that return."""
        self._graph, self._final = graph, final
        self._operators = [node for name in partition if (node := graph.by_name[name]).kind == "operator"]
        self._inside = {node.name for node in self._operators}
        returned = list(dict.fromkeys(final.nodes[-1].inputs))[-len(results) :]
        self._results = dict(zip(returned, results, strict=False))
        self.fused: dict[str, list[Node]] = {}
        """For a final node, its operator and the later ones that it took in. The last gives its value."""
        self._match(lambda node: (node.ancestor, _work(node)) if node.ancestor else None)
        self._match(lambda node: _work(node) if _work(node) in _WORK.values() else None)
        for node in final.operators:
            if _work(node) == "convolution" and node.name in self.fused:
                self.fused[node.name] += self._taken_in(self.fused[node.name][0])
        for node in reversed(final.operators):
            if node.name not in self.fused and not _passes_on(node) and (last := self._end_of_pattern(node)):
                self.fused[node.name] = [last]

    @cached_property
    def groups(self) -> dict[str, list[Node]]:
        """``fused``, with the operators that have no node: the rest of a fused pattern, and what was dropped."""
        owners = self._owners()
        for node in reversed(self._operators):
            users = [owners[user.name] for user in self._graph.users[node.name] if user.name in owners]
            takers = [name for name in users if self._takes_in(self._final.by_name[name], node)]
            if node.name not in owners and takers:
                owners[node.name] = takers[0]
        for node in self._operators:
            if node.name not in owners and node.is_plumbing and node.inputs:
                source = self._graph.operands[node.name][0].name
                owners |= {node.name: owners[source]} if source in owners else {}
        found = defaultdict(list)
        for node in self._operators:
            if node.name in owners:
                found[owners[node.name]].append(node)
        return dict(found)

    @property
    def drops_quantizers(self) -> bool:
        owners = self._owners()
        return any(has(node.family, Trait.QUANTIZES) and node.name not in owners for node in self._operators)

    def computed_handles(self, node: Node) -> tuple[int, ...]:
        """Of its layer. A view or a copy that was dropped beside it makes no layer of its own."""
        own = self.fused.get(node.name, [])
        group = (one for one in self.groups.get(node.name, ()) if one in own or one.handle not in self._at_work)
        return tuple(dict.fromkeys(one.handle for one in group if one.handle))

    def served_by(self, node: Node) -> Node | None:
        """For a node that Vulkan inserted, such as a change of layout, the node that needs it."""
        if node.name in self.fused or not _passes_on(node):
            return None
        later = reach([node], lambda one: () if one.name in self.fused else self._final.users[one.name])
        earlier = reach([node], lambda one: () if one.name in self.fused else self._final.operands[one.name])
        near = [one for one in (*later, *earlier) if one.name in self.fused]
        return min(near, key=lambda one: not node.ancestor or one.ancestor != node.ancestor, default=None)

    def holders(self, node: Node) -> dict[int, str]:
        """For each of its results that is used, the name of the graph's node with that value, unless it is in doubt."""
        if node.name not in self.fused or not self._flows_alike(node):
            return {}
        last = self.fused[node.name][-1]
        theirs, own = self._items[0].get(last.name, {}), self._items[1].get(node.name)
        return {at: theirs[at].name for at in own or [0] if at in theirs} if theirs or own else {0: last.name}

    @cached_property
    def _items(self) -> list[dict[str, dict[int, Node]]]:
        """For the graph and the final graph: each operator's getitems, by index."""
        found: list[dict[str, dict[int, Node]]] = [defaultdict(dict), defaultdict(dict)]
        for items, graph in zip(found, (self._graph, self._final), strict=True):
            for node in graph.nodes:
                if node.kind == "item" and node.inputs and node.params.isdigit():
                    items[node.inputs[0]][int(node.params)] = node
        return found

    @cached_property
    def _at_work(self) -> set[int | None]:
        return {node.handle for nodes in self.fused.values() for node in nodes}

    def _owners(self) -> dict[str, str]:
        return {node.name: name for name, nodes in self.fused.items() for node in nodes}

    def _match(self, key: Callable[[Node], object]) -> None:
        """Pairs the unmatched nodes of each key in their order, if both graphs have equally many."""
        owners, sides = self._owners(), defaultdict[object, tuple[list[Node], list[Node]]](lambda: ([], []))
        for node in self._final.operators:
            sides[key(node) if node.name not in self.fused else None][0].append(node)
        for node in self._operators:
            sides[key(node) if node.name not in owners else None][1].append(node)
        for alike, (nodes, operators) in sides.items():
            if alike and len(nodes) == len(operators):
                self.fused |= {node.name: [operator] for node, operator in zip(nodes, operators, strict=True)}

    def _taken_in(self, node: Node) -> Iterator[Node]:
        owners = self._owners()
        while len(users := self._graph.users[node.name]) == 1 and (node := users[0]).name in self._inside:
            if node.name in owners or node.family not in _FUSED_INTO_CONVOLUTIONS:
                return
            yield node

    def _end_of_pattern(self, node: Node) -> Node | None:
        """For an operator of Vulkan's own, such as ``rms_norm``: the one unmatched operator that its readers read."""
        owners = self._owners()
        read = [{one.name for one in sources if one.name in self._inside} for sources in self._read_in_place_of(node)]
        candidates = set.intersection(*read).difference(owners) if read else set()
        return self._graph.by_name[min(candidates)] if len(candidates) == 1 else None

    def _flows_alike(self, node: Node) -> bool:
        """Whether all that reads the node stands for something that reads its operator."""
        source = self._source(self.fused[node.name][-1])
        if _passes_on(node):
            return True  # other copies of its value may have been dropped, so its readers prove nothing
        return all(source in sources for sources in self._read_in_place_of(node, whole_group=True))

    def _read_in_place_of(self, node: Node, *, whole_group: bool = False) -> Iterator[list[Node]]:
        """For each matched reader of a final node, and each output that it gives: what the graph reads there."""

        def onward(one: Node) -> Sequence[Node]:
            return self._final.users[one.name] if one is node or _passes_on(one) else ()

        for one in reach([node], onward):
            if one is node or _passes_on(one):
                outputs = (own for name, own in self._results.items() if self._final.producer(name) is one)
                yield from ([self._source(self._graph.producer(result))] for result in outputs)
            elif readers := (self.groups if whole_group else self.fused).get(one.name):
                yield [self._source(operand) for reader in readers for operand in self._graph.operands[reader.name]]

    def _source(self, node: Node) -> Node:
        while node.name in self._inside and _passes_on(node):
            node = self._graph.operands[node.name][0]
        return node

    def _takes_in(self, node: Node, earlier: Node) -> bool:
        """An ATen operator takes in only views and copies, and a linear layer the transpose of its weight."""
        return earlier.is_plumbing or "et_vk" in node.op


def _work(node: Node) -> str:
    if node.family in _RESHAPES:
        return "reshape"
    return next((_WORK[word] for word in node.family.split("_") if word in _WORK), node.family)


def _passes_on(node: Node) -> bool:
    """It gives its operand's elements in their order, though perhaps in another shape, dtype or layout."""
    moves = node.family in (*_RESHAPES, "prepack") or has(
        node.family, Trait.COPIES | Trait.QUANTIZES | Trait.DEQUANTIZES
    )
    return moves and node.kind == "operator" and bool(node.inputs)
