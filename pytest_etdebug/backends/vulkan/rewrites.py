"""Which operators of a partition each node of Vulkan's final graph computes.

Handles don't tell, since Vulkan's builder overwrites them. Its passes keep the order of the nodes, and most keep
``from_node``. A node is matched by those two, and holds an operator's value only if the data flow agrees.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

from pytest_etdebug.data.graph import Graph, Node, reach
from pytest_etdebug.data.operators import Trait, has

_RESHAPES = ("view_copy", "squeeze_copy", "unsqueeze_copy")
_WORK = {
    **dict.fromkeys(("conv", "convolution", "conv1d", "conv2d"), "convolution"),
    **dict.fromkeys(("linear", "mm", "addmm"), "product"),
    **dict.fromkeys(("rms", "rsqrt"), "norm"),
    "embedding": "embedding",
}
"""A word in the name of an operator, Vulkan's own or ATen's, and the work that it stands for."""
_TAKES_IN = {
    "convolution": ("relu", "hardtanh", "native_batch_norm", "_native_batch_norm_legit_no_training"),
    "norm": ("mul", "_to_copy", "_to_dim_order_copy"),
}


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
        self.first_steps: dict[str, Node] = {}
        """For a node that ends an operator's work, as the add of a bias does, the node that began it."""
        self._pattern_ends: dict[str, dict[int, Node]] = {}
        self._match(lambda node: (node.ancestor, _work(node)) if node.ancestor else None)
        by_origin = set(self.fused)
        self._match(lambda node: _work(node) if _work(node) in _WORK.values() else None)
        for name, operators in self.fused.items():
            operators += self._taken_in(operators[0], _TAKES_IN.get(_work(final.by_name[name]), ()))
        for name in [name for name in self.fused if name not in by_origin and self._is_refuted(name)]:
            del self.fused[name]
        for node in reversed(final.operators):
            if node.name not in self.fused and not _passes_on(node):
                self._place_by_readers(node)

    @cached_property
    def groups(self) -> dict[str, list[Node]]:
        """``fused``, with the operators that have no node: the rest of a fused pattern, and what was dropped."""
        owners = self._owners()
        for node in self._operators:  # a pattern may end in a view
            source = owners.get(self._source(node).name, "")
            if node.name not in owners and source in self._pattern_ends:
                owners[node.name] = source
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
        return any(has(node.op_name, Trait.QUANTIZES) and node.name not in owners for node in self._operators)

    def computed_handles(self, node: Node) -> tuple[int, ...]:
        """Of its layer. A view or a copy that was dropped beside it makes no layer of its own."""
        own = self.fused.get(node.name, [])
        group = (one for one in self.groups.get(node.name, ()) if one in own or one.handle not in self._at_work)
        return tuple(dict.fromkeys(one.handle for one in group if one.handle))

    def served_by(self, node: Node) -> Node | None:
        """For a node that Vulkan inserted, such as a change of layout, the node that needs it."""
        if node.name in self.fused or not _passes_on(node):
            return self.first_steps.get(node.name)
        placed = {name: self._final.by_name[name] for name in self.fused} | self.first_steps
        later = reach([node], lambda one: () if one.name in placed else self._final.users[one.name])
        earlier = reach([node], lambda one: () if one.name in placed else self._final.operands[one.name])
        near = [placed[one.name] for one in (*later, *earlier) if one.name in placed]
        own = (one for one in near if node.ancestor and self.fused[one.name][0].ancestor == node.ancestor)
        return next(own, near[0] if near else None)

    def holders(self, node: Node) -> dict[int, str]:
        """For each of its results that is used, the name of the graph's node with that value, unless it is in doubt."""
        if len(ends := self._pattern_ends.get(node.name, {})) > 1:
            return {position: end.name for position, end in ends.items()}
        operators = self.fused.get(self.first_steps.get(node.name, node).name)
        if not operators or node in self.first_steps.values() or not self._flows_alike(node, last := operators[-1]):
            return {}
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

    def _taken_in(self, node: Node, op_names: Sequence[str]) -> Iterator[Node]:
        owners = self._owners()
        while len(users := self._graph.users[node.name]) == 1 and (node := users[0]).name in self._inside:
            if node.name in owners or node.op_name not in op_names:
                return
            yield node

    def _is_refuted(self, name: str) -> bool:
        """Whether some reader of a final node stands for something that does not read the node's operator."""
        source, read = self._source(self.fused[name][-1]), self._read_in_place_of(self._final.by_name[name], self.fused)
        return any(sources and source not in sources for sources in read)

    def _place_by_readers(self, node: Node) -> None:
        """It ends an operand's work, or is Vulkan's own operator for a pattern, such as a rotary embedding."""
        read, owners = self._read_by_all(node), self._owners()
        for operand in self._final.operands[node.name]:
            is_only_reader = self._final.users[operand.name] == [node]
            if is_only_reader and operand.name in self.fused and self.fused[operand.name][-1].name in read:
                self.first_steps[node.name] = operand
                return
        results = self._items[1].get(node.name, {0: node})
        unowned = {position: self._read_by_all(result).difference(owners) for position, result in results.items()}
        if all(len(names) == 1 for names in unowned.values()):
            self._pattern_ends[node.name] = {at: self._graph.by_name[min(names)] for at, names in unowned.items()}
            self.fused[node.name] = list(self._pattern_ends[node.name].values())

    def _read_by_all(self, result: Node) -> set[str]:
        """The partition's operators that the graph reads wherever this result is known to be read."""
        # Of a pattern we know only the end, whose operands lie inside it.
        known = {name: nodes for name, nodes in self.fused.items() if name not in self._pattern_ends}
        read = [{one.name for one in sources} for sources in self._read_in_place_of(result, known) if sources]
        return self._inside.intersection(*read) if read else set()

    def _flows_alike(self, node: Node, operator: Node) -> bool:
        """Whether all that reads the node stands for something that reads the operator."""
        if _passes_on(node):
            return True  # other copies of its value may have been dropped, so its readers prove nothing
        return all(self._source(operator) in sources for sources in self._read_in_place_of(node, self.groups))

    def _read_in_place_of(self, result: Node, operators: Mapping[str, list[Node]]) -> Iterator[list[Node]]:
        """For each reader of a final node or getitem, and each output that it gives: what the graph reads there.

        That is nothing for a reader that has no ``operators``.
        """

        def gives(node: Node, name: str) -> bool:
            return node.name in (name, self._final.producer(name).name)

        def onward(node: Node) -> Sequence[Node]:
            users = self._final.users[self._final.producer(node.name).name]
            is_carrier = node is result or _passes_on(node)
            return [user for user in users if any(gives(node, name) for name in user.inputs)] if is_carrier else ()

        for node in reach([result], onward):
            if node is result or _passes_on(node):
                outputs = (own for name, own in self._results.items() if gives(node, name))
                yield from ([self._source(self._graph.producer(output))] for output in outputs)
            elif node.kind == "operator":
                readers = operators.get(self.first_steps.get(node.name, node).name, ())
                yield [self._source(operand) for reader in readers for operand in self._graph.operands[reader.name]]

    def _source(self, node: Node) -> Node:
        while node.name in self._inside and _passes_on(node):
            node = self._graph.operands[node.name][0]
        return node

    def _takes_in(self, node: Node, earlier: Node) -> bool:
        """An ATen operator takes in only views and copies, and a linear layer the transpose of its weight."""
        return earlier.is_plumbing or "et_vk" in node.op


def _work(node: Node) -> str:
    if node.op_name in _RESHAPES:
        return "reshape"
    return next((_WORK[word] for word in node.op_name.split("_") if word in _WORK), node.op_name)


def _passes_on(node: Node) -> bool:
    """It gives its operand's elements in their order, though perhaps in another shape, dtype or layout."""
    moves = node.op_name in (*_RESHAPES, "prepack") or has(
        node.op_name, Trait.COPIES | Trait.QUANTIZES | Trait.DEQUANTIZES
    )
    return moves and node.kind == "operator" and bool(node.inputs)
