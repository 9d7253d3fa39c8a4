"""Pairs tensors with their handles, and replays the record's graph against them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pytest_etdebug.data.capture import Handles, Method, ValueComparison
from pytest_etdebug.data.case import Tolerance
from pytest_etdebug.data.emitted import emitted_graph, hidden_instructions
from pytest_etdebug.data.operators import Trait, has
from pytest_etdebug.data.resolver import resolve_handles
from pytest_etdebug.readers.dumps import MethodCall, flat
from pytest_etdebug.readers.programs import misfit_of_inputs
from pytest_etdebug.runners.host import HostError, HostFailure, NotForTheHost, results_of
from pytest_etdebug.runners.node_values import NodeValues
from pytest_etdebug.values.matching import Claim, Replay


@dataclass(frozen=True)
class Reference:
    """The program that a method's handles refer to, with what is needed to run it."""

    program: Any
    inputs: Sequence[Any]
    tolerance: Tolerance
    stand_ins: Mapping[tuple[int, int], Any] = field(default_factory=dict)
    """By instruction and position, what to compare in place of a delegate's output. It still tests the inputs."""

    def against_dump(
        self, method: Method, call: MethodCall, parsed: Any, initialized: Collection[str]
    ) -> ValueComparison:
        """``parsed`` is the same program after saving and parsing, or ``None``."""
        claims = list(map(self._with_stand_in, claims_in(method, call)))
        if not claims:
            has_entries = bool(method.record.maps.handles)
            return ValueComparison(skipped="the runtime logged no tensor under a handle" if has_entries else None)
        values, careful = self.replayed(claims, initialized)
        if parsed is None or values.skipped or values.failure:
            return values
        again = Replay(parsed, claims, self.tolerance, keep=False, careful=careful)
        try:
            again.interpret(self.inputs, initialized)
        except HostError as error:
            return replace(values, parsed_difference=f"the graph no longer runs: {error}")
        for claim, value in zip(claims, values.logged, strict=True):
            if bool(value.match) != (claim in again.matches) and not value.unchecked:
                node = method.record.graph.where(claim.handles[0])
                return replace(values, parsed_difference=f"{node} computes another value")
        return values

    def _with_stand_in(self, claim: Claim) -> Claim:
        if claim.delegate_id is not None or (tensor := self.stand_ins.get((claim.instruction, claim.position))) is None:
            return claim
        return replace(claim, tensors=[tensor], real=claim.tensors)

    def against_transformed(self, method: Method, transformed: Any) -> ValueComparison:
        """The host runs the last graph there is, delegates included, and each operator's value counts as logged."""
        if misfit := misfit_of_inputs(self.program, self.inputs) or misfit_of_inputs(transformed, self.inputs):
            return ValueComparison(skipped=misfit)
        computed: dict[str, list[Any]] = {}
        stopped, outputs = ValueComparison(), None
        try:
            outputs = results_of(transformed, NodeValues(transformed, computed).interpret(self.inputs))
        except NotForTheHost as error:
            stopped = ValueComparison(skipped=str(error))
        except HostFailure as error:
            stopped = ValueComparison(failure=f"the transformed graph does not run: {error}", failed_node=error.node)
        values, _ = self.replayed(list(_host_claims(method, computed)), None, outputs)
        return (
            values
            if values.failure or values.skipped or outputs is not None
            else replace(stopped, logged=values.logged)
        )

    def replayed(
        self, claims: Sequence[Claim], initialized: Collection[str] | None, outputs: Sequence[Any] | None = None
    ) -> tuple[ValueComparison, bool]:
        """Also whether it took the careful replay."""
        careful = False
        try:
            replay = Replay(self.program, claims, self.tolerance, keep=True)
            replay.interpret(self.inputs, initialized)
            if careful := replay.has_mismatch and self.tolerance == Tolerance():
                replay = Replay(self.program, claims, self.tolerance, keep=True, careful=True)
                replay.interpret(self.inputs, initialized)
        except NotForTheHost as error:
            return ValueComparison(skipped=str(error)), careful
        except HostFailure as error:
            return ValueComparison(failure=f"the record's graph does not run on the host: {error}"), careful
        values = ValueComparison(replay.logged_values())
        if outputs is None:
            return values, careful
        if (wrong := replay.wrong_outputs(outputs)) is None:
            return replace(values, skipped="a pass has changed the number or the type of the outputs"), careful
        return replace(values, wrong_outputs=wrong), careful


def _host_claims(method: Method, computed: dict[str, list[Any]]) -> Iterator[Claim]:
    graph, hidden = emitted_graph(method), hidden_instructions(method)
    for instruction in method.program.instructions if method.program else ():
        for name in instruction.partition or filter(None, [instruction.node]):
            node = graph.by_name[name]
            if node.kind == "operator" and node.handle and computed.get(name) and instruction.index not in hidden:
                yield replace(_kernel_claim(instruction.index, (node.handle,), computed[name], node.family), node=name)


def _kernel_claim(index: int, handles: Handles, tensors: list[Any], kernel: str | None) -> Claim:
    return Claim(index, handles, tensors, len(tensors) if has(kernel or "", Trait.SPLITS) else 1, kernel)


def claims_in(method: Method, call: MethodCall) -> Iterator[Claim]:
    maps, program = method.record.maps, method.program
    kernels = {event.instruction: event.kernel for event in method.logged or () if event.kernel}
    hidden = hidden_instructions(method)
    for (index, delegate_id), entries in call.values.items():
        handles = tuple(dict.fromkeys(resolve_handles(maps, index, delegate_id)))
        instruction = program.instructions[index] if program and 0 <= index < len(program.instructions) else None
        if not handles or index in hidden or (instruction and instruction.in_body):
            continue
        if delegate_id is not None:
            for position, tensor in enumerate(flat(entries)):
                yield Claim(index, handles, [tensor], delegate_id=delegate_id, position=position)
        elif index in maps.delegates:
            # A delegate call logs its inputs, then its outputs.
            count = len(instruction.results) if instruction else maps.num_outs.get(index, 1)
            for position, entry in enumerate(entries[max(len(entries) - count, 0) :]):
                result = program.graph.by_name[instruction.results[position]] if program and instruction else None
                if entry is not None and (result is None or result.handle in handles):
                    own = (result.handle,) if result and result.handle else handles
                    yield Claim(index, own, flat([entry]), position=position)
        elif tensors := flat(entries):
            yield _kernel_claim(index, handles, tensors, kernels.get(index))
