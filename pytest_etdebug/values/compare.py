"""Holds one call's tensors against the record's graph: those that were logged, and those that were returned."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import Tensor
from torch.export import ExportedProgram
from torch.fx import Node

from pytest_etdebug.data.capture import LoggedValue, Method, ValueComparison
from pytest_etdebug.data.case import Tolerance
from pytest_etdebug.readers.dumps import MethodCall
from pytest_etdebug.readers.graphs import family, handle_of
from pytest_etdebug.readers.programs import misfit_of_inputs
from pytest_etdebug.runners.host import HostError, HostFailure, NotForTheHost, results_of, tensors_of
from pytest_etdebug.runners.node_values import NodeValues
from pytest_etdebug.values.judge import Verdict
from pytest_etdebug.values.logged import computed_in, logged_in
from pytest_etdebug.values.matching import Matching

ONLY_OUTPUTS = "only the final outputs were logged"
_OTHER_OUTPUTS = "a pass has changed the number or the type of the outputs"
StandIns = Mapping[tuple[int, int], Callable[[], Tensor]]
"""By instruction and position; see ``Logged.stand_in``."""


@dataclass(frozen=True)
class Reference:
    """The program that a method's handles refer to, with what is needed to run it."""

    program: ExportedProgram
    inputs: Sequence[Any]
    tolerance: Tolerance
    initialized: Collection[str] | None = None
    """The buffers that the runtime starts with their values. ``None`` is for all."""
    stand_ins: StandIns = field(default_factory=dict)

    def against_call(self, method: Method, call: MethodCall, parsed: ExportedProgram | None = None) -> ValueComparison:
        """``parsed`` is the same program after saving and parsing."""
        logged = [
            replace(
                one,
                stand_in=None if one.delegate_id is not None else self.stand_ins.get((one.instruction, one.position)),
            )
            for one in logged_in(method, call)
        ]
        if not (logged or call.outputs):
            has_entries = bool(method.record.maps.handles)
            return ValueComparison(skipped="the runtime logged no tensor under a handle" if has_entries else None)
        matching = Matching(self.program, logged, self.tolerance, backend_of := _backends(method))
        if stopped := self._replay(matching, self.initialized):
            return stopped
        outputs = _judged_outputs(self.program, matching, _returned(self.program, call.outputs)) if call.outputs else {}
        if not logged:
            return _with_outputs(_of_outputs_alone(method, self.program, outputs or {}), outputs)
        values = _with_outputs(ValueComparison(matching.values()), outputs)
        if parsed is None:
            return values
        matches = set(matching.matches)
        matching = Matching(parsed, logged, self.tolerance, backend_of, keep=False)
        try:
            matching.replay.interpret(self.inputs, self.initialized)
        except HostError as error:
            return replace(values, parsed_difference=f"the graph no longer runs: {error}")
        for one, value in zip(logged, values.logged, strict=True):
            if (one in matches) != (one in matching.matches) and not value.unchecked:
                node = method.record.graph.where(one.handles[0])
                return replace(values, parsed_difference=f"{node} computes another value")
        return values

    def against_transformed(self, method: Method, transformed: ExportedProgram) -> ValueComparison:
        """The host runs the last graph there is, delegates included."""
        if misfit := misfit_of_inputs(self.program, self.inputs) or misfit_of_inputs(transformed, self.inputs):
            return ValueComparison(skipped=misfit)
        computed: dict[str, list[Tensor]] = {}
        outputs, stopped = [], None
        try:
            outputs = results_of(transformed, NodeValues(transformed, computed).interpret(self.inputs))
        except NotForTheHost as error:
            stopped = ValueComparison(skipped=str(error))
        except HostFailure as error:
            stopped = ValueComparison(failure=f"the transformed graph does not run: {error}", failed_node=error.node)
        matching = Matching(self.program, list(computed_in(method, computed)), self.tolerance, lambda node: None)
        if failed := self._replay(matching, None):
            return failed
        if stopped:
            return replace(stopped, logged=matching.values())
        if (verdicts := _judged_outputs(self.program, matching, outputs)) is None:
            return ValueComparison(matching.values(), skipped=_OTHER_OUTPUTS)
        return _with_outputs(ValueComparison(matching.values()), verdicts)

    def _replay(self, matching: Matching, initialized: Collection[str] | None) -> ValueComparison | None:
        """What to report, if it stops."""
        try:
            matching.replay.interpret(self.inputs, initialized)
        except NotForTheHost as error:
            return ValueComparison(skipped=str(error))
        except HostFailure as error:
            return ValueComparison(failure=f"the record's graph does not run on the host: {error}")
        return None


