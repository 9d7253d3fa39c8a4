"""What the calls in a device's dump may have left in the program's buffers."""

from collections.abc import Mapping
from dataclasses import replace

from pytest_etdebug.readers.dumps import MethodCall
from pytest_etdebug.readers.graphs import handle_of, op_name
from pytest_etdebug.runners.jobs import RunnerOutput
from pytest_etdebug.values.logged import logged_in
from pytest_etdebug.values.methods import MethodValues
from pytest_etdebug.values.state import Buffer, State, lost, updates


class StateHistory:
    """A record does not say whether a buffer starts at zero, or whether methods share it. So each is a candidate."""

    def __init__(self, methods: Mapping[str, MethodValues], ran: Mapping[str, RunnerOutput]) -> None:
        self._methods, self._count = methods, 0
        self._own = {name: _starts(values, ran[name].dump.has_loading) for name, values in methods.items()}
        self._written = {name: lost(values.program) for name, values in methods.items()}
        self._left_out = [name for name in methods if not ran[name].dump.calls or methods[name].method.synthetic]
        self._shared = {name: buffer for starts in self._own.values() for name, buffer in starts[0].items()}

    def before(self, number: int, method: str) -> list[State]:
        if number > self._count + 1:  # a call of a method that was not asked for came between
            self._shared |= {name: one for other in self._left_out for name, one in self._written[other].items()}
        self._count, own = number, self._own[method]
        by_others = {name for other, written in self._written.items() if other != method for name in written}
        names = by_others.intersection(self._methods[method].program.graph_signature.buffers)
        tensors = self._methods[method].program.state_dict | self._methods[method].program.constants
        shared = {n: one for n in names if (one := self._shared[n]).tensor.shape == tensors[n].shape}
        return [*own, {**own[0], **shared}] if shared else own

    def note(self, method: str, call: MethodCall, left: State | None) -> None:
        """``left`` is known if the reference has followed the call."""
        if call.timing.stopped_in is not None:
            left = self._written[method]
        left = _logged(self._methods[method], call) if left is None else left
        written = {name: left[name] for name in self._written[method]}
        self._own[method] = [written]
        self._shared |= written


def _starts(values: MethodValues, has_loading: bool) -> list[State]:
    """A dump that lacks the loading of its program may lack the first calls too."""
    stored = {name: Buffer(one.tensor) for name, one in lost(values.program).items()}
    starts = [values.start(), *([stored] if any(one.tensor.any() for one in stored.values()) else [])]
    return [{name: replace(one, is_sure=has_loading) for name, one in start.items()} for start in starts]


def _logged(values: MethodValues, call: MethodCall) -> State:
    """The new value of each buffer, where exactly one logged tensor can be it."""
    state = lost(values.program)
    logged = list(logged_in(values.method, call)) if state else []
    for name, node in updates(values.program).items():
        if name in state:
            expected = state[name].tensor
            found = [
                one
                for one in logged
                if handle_of(node) in one.handles and one.operator in (None, op_name(node.target))
                if (one.tensors[0].shape, one.tensors[0].dtype) == (expected.shape, expected.dtype)
            ]
            if len(found) == 1:  # a delegate's output may be that of any operator in it
                state[name] = Buffer(found[0].tensors[0], is_sure=found[0].operator is not None)
    return state
