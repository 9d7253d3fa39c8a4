"""Gets the tensors inside a method's delegates, and holds them against the host's."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial

import torch

from pytest_etdebug.backends.blobs import UnreadableBlob
from pytest_etdebug.backends.opening import tapped_copies
from pytest_etdebug.data.capture import Instruction, Method
from pytest_etdebug.data.case import Tolerance
from pytest_etdebug.data.emitted import hidden_instructions
from pytest_etdebug.data.inside import InnerComparison, Tap
from pytest_etdebug.readers import internals
from pytest_etdebug.readers.dumps import MethodCall
from pytest_etdebug.runners.changed_programs import NoValues
from pytest_etdebug.runners.chosen import ChosenRunner
from pytest_etdebug.runners.delegate_calls import DelegateCall, call_of
from pytest_etdebug.runners.delegate_copies import DelegateCopy, Slot, run_copies
from pytest_etdebug.runners.host import HostError
from pytest_etdebug.runners.jobs import Job
from pytest_etdebug.values.bisection import Bisection
from pytest_etdebug.values.compare import StandIns
from pytest_etdebug.values.judge import Expected, judge
from pytest_etdebug.values.taps import Tapped, outputs_on_the_host

_NO_ANSWER = (NoValues, HostError, UnreadableBlob, internals.Incompatible)


class InnerValues:
    def __init__(self, method: Method, ran: MethodCall, runner: ChosenRunner, job: Job, tolerance: Tolerance) -> None:
        assert method.program is not None
        self._method, self._ran, self._runner, self._job, self._tolerance = method, ran, runner, job, tolerance
        self._instructions = method.program.instructions
        self.found: dict[int, InnerComparison] = {}
        self.tensors: dict[int, torch.Tensor] = {}

    def tap(self) -> None:
        """Every delegate that ran, whose blob we can read and have not tapped, in one more run."""
        parts: dict[DelegateCall, list[tuple[list[Tap], int | None]]] = {}
        copies: list[DelegateCopy] = []
        for index in sorted(self._method.inside.keys() - self.found.keys()):
            if (index, None) in self._ran.values:
                with self._noting_why_not(index):
                    call = self._call(self._instructions[index])
                    for blob, taps in tapped_copies(self._method, call.instruction, len(call.slots)):
                        added = [_slot(tap) for tap in taps if tap.argument >= len(call.slots)]
                        parts.setdefault(call, []).append((taps, len(copies) if added else None))
                        copies += [DelegateCopy(call.delegate, blob, [*call.slots, *added])] if added else []
        logged: list[list[torch.Tensor]] = []
        if copies:
            copied = [call for call, own in parts.items() if any(copy is not None for _, copy in own)]
            with self._noting_why_not(*(call.instruction.index for call in copied)):
                logged = run_copies(copies, self._runner, self._job, internals.named_data_of(self._job.manager))
        for call, own in parts.items():
            if call.instruction.index not in self.found:
                with self._noting_why_not(call.instruction.index):
                    self._judge(call, [(taps, call.outputs if copy is None else logged[copy]) for taps, copy in own])

    def bisect(self, indices: Sequence[int]) -> None:
        """Those of these delegates that could not be tapped."""
        for index in sorted(set(indices) - hidden_instructions(self._method)):
            if (earlier := self.found.get(index, InnerComparison())).values:
                continue
            try:
                search = Bisection(self._call(self._instructions[index]), self._runner, self._job, self._tolerance)
                if wrong := search.first_wrong():
                    self.found[index] = replace(earlier, values=(wrong,))
            except _NO_ANSWER as error:
                self.found[index] = replace(earlier, not_narrowed=str(error))

    def stand_ins(self) -> StandIns:
        """For each delegate that needs no verdict but the one on its inside.

        Either an operator in it is wrong, and is named. Or none is, and only rounding adds up, which is a fault only
        under a tolerance of the user's own.
        """
        found: dict[tuple[int, int], Callable[[], torch.Tensor]] = {}
        for index, inner in self.found.items():
            if inner.wrong or (inner.values and self._tolerance == Tolerance()):
                call = self._call(self._instructions[index])
                outputs = cache(partial(outputs_on_the_host, call))
                found |= {(index, at): partial(_nth, outputs, at) for at in range(len(call.outputs))}
        return found

    def _call(self, instruction: Instruction) -> DelegateCall:
        return call_of(self._job.manager, self._method.name, instruction, self._ran.values[instruction.index, None])

    def _judge(self, call: DelegateCall, parts: Sequence[tuple[list[Tap], list[torch.Tensor]]]) -> None:
        for _, logged in parts:
            for original, own in zip(call.outputs, logged, strict=False):
                if difference := judge(own, Expected(original, approximate=True)).difference:
                    raise NoValues(f"its tapped copy computes something else: {difference}")
        tensors = {tap: logged[tap.argument - len(call.inputs)] for taps, logged in parts for tap in taps}
        found = Tapped(call, tensors, self._tolerance)
        self.found[call.instruction.index] = InnerComparison(tuple(found.values))
        self.tensors.update(found.by_handle)

    @contextmanager
    def _noting_why_not(self, *indices: int) -> Iterator[None]:
        try:
            yield
        except _NO_ANSWER as error:
            self.found.update(dict.fromkeys(indices, InnerComparison(lost=str(error))))


def _slot(tap: Tap) -> Slot:
    return Slot(getattr(torch, tap.dtype), tap.dims, range(len(tap.dims)))


def _nth(outputs: Callable[[], list[torch.Tensor]], position: int) -> torch.Tensor:
    return outputs()[position]