def _backends(method: Method) -> Callable[[Node], str | None]:
    """An operator's steps share a handle, and a kernel may run some of them."""
    maps = method.record.maps
    backends = {h: delegate.backend for index, delegate in maps.delegates.items() for h in maps.handles.get(index, ())}
    kernels = {(maps.handles.get(event.instruction), event.kernel) for event in method.logged or () if event.kernel}
    return lambda node: (
        None if ((handle := handle_of(node) or 0,), family(node.target)) in kernels else backends.get(handle)
    )


def _returned(program: ExportedProgram, outputs: Sequence[Any]) -> list[Any]:
    """Of what a runtime returns, the graph's results: changed inputs come before them, and gradients after."""
    kinds = [spec.kind.name for spec in program.graph_signature.output_specs]
    nodes = [node for node, kind in zip(program.graph.output_node().args[0], kinds, strict=True) if "_OUTPUT" in kind]
    if "LOSS_OUTPUT" in kinds:
        outputs = outputs[: len(nodes)]
    elif len(outputs) == len(nodes) + kinds.count("USER_INPUT_MUTATION"):
        outputs = outputs[len(outputs) - len(nodes) :]
    if len(outputs) != len(nodes):
        return []
    return [output for output, node in zip(outputs, nodes, strict=True) if isinstance(node, Node)]


def _judged_outputs(program: ExportedProgram, matching: Matching, outputs: Sequence[Any]) -> dict[int, Verdict] | None:
    """By position from the end. ``None`` if they are of another kind, as when they stay quantized."""
    nodes, replay, verdicts = results_of(program, program.graph.output_node().args[0]), matching.replay, {}
    if len(nodes) != len(outputs):
        return None
    for position, (node, output) in enumerate(zip(nodes, outputs, strict=True), -len(nodes)):
        if node in replay.unknown or not (tensors := tensors_of(output)) or not tensors_of(replay.env[node]):
            verdicts[position] = Verdict(undecided=replay.unknown.get(node, "the runner gave no tensor for them"))
            continue
        expected = replay.expected(node, by_its_kernel=node in replay.seen)
        if tensors[0].is_floating_point() != expected.tensor.is_floating_point():
            return None
        verdicts[position] = matching.judged(tensors[0], expected)
    return verdicts


def _with_outputs(values: ValueComparison, verdicts: Mapping[int, Verdict] | None) -> ValueComparison:
    if verdicts is None:
        return replace(values, unjudged_outputs=_OTHER_OUTPUTS)
    wrong = {position: verdict.difference for position, verdict in verdicts.items() if verdict.difference}
    reasons = {verdict.undecided for verdict in verdicts.values()} - {value.unchecked for value in values.logged}
    return replace(values, wrong_outputs=wrong, unjudged_outputs=min(filter(None, reasons), default=None))


def _of_outputs_alone(method: Method, program: ExportedProgram, verdicts: Mapping[int, Verdict]) -> ValueComparison:
    """A right output confirms its own operator. A wrong one says nothing against any operator in particular."""
    nodes = results_of(program, program.graph.output_node().args[0])
    right = {handle_of(nodes[at]): nodes[at].name for at, verdict in verdicts.items() if verdict == Verdict()}
    values = []
    for index, handles in method.record.maps.handles.items():
        own = {handle: method.record.graph.producer(right[handle]).name for handle in handles if handle in right}
        values += [LoggedValue(index, (handle,), match=name) for handle, name in own.items()]
        values += [LoggedValue(index, handles, unchecked=ONLY_OUTPUTS)] if handles and not own else []
    return ValueComparison(tuple(values), only_outputs=True)
