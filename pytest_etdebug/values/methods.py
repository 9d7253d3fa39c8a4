"""Compares a method's values with the reference's: those that the runtime gave, and those of its transformed graph."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from pytest_etdebug.data.capture import Method, ValueComparison
from pytest_etdebug.data.lowered import Lowered
from pytest_etdebug.readers import programs, records
from pytest_etdebug.readers.dumps import MethodCall
from pytest_etdebug.values import other_inputs
from pytest_etdebug.values.compare import Compared, Reference
from pytest_etdebug.values.inner_values import InnerValues
from pytest_etdebug.values.replay import is_unpredictable
from pytest_etdebug.values.state import State, zeroed

if TYPE_CHECKING:
    from executorch.devtools import ETRecord


class MethodValues:
    def __init__(self, method: Method, lowered: Lowered, parsed: "ETRecord | None") -> None:
        """``parsed`` is compared with the live record."""
        self.method, self._lowered = method, lowered
        name, graph = method.name, method.record.reference
        self.program = records.programs_of(lowered.record, name)[graph]
        was_kept = parsed and name in records.edge_programs(parsed)
        self._parsed = records.programs_of(parsed, name).get(graph) if was_kept else None
        self.is_random = any(map(is_unpredictable, self.program.graph.nodes))

    def start(self) -> State:
        """The buffers as the runtime has them before any call."""
        manager, names = self._lowered.manager, set(self.program.graph_signature.buffers_to_mutate.values())
        if manager:
            names |= {name for name, users in programs.shared_buffers(manager).items() if self.method.name in users}
            names -= programs.initialized_buffers(manager, self.method.name)
        return zeroed(self.program, names)

    def reference(self, inputs: Sequence[Any], *states: State) -> Reference:
        return Reference(self.program, inputs, self._lowered.tolerance, states or ({},))

    def of_transformed_graph(self, reference: Reference) -> ValueComparison:
        method, lowered = self.method, self._lowered
        if lowered.manager is None or method.record.maps.missing:
            return ValueComparison()
        found = reference.against_transformed(method, lowered.manager.exported_program(method.name))
        if lowered.emitted_at and method.synthetic and found.failure and not found.failed_node:
            return ValueComparison(skipped=f"the example inputs don't run: {found.failure}")
        return found

    def compared(self, reference: Reference, call: MethodCall, inner: InnerValues | None = None) -> Compared:
        """With ``inner``, a delegate whose output is in doubt is opened, and ``inner`` then has what was found."""
        if inner is None:
            return self._compared(reference, call)
        inner.judge_taps()
        found, judged = self._compared(replace(reference, stand_ins=inner.stand_ins()), call), dict(inner.found)
        if suspects := _delegates_in_doubt(self.method, found.values):
            inner.tapping.tap([inner])
            inner.judge_taps()
            inner.bisect(suspects)
        return found if inner.found == judged else self._compared(replace(reference, stand_ins=inner.stand_ins()), call)

    def _compared(self, reference: Reference, call: MethodCall) -> Compared:
        found = reference.against_call(self.method, call, self._parsed)
        cause = other_inputs.cause_of(found.values, self.method, self._lowered, reference, call)
        return found._replace(values=cause) if cause else found


def _delegates_in_doubt(method: Method, values: ValueComparison) -> list[int]:
    """The delegates with an output that is not right, unless a wrong value under one of their ids shows where."""
    unmatched = [value for value in values.logged if not value.match]
    told = {value.instruction for value in unmatched if value.delegate_id is not None and not value.unchecked}
    in_doubt = {value.instruction for value in unmatched if not value.unchecked or value.instruction in method.inside}
    return sorted(in_doubt & method.record.maps.delegates.keys() - told)
