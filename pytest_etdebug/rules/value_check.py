"""Which of the values that match no node under their handle are wrong. A correct pass can leave such values."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from pytest_etdebug.data.capture import (
    EDGE_GRAPH,
    TRANSFORMED_GRAPH,
    Delegate,
    LoggedValue,
    Method,
    Record,
    ValueComparison,
)
from pytest_etdebug.data.graph import Graph, Node, reach
from pytest_etdebug.data.operators import Trait, has
from pytest_etdebug.data.results import DelegateId
from pytest_etdebug.rules.alignment import Alignment

LoggingNodes = Mapping[tuple[int, int], str]
"""The node of the transformed graph behind each instruction's outputs."""


@dataclass(frozen=True)
class ValueFault:
    value: LoggedValue
    node: Node | None
    """Of the transformed graph."""
    real: Node | None = None
    """The operator whose value it is, if any."""
    logged_by: DelegateId | None = None
    """Another id, which logged the value of an operator that this id is also mapped to."""


def logging_nodes(method: Method, last: Graph) -> LoggingNodes:
    if method.program is not None:
        return {
            (instruction.index, position): name
            for instruction in method.program.instructions
            for position, name in enumerate(instruction.results or (instruction.node,))
            if name
        }
    waiting: dict[object, list[str]] = defaultdict(list)
    for node in reversed(last.operators):
        waiting[(node.handle,), node.op_name].append(node.name)
    return {
        (event.instruction, 0): names.pop()
        for event in method.logged or ()
        if event.kernel and (names := waiting.get((method.record.maps.handles.get(event.instruction), event.kernel)))
    }


