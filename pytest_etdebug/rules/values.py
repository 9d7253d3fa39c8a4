"""``value``: whether what the runtime logged under a handle is that handle's value."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from pytest_etdebug._util.wording import some
from pytest_etdebug.data import facts
from pytest_etdebug.data.capture import EDGE_GRAPH, TRANSFORMED_GRAPH, Delegate, LoggedValue, Method, ValueComparison
from pytest_etdebug.data.graph import Node
from pytest_etdebug.data.results import DelegateId, Finding
from pytest_etdebug.defects.registry import DEFECTS
from pytest_etdebug.rules.alignment import Alignment
from pytest_etdebug.rules.findings import finding, known


def check(method: Method, alignment: Alignment) -> Iterator[Finding]:
    if method.values.defect:
        yield known(method, DEFECTS[method.values.defect])
    logged = list(ValueCheck(method, alignment, method.values).findings("values"))
    yield from logged
    if method.host_values == ValueComparison():
        return
    # What the host shows of a node is news only if neither the graph nor the runtime has shown it.
    said = {found.evidence.node for found in logged} | {fault.node.name for fault in alignment.faults()}
    what = "values" if method.passes_only else "values of the transformed graph"
    for found in ValueCheck(method, alignment, method.host_values).findings(what):
        if found.severity == "note":
            if method.host_values.skipped or method.passes_only:
                yield found
        elif found.evidence.nothing_checked:
            if method.host_values.failure != method.values.failure:
                yield found
        elif found.evidence.node not in said:
            yield found


class ValueCheck:
    """A correct pass can leave values that no node under the handle has, so a mismatch alone is no error."""

    def __init__(self, method: Method, alignment: Alignment, values: ValueComparison) -> None:
        self._method, self._alignment, self._graph, self._values = method, alignment, method.record.graph, values
        self._logged = values.logged
        self._accounted: dict[int | None, set[int | None]] = {}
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

    def findings(self, what: str) -> Iterator[Finding]:
        method, values = self._method, self._values
        if values.failure:
            remedy = "A pass has broken it." if values.failed_node else "So no value was checked."
            yield finding(method, "value", values.failure, remedy, node=values.failed_node, nothing_checked=True)
        reasons = [values.skipped] if values.skipped else [v.unchecked for v in self._logged if v.unchecked]
        if reasons:
            which = what if values.skipped else f"{len(reasons)} of {len(self._logged)} {what}"
            yield finding(method, "value", f"{which} were not checked: {some(reasons)}", severity="note")

        spoiled: set[str] = set()
        for value in self._logged:
            if value.match:
                yield from self._overreach(value, value.match)
            if value.match or value.unchecked or value in self._fusions:
                continue
            others = [self._graph.producer(name) for name in value.others]
            if self._is_helper(value, others) or (self._is_intermediate(value) and not self._took_over(value, others)):
                continue
            # If that operator's value was logged in its own place, this one is equal to it only by chance.
            if unlogged := [n for n in others if n.kind == "operator" and n.name not in self._matched(value)]:
                yield self._misattribution(value, unlogged[0])
            elif not any(node.name in spoiled for node in self._results(value)):
                self._spoil_downstream(value, spoiled)
                yield self._mismatch(value)

    def _scope(self, value: LoggedValue) -> int | None:
        return None if value.delegate_id is None else value.instruction

    def _matched(self, value: LoggedValue) -> Mapping[str, DelegateId | None]:
        return self._matches[self._scope(value)]

    def _overreach(self, value: LoggedValue, match: str) -> Iterator[Finding]:
        """An id that has its own operator's value, and also claims one whose value another id logged."""
        for node in self._results(value) if value.delegate_id is not None and value.position == 0 else ():
            other = self._matched(value).get(node.name, value.delegate_id)
            if other != value.delegate_id and node.handle != self._graph.by_name[match].handle and not node.is_plumbing:
                problem = (
                    f"it logged the value of {self._graph.by_name[match].label}, and id {other!r} that of {node.label}"
                )
                claim, source = replace(value, handles=(node.handle or 0,)), self._graph.by_name[match]
                yield self._finding(claim, problem, "Map each id to only the operators that it runs.", source)

    def _results(self, value: LoggedValue) -> list[Node]:
        return [node for handle in value.handles if (node := self._graph.named(handle))]

    def _accounted_for(self, value: LoggedValue) -> set[int | None]:
        """The handles that have an instruction, or an id in this value's delegate, of their own."""
        maps, scope = self._method.record.maps, self._scope(value)
        if scope not in self._accounted:
            entries = maps.handles if scope is None else maps.delegates.get(scope, Delegate("")).ids
            self._accounted[scope] = {handle for handles in entries.values() for handle in handles}
            if scope is not None:
                self._accounted[scope] |= self._graph.by_handle.keys() - set(maps.handles.get(scope, ()))
        return self._accounted[scope]

    def _done_elsewhere(self, value: LoggedValue) -> bool:
        return all(node.name in self._matched(value) for node in self._results(value))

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
        operators = [node for node in others if node.kind == "operator" and not node.is_plumbing]
        if not operators or len(operators) < len(others) or any(n.name in self._matched(value) for n in operators):
            return False
        node = self._program_node(value)
        if node and any(node.origins & other.origins for other in operators) and node.origins & self._origins(value):
            return False  # its provenance names both
        if node and (twin := self._alignment.twins.get(node.name)) and twin.handle == node.handle:
            return False  # it is its handle's own operator, moved
        only_moves_data = node and all(one.is_plumbing for one in (node, *self._results(value)))
        if only_moves_data and all(other.handle in self._alignment.carried for other in operators):
            return False  # a permute that was moved past that operator, and perhaps turned into a view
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
        name = value.node or self._logging_nodes.get((value.instruction, value.position))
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
            users = [u for u in after.users[node.name] if u.kind != "output" or node.name not in self._right_outputs]
            if all(user.name in right or user.name in found for user in users):
                found.add(node.name)
        return found

    @cached_property
    def _right_outputs(self) -> set[str]:
        """The nodes that give the model's output, under another handle: a pass may change the last two's order."""
        later, earlier = (reversed(graph.operands.get("output", ())) for graph in (self._alignment.after, self._graph))
        due = {(mine.name, theirs.name) for mine, theirs in zip(later, earlier, strict=False)}
        return {
            node.name
            for value in self._logged
            if value.others and (node := self._program_node(value))
            if any((node.name, self._graph.producer(name).name) in due for name in value.others)
        }

    def _spoil_downstream(self, value: LoggedValue, spoiled: set[str]) -> None:
        """One wrong number spoils all that follow, so only the first is reported."""
        pending = [node for handle in value.handles for node in self._graph.by_handle.get(handle, ())]
        while pending:
            if (node := pending.pop()).name not in spoiled:
                spoiled.add(node.name)
                pending += self._graph.users[node.name]

    def _finding(self, value: LoggedValue, problem: str, remedy: str, real: Node | None) -> Finding:
        """``real`` is the operator whose value it is."""
        subject = f"the handle of {value.node.rpartition('/')[2]}" if value.node else f"instruction {value.instruction}"
        if value.delegate_id is not None:
            subject = f"id {value.delegate_id!r} of {subject}"
        named = some((self._graph.where(handle) for handle in value.handles), 2)
        node = self._program_node(value)
        return finding(
            self._method,
            "value",
            f"{subject} names {named}, but {problem}",
            remedy,
            instruction=None if self._method.passes_only else value.instruction,
            handle=value.handles[0],
            source=real or self._graph.named(value.handles[0]),
            node=node.name if node else None,
            delegate_id=value.delegate_id,
            fact=facts.WrongValue(misattributed=real is not None),
        )

    def _misattribution(self, value: LoggedValue, real: Node) -> Finding:
        problem = f"{'it has' if value.node else 'logged'} the value of {real.where()}, handle {real.handle}"
        return self._finding(value, f"{problem}: a misattribution, not a numerical error", "Give it that handle.", real)

    def _suspect(self, value: LoggedValue) -> str:
        """Who may have changed a result. The host can clear the passes, since it runs the graph that they made."""
        if value.node:
            return "A pass changed the result"
        method = self._method
        on_host = [other for other in method.host_values.logged if other.handles[0] in value.handles]
        if value.others or not on_host or not all(other.match for other in on_host):
            return "A pass or a kernel changed the result"
        delegate = method.record.maps.delegates.get(value.instruction)
        return (
            f"The transformed graph is right on the host, so look at {delegate.backend if delegate else 'the kernel'}"
        )

    def _mismatch(self, value: LoggedValue) -> Finding:
        way_out = "accept it in a baseline" if self._method.audited else "set rtol and atol"
        remedy = f"{self._suspect(value)}; if that is only lower precision, {way_out}."
        which = "another value" if value.others else "a value that no node has"
        return self._finding(value, f"{'it has' if value.node else 'logged'} {which}: {value.difference}", remedy, None)
