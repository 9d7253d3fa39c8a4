"""Several calls that we ran in order: each is judged from the state that the earlier ones left.

A debug buffer would hold the tensors of all calls at once, so they come from a copy of the program, in batches.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import torch

from pytest_etdebug._util.memory import release_garbage
from pytest_etdebug.calls.call_errors import CallErrors
from pytest_etdebug.data.capture import CheckedCall, Method, ValueComparison
from pytest_etdebug.data.lowered import Lowered
from pytest_etdebug.readers import internals, programs
from pytest_etdebug.readers.dumps import MethodCall
from pytest_etdebug.runners.changed_programs import NoValues
from pytest_etdebug.runners.chosen import ChosenRunner
from pytest_etdebug.runners.jobs import saved_values
from pytest_etdebug.runners.method_dumps import MadeCall
from pytest_etdebug.runners.tensor_copies import tensors_from_a_copy
from pytest_etdebug.values.compare import with_reason
from pytest_etdebug.values.inner_values import InnerValues, Tapping
from pytest_etdebug.values.methods import MethodValues
from pytest_etdebug.values.state import State, lost

_MOST_CALLS, _MOST_BYTES = 32, 2**30
"""Of the calls whose tensors wait on the disk together."""
_PROGRESS_LINES = 20


class LaterCalls:
    def __init__(
        self, made: Sequence[MadeCall], methods: Mapping[str, MethodValues], lowered: Lowered, runner: ChosenRunner
    ) -> None:
        self._made, self._lowered, self._runner = made, lowered, runner
        self._methods = {one.call.method: methods[one.call.method] for one in made}
        self._tappings = {o.call.method: Tapping(methods[o.call.method].method, runner, o.job) for o in made}
        self._has_state = any(programs.has_state(lowered.manager, name) for name in self._methods)
        self._shared = programs.shared_buffers(lowered.manager)
        self._states: dict[str, State] = {name: values.start() for name, values in self._methods.items()}
        self._checked: list[CheckedCall] = []
        self._errors = CallErrors(made, lowered, [values.method for values in self._methods.values()], self._measured)

    def checked(self) -> dict[str, tuple[CheckedCall, ...]]:
        """By method."""
        largest = max(programs.debug_buffer_size(self._lowered.manager, m, delegates_log=True) for m in self._methods)
        size = min(max(_MOST_BYTES // largest, 1), _MOST_CALLS)
        for start in range(0, len(self._made), size):
            if start and any(values.is_random for values in self._methods.values()):  # each run draws other numbers
                for name, values in self._methods.items():
                    self._pass_on(name, lost(values.program))
            for position, (inner, why) in enumerate(self._tensors(start, start + size), start):
                self._checked.append(self._judged(position, inner, why))
                release_garbage()
        pairs = list(zip(self._made, self._checked, strict=True))
        return {name: tuple(call for one, call in pairs if one.call.method == name) for name in self._methods}

    def _tensors(self, start: int, stop: int) -> Iterator[tuple[InnerValues, str | None]]:
        """Each is dropped once it is taken, which frees the memory that reading it has used."""
        # The call before shows what a change of size does to a program without state.
        first, own, why = 0 if self._has_state else max(start - 1, 0), self._made[start:stop], None
        calls = [(one.job, saved_values(one.call.path)) for one in self._made[first:stop]]
        try:
            logged = tensors_from_a_copy(self._runner, calls, unwanted=start - first)
        except (NoValues, internals.Incompatible) as error:
            logged, why = [MethodCall() for _ in own], str(error)
        inners = []
        for one, call in zip(own, logged, strict=True):
            if why or not self._methods[one.call.method].is_random:
                call.outputs = saved_values(one.outputs)
            inners.append(InnerValues(self._tappings[one.call.method], call, self._lowered.tolerance))
        del calls, logged, call
        for tapping in self._tappings.values():
            tapping.tap([inner for inner in inners if inner.tapping is tapping])
        while inners:
            yield inners.pop(0), why

    def _judged(self, position: int, inner: InnerValues, why: str | None) -> CheckedCall:
        made = self._made[position]
        name, values = made.call.method, self._methods[made.call.method]
        if position % (len(self._made) // _PROGRESS_LINES + 1) == 0:
            self._runner.settings.on_stage(f"checking call {made.call.number} of {len(self._lowered.calls)}")
        reference = values.reference(saved_values(made.call.path), state := self._states[name])
        found, left = values.compared(reference, inner.ran, None if why else inner)
        self._pass_on(name, left)
        buffers = values.program.graph_signature.inputs_to_buffers
        carried = tuple(node for node, buffer in buffers.items() if buffer in state and position)
        # The transformed graph can only tell whether a pass is to blame.
        of_transformed_graph = values.of_transformed_graph(reference) if found.mismatches else ValueComparison()
        found = replace(with_reason(found, why), carried=carried)
        return CheckedCall(
            made.call.number, made.timing, found, of_transformed_graph, inner.found, self._errors.of(position)
        )

    def _pass_on(self, method: str, left: State) -> None:
        for other, state in self._states.items():
            own = {name: one for name, one in left.items() if other == method or other in self._shared.get(name, ())}
            self._states[other] = {**state, **own}

    def _measured(self, position: int) -> tuple[Method, MethodCall, Mapping[int, torch.Tensor]]:
        """A call's tensors are not kept, so it runs again when someone asks for the errors of its layers."""
        [(inner, why)] = self._tensors(position, position + 1)
        if why:
            raise NoValues(why)
        inner.judge_taps()
        return inner.tapping.method.in_call(self._checked[position]), inner.ran, inner.tensors
