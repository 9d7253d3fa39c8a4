"""Takes the calls that a user gives, refuses those that don't fit the program, and saves the rest."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from pytest_etdebug._util.errors import ETDebugError, unknown
from pytest_etdebug._util.files import shown
from pytest_etdebug.data.calls import Call, SavedCall, SuiteCalls, shapes_of
from pytest_etdebug.data.lowered import Lowered
from pytest_etdebug.lowering import export
from pytest_etdebug.readers import programs, records
from pytest_etdebug.readers.input_bounds import InputBounds


def with_calls(lowered: Lowered, given: Any, kwargs: Mapping[str, Any] | None, folder: Path) -> Lowered:
    """``kwargs`` are the example's, if they are known apart from the program."""
    if isinstance(given, Mapping | torch.Tensor | str) or not isinstance(given, Iterable):
        raise ETDebugError(f"calls= takes a list of input tuples or of Call objects, not a {type(given).__name__}")
    try:
        with export.stage("reading the calls"):
            calls = saved(_fitted(lowered, given, kwargs), folder)
    except ETDebugError as error:
        if not isinstance(given, SuiteCalls):
            raise
        return replace(lowered, unmade_calls=f"the suite's later calls: {error}")
    if not calls:
        raise ETDebugError("there are no calls, so nothing would run; a generator gives its calls only once")
    firsts = {call.method: call.path for call in reversed(calls)}
    inputs = {**lowered.inputs, **{name: torch.load(path, weights_only=True) for name, path in firsts.items()}}
    return replace(lowered, inputs=inputs, calls=calls, calls_are_the_suites=isinstance(given, SuiteCalls))


def saved(calls: Iterable[tuple[int, str, Sequence[Any]]], folder: Path) -> tuple[SavedCall, ...]:
    """Each call is a number, a method and its flattened inputs."""
    found = []
    for number, method, inputs in calls:
        torch.save(export.cloned(list(inputs)), path := folder / f"call-{number}.inputs")
        found.append(SavedCall(number, method, path, shapes_of(inputs)))
    return tuple(found)


def read_inputs(path: Path) -> Any:
    try:
        return torch.load(path, weights_only=True, map_location="cpu")
    except OSError as error:
        raise ETDebugError(f"can't read the inputs {shown(path)}: {error.strerror or 'the file is damaged'}") from error
    except Exception as error:
        how = "torch.save((x, y), path), or a list of such tuples for several calls"
        raise ETDebugError(f"{shown(path)} holds no inputs; write them with {how}") from error


def as_calls(inputs: Any, program: Any) -> list[Any]:
    """What a file holds: one call's inputs if it fits as that, and else a list with each call's."""
    is_list = isinstance(inputs, list) or (type(inputs) is tuple and all(type(one) is tuple for one in inputs))
    is_one = not is_list or not programs.misfit_of_inputs(program, export.flatten(inputs))
    return [inputs] if is_one else list(inputs)


def _fitted(
    lowered: Lowered, given: Iterable[Any], kwargs: Mapping[str, Any] | None
) -> Iterator[tuple[int, str, list[Any]]]:
    edges = records.edge_programs(lowered.record)
    bounds = {name: InputBounds(edge, programs.plan_of(lowered.manager, name)) for name, edge in edges.items()}
    for number, one in enumerate(given, 1):
        call = one if isinstance(one, Call) else Call(one)
        name = call.method or ("forward" if "forward" in edges or len(edges) > 1 else next(iter(edges)))
        if name not in edges:
            advice = (
                unknown("method", name, edges) if call.method else f"give Call(inputs, method=), one of {list(edges)}"
            )
            raise ETDebugError(f"call {number} has no method to call: {advice}")
        examples: Mapping[str, Any] = (edges[name].example_inputs or ((), {}))[1] or {}
        own = dict(kwargs or examples if call.kwargs is None else call.kwargs)
        inputs = export.Exported(edges[name], export.arguments(call.inputs), own).flat_inputs
        if misfit := _misfit_of_keywords(edges[name], own) or bounds[name].misfit(inputs):
            raise ETDebugError(f"call {number} does not fit the method {name}: {misfit}")
        yield number, name, bounds[name].laid_out(inputs)


def _misfit_of_keywords(program: Any, kwargs: Mapping[str, Any]) -> str | None:
    taken = program.call_spec.in_spec.child(1).context or []
    return None if set(taken) == set(kwargs) else f"it has the keywords {list(kwargs)}, and the method takes {taken}"