class ValueCheck:
    def __init__(self, record: Record, alignment: Alignment, comparison: ValueComparison, nodes: LoggingNodes) -> None:
        self._record, self._alignment, self._graph, self._logging_nodes = record, alignment, record.graph, nodes
        self.comparison, self._logged = comparison, comparison.logged
        self._has_own_event: dict[int | None, set[int | None]] = {}
        # A delegate call's outputs say nothing about which of its ids computed them.
        self._matches: dict[int | None, dict[str, DelegateId | None]] = defaultdict(dict)
        for value in self._logged:
            if value.match:
                self._matches[None][value.match] = self._matches[self._scope(value)][value.match] = value.delegate_id
        self._fusions = {value: node for value in self._logged if (node := self._fused_result(value))}

    @property
    def proven_handles(self) -> set[int]:
        nodes = [*(self._graph.by_name[name] for name in self._matches[None]), *self._fusions.values()]
        return {node.handle for node in nodes if node.handle}

    @cached_property
    def faults(self) -> list[ValueFault]:
        """One wrong number spoils all that follow, so only the first counts."""
        found: list[ValueFault] = []
        spoiled: set[str] = set()

        def unspoiled_users(node: Node) -> list[Node]:
            return [user for user in self._graph.users[node.name] if user.name not in spoiled]

        for value in self._logged:
            if value.match:
                found += self._overreach(value, self._graph.by_name[value.match])
            if not value.is_unmatched or value in self._fusions or any(n.name in spoiled for n in self._results(value)):
                continue
            others = [self._graph.producer(name) for name in value.others]
            if self._is_helper(value, others) or (self._is_step(value) and not self._took_over(value, others)):
                continue
            # If that operator's value was logged in its own place, this one is equal to it only by chance.
            if unlogged := [n for n in others if n.kind == "operator" and n.name not in self._matched(value)]:
                found.append(ValueFault(value, self._program_node(value), unlogged[0]))
            else:
                own = (node for handle in value.handles for node in self._graph.by_handle.get(handle, ()))
                spoiled.update(node.name for node in reach(own, unspoiled_users))
                found.append(ValueFault(value, self._program_node(value)))
        return found

    def wrong_outputs(self) -> Iterator[tuple[Node, Node, str]]:
        """Each output that has another node's value: that node, the expected node, and the difference."""
        for position, difference in self.comparison.wrong_outputs.items():
            mine, theirs = (graph.operands["output"][position] for graph in (self._alignment.after, self._graph))
            if mine.kind != "operator" or self._known_values.get(mine.name):
                yield mine, theirs, difference

    def _scope(self, value: LoggedValue) -> int | None:
        return None if value.delegate_id is None else value.instruction

    def _matched(self, value: LoggedValue) -> Mapping[str, DelegateId | None]:
        return self._matches[self._scope(value)]

    def _overreach(self, value: LoggedValue, match: Node) -> Iterator[ValueFault]:
        """Finds an id that logged the right value, but is also mapped to an operator whose value another id logged."""
        for node in self._results(value) if value.delegate_id is not None and value.position == 0 else ():
            other = self._matched(value).get(node.name, value.delegate_id)
            if other != value.delegate_id and node.handle != match.handle and not node.is_plumbing:
                yield ValueFault(replace(value, handles=(node.handle or 0,)), None, match, other)

    def _results(self, value: LoggedValue) -> list[Node]:
        return [node for handle in value.handles if (node := self._graph.named(handle))]

    def _with_own_event(self, value: LoggedValue) -> set[int | None]:
        """The handles that have an instruction, or an id in this value's delegate, of their own."""
        maps, scope = self._record.maps, self._scope(value)
        if scope not in self._has_own_event:
            entries = maps.handles if scope is None else maps.delegates.get(scope, Delegate("")).ids
            self._has_own_event[scope] = {handle for handles in entries.values() for handle in handles}
            if scope is not None:
                self._has_own_event[scope] |= self._graph.by_handle.keys() - set(maps.handles.get(scope, ()))
        return self._has_own_event[scope]

    def _done_elsewhere(self, value: LoggedValue) -> bool:
        return all(node.name in self._matched(value) for node in self._results(value))

    def _fused_result(self, value: LoggedValue) -> Node | None:
        """The later operator that was fused into this one, if the value is that operator's."""
        if not value.others or self._done_elsewhere(value):
            return None
        with_own_event = self._with_own_event(value)
        wanted = {self._graph.producer(name).name for name in value.others}

        def is_fused(node: Node) -> bool:
            """A quantizer's steps have the handle of the operator before them, and keep it once that is gone."""
            left = self._alignment.after.by_handle.get(node.handle or 0, ())
            only_converters = bool(left) and all(has(one.op_name, Trait.QUANTIZATION) for one in left)
            return node.handle not in with_own_event or (only_converters and not node.is_plumbing)

        def fused_users(node: Node) -> list[Node]:
            return [user for user in self._graph.users[node.name] if user.kind == "operator" and is_fused(user)]

        first = (user for result in self._results(value) for user in fused_users(result))
        return next((node for node in reach(first, fused_users) if node.name in wanted), None)

    def _took_over(self, value: LoggedValue, others: list[Node]) -> bool:
        """Whether this is the result of another operator, whose own handle has no such value."""
        operators = [node for node in others if node.kind == "operator" and not node.is_plumbing]
        if not operators or len(operators) < len(others) or any(n.name in self._matched(value) for n in operators):
            return False
        node = self._program_node(value)
        if node and any(node.origins & other.origins for other in operators) and node.origins & self._origins(value):
            return False  # its provenance names both
        if node and (matched := self._alignment.matched_nodes.get(node.name)) and matched.handle == node.handle:
            return False  # it is its handle's own operator, moved
        only_moves_data = node and all(one.is_plumbing for one in (node, *self._results(value)))
        if only_moves_data and all(other.handle in self._alignment.carried for other in operators):
            return False  # a permute that was moved past that operator, and perhaps turned into a view
        return self._done_elsewhere(value) or all(node.handle in self._with_own_event(value) for node in operators)

    def _origins(self, value: LoggedValue) -> frozenset[str]:
        return frozenset().union(*(node.origins for node in self._results(value)))

    def _is_helper(self, value: LoggedValue, others: list[Node]) -> bool:
        """A step inside a delegate's own lowering of an operator."""
        if value.delegate_id is None:
            return False
        return value.rearranged or (self._done_elsewhere(value) and not self._took_over(value, others))

    def _is_step(self, value: LoggedValue) -> bool:
        """A step of a rewrite whose result is right. A delegate may log any of those that it runs."""
        nodes = [node] if (node := self._program_node(value)) else []
        if value.delegate_id is not None:
            nodes = [node for handle in value.handles for node in self._alignment.after.by_handle.get(handle, ())]
        return any(
            node.name in self._rewritten
            and (node.name in self._converging or (value.rearranged and node.name in self._laid_out_again))
            for node in nodes
        )

    def _program_node(self, value: LoggedValue) -> Node | None:
        if value.delegate_id is not None:
            return None
        name = value.node or self._logging_nodes.get((value.instruction, value.position))
        return self._alignment.after.producer(name) if name else None

    @cached_property
    def _known_values(self) -> dict[str, str | None]:
        """The transformed graph's nodes whose value is not wrong, each with the record's node of that value, if any."""
        return {
            node.name: self._fusions[value].name if value in self._fusions else value.match
            for value in self._logged
            if (value.match or value.unchecked or value in self._fusions) and (node := self._program_node(value))
        }

    @cached_property
    def _rewritten(self) -> set[str]:
        """The nodes that a pass made or changed, or whose weights it did, and those that get other values from them."""
        after, matched_nodes, weights = self._alignment.after, self._alignment.matched_nodes, self._record.weights
        before, now = weights.get(EDGE_GRAPH, {}), weights.get(TRANSFORMED_GRAPH, weights.get(EDGE_GRAPH, {}))
        found = {
            name
            for name, n in matched_nodes.items()
            if n.kind == "constant" and before.get(n.params) != now.get(n.params)
        }
        for node in after.operators:
            if node.name not in self._alignment.exact:
                found.add(node.name)
                continue
            operands = zip(after.operands[node.name], self._graph.operands[matched_nodes[node.name].name], strict=True)
            if any(
                mine.name in found and self._known_values.get(mine.name) != expected.name for mine, expected in operands
            ):
                found.add(node.name)
        return found

    @cached_property
    def _converging(self) -> set[str]:
        """The nodes from which every path meets a right value, or one that the reference did not get to."""
        ends = set(self._known_values)
        if self.comparison.skipped or self.comparison.failure:
            ends |= {node.name for node in self._alignment.after.operators} - {value.node for value in self._logged}
        return self._always_leading_to(ends)

    @cached_property
    def _laid_out_again(self) -> set[str]:
        """Like ``_converging``, but a path may also end at an operator that can restore the layout."""
        layouts = {node.name for node in self._alignment.after.operators if has(node.op_name, Trait.REARRANGES)}
        return self._always_leading_to((layouts & self._rewritten).union(self._known_values))

    def _always_leading_to(self, ends: Collection[str]) -> set[str]:
        after, found = self._alignment.after, set[str]()
        for node in reversed(after.operators):
            users = [u for u in after.users[node.name] if u.kind != "output" or node.name not in self._right_outputs]
            if all(user.name in ends or user.name in found for user in users):
                found.add(node.name)
        return found

    @cached_property
    def _right_outputs(self) -> set[str]:
        """The nodes that give the model's output, under another handle: a pass may change the last two's order."""
        later, earlier = (reversed(graph.operands.get("output", ())) for graph in (self._alignment.after, self._graph))
        expected = {(mine.name, theirs.name) for mine, theirs in zip(later, earlier, strict=False)}
        return {
            node.name
            for value in self._logged
            if value.others and (node := self._program_node(value))
            if any((node.name, self._graph.producer(name).name) in expected for name in value.others)
        }
