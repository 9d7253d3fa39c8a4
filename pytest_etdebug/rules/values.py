"""``value``: whether what the runtime logged under a handle is that handle's value."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from pytest_etdebug._util.wording import some
from pytest_etdebug.data.capture import EDGE_GRAPH, TRANSFORMED_GRAPH, LoggedValue, Method
from pytest_etdebug.data.graph import Node
from pytest_etdebug.data.results import Finding
from pytest_etdebug.rules.alignment import Alignment, is_plumbing
from pytest_etdebug.rules.findings import finding, known


class ValueCheck:
    """A correct pass can leave values that no node under the handle has, so a mismatch alone is no error."""

    def __init__(self, method: Method, alignment: Alignment) -> None:
        self._method, self._alignment, self._graph = method, alignment, method.record.graph
        self._logged = method.values.logged
        self._matched = {value.match for value in self._logged if value.match}
        self._fusions = {value: node for value in self._logged if (node := self._fused_result(value))}

    @property
    def proven_handles(self) -> set[int]:
        nodes = [*(self._graph.by_name[name] for name in self._matched), *self._fusions.values()]
        return {node.handle for node in nodes if node.handle}

    def findings(self) -> Iterator[Finding]:
        method, values = self._method, self._method.values
        if values.defect:
            yield known(method, values.defect)
        reasons = [values.skipped] if values.skipped else [v.unchecked for v in self._logged if v.unchecked]
        if reasons:
            which = "values" if values.skipped else f"{len(reasons)} of {len(self._logged)} values"
            yield finding(method, "value", f"{which} were not checked: {some(reasons)}", severity="note")

        spoiled: set[int | None] = set()
        for value in self._logged:
            if value.match or value.unchecked or value in self._fusions:
                continue
            others = [self._graph.producer(name) for name in value.others]
            if self._is_helper(value, others) or (self._is_intermediate(value) and not self._took_over(value, others)):
                continue
            if operators := [node for node in others if node.kind == "operator"]:
                yield self._misattribution(value, operators)
            elif not spoiled & set(value.handles):
                spoiled |= self._downstream_handles(value)
                yield self._mismatch(value)

    def _results(self, value: LoggedValue) -> list[Node]:
        return [node for handle in value.handles if (node := self._graph.named(handle))]

    def _accounted_for(self, value: LoggedValue) -> set[int | None]:
        """The handles that have an instruction, or an id in this value's delegate, of their own."""
        maps = self._method.record.maps
        entries = maps.handles if value.delegate_id is None else maps.delegates[value.instruction].ids
        found: set[int | None] = {handle for handles in entries.values() for handle in handles}
        if value.delegate_id is not None:
            found |= self._graph.by_handle.keys() - set(maps.handles.get(value.instruction, ()))
        return found

    def _done_elsewhere(self, value: LoggedValue) -> bool:
        return all(node.name in self._matched for node in self._results(value))

    def _fused_result(self, value: LoggedValue) -> Node | None:
        """The later operator that was fused into this one, if the value is that operator's."""
        if not value.others or self._done_elsewhere(value):
            return None
        accounted = self._accounted_for(value)
        wanted = {self._graph.producer(name).name for name in value.others}
        pending, seen = self._results(value), set()
        while pending:
            for user in self._graph.users[pending.pop().name]:
                if user.kind == "operator" and user.name not in seen and user.handle not in accounted:
                    if user.name in wanted:
                        return user
                    seen.add(user.name)
                    pending.append(user)
        return None

    def _took_over(self, value: LoggedValue, others: list[Node]) -> bool:
        """Whether this is the result of another operator, whose own handle has no such value."""
        operators = [node for node in others if node.kind == "operator" and not is_plumbing(node)]
        if not operators or len(operators) < len(others) or any(node.name in self._matched for node in operators):
            return False
        node = self._program_node(value)
        if node and any(node.origins & other.origins for other in operators) and node.origins & self._origins(value):
            return False  # its provenance names both
        if node and (twin := self._alignment.twins.get(node.name)) and twin.handle == node.handle:
            return False  # it is its handle's own operator, moved
        return self._done_elsewhere(value) or all(node.handle in self._accounted_for(value) for node in operators)

    def _origins(self, value: LoggedValue) -> frozenset[str]:
        return frozenset().union(*(node.origins for node in self._results(value)))

    def _is_helper(self, value: LoggedValue, others: list[Node]) -> bool:
        """A step inside a delegate's own lowering of an operator."""
        if value.delegate_id is None:
            return False
        return value.rearranged or (self._done_elsewhere(value) and not self._took_over(value, others))

    def _is_intermediate(self, value: LoggedValue) -> bool:
        """A step of a rewrite whose result is right."""
        node = self._program_node(value)
        if node is None or node.name not in self._rewritten:
            return False
        return value.rearranged or node.name in self._converging

    def _program_node(self, value: LoggedValue) -> Node | None:
        if value.delegate_id is not None:
            return None
        name = self._logging_nodes.get((value.instruction, value.position))
        return self._alignment.after.producer(name) if name else None

    @cached_property
    def _logging_nodes(self) -> dict[tuple[int, int], str]:
        """The node of the last graph behind each instruction's outputs."""
        program, maps = self._method.program, self._method.record.maps
        if program is not None:
            return {
                (instruction.index, position): name
                for instruction in program.instructions
                for position, name in enumerate(instruction.results or (instruction.node,))
                if name
            }
        waiting = defaultdict(list)
        for node in reversed(self._alignment.after.operators):
            waiting[(node.handle,), node.family].append(node.name)
        return {
            (event.instruction, 0): names.pop()
            for event in self._method.logged or ()
            if event.kernel and (names := waiting.get((maps.handles.get(event.instruction), event.kernel)))  # type: ignore[arg-type]
        }

    @cached_property
    def _rewritten(self) -> set[str]:
        """The nodes that a pass made or changed, and all that depend on them."""
        after, weights = self._alignment.after, self._method.record.weights
        if weights.get(TRANSFORMED_GRAPH, weights.get(EDGE_GRAPH)) != weights.get(EDGE_GRAPH):
            return set(after.by_name)
        found = set()
        for node in after.operators:
            if node.name not in self._alignment.exact or any(n.name in found for n in after.operands[node.name]):
                found.add(node.name)
        return found

    @cached_property
    def _converging(self) -> set[str]:
        """The nodes from which every path meets a right value before it leaves the graph."""
        after = self._alignment.after
        right = {
            node.name
            for value in self._logged
            if (value.match or value.unchecked or value in self._fusions) and (node := self._program_node(value))
        }
        found: set[str] = set()
        for node in reversed(after.operators):
            if all(user.name in right or user.name in found for user in after.users[node.name]):
                found.add(node.name)
        return found

    def _downstream_handles(self, value: LoggedValue) -> set[int | None]:
        """One wrong number spoils all that follow, so only the first is reported."""
        reached = {node.name: node for handle in value.handles for node in self._graph.by_handle.get(handle, ())}
        for node in self._graph.operators:
            if any(operand.name in reached for operand in self._graph.operands[node.name]):
                reached[node.name] = node
        return {node.handle for node in reached.values()}

    def _finding(self, value: LoggedValue, problem: str, remedy: str) -> Finding:
        subject = f"instruction {value.instruction}"
        if value.delegate_id is not None:
            subject = f"id {value.delegate_id!r} of {subject}"
        named = some((self._graph.where(handle) for handle in value.handles), 2)
        node = self._program_node(value)
        if node and self._method.logged is None:  # the host computed it, and nothing was emitted
            subject, problem = f"the handle of {node.name}", problem.replace("logged", "it has", 1)
        return finding(
            self._method,
            "value",
            f"{subject} names {named}, but {problem}",
            remedy,
            instruction=None if self._method.logged is None else value.instruction,
            handle=value.handles[0],
            _node=node.name if node else None,
            _delegate_id=value.delegate_id,
        )

    def _misattribution(self, value: LoggedValue, operators: list[Node]) -> Finding:
        real = min(operators, key=lambda node: node.name in self._matched)
        problem = f"logged the value of {real.where()}, handle {real.handle}"
        return self._finding(value, f"{problem}: a misattribution, not a numerical error", "Give it that handle.")

    def _mismatch(self, value: LoggedValue) -> Finding:
        remedy = "A pass or a kernel changed the result; if that is only lower precision, set rtol= and atol=."
        return self._finding(value, f"logged a value that no node has: {value.difference}", remedy)
