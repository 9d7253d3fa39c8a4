"""Each layer's part in the error of one call.

A layer's *deviation* is its real result less the float operator's on the same inputs. The float model with every
deviation added computes what the program did. With one left out, it shows what that layer costs at the output.

A coarse rounding is no fixed deviation: beside a mask it erases the scores, whatever they are. So it is done again in
each of those runs, and the deviation holds only the rest.
"""

import math
from collections.abc import Callable, Mapping, Sequence

import torch

from pytest_etdebug.accuracy.distance import distance
from pytest_etdebug.accuracy.float_graphs import FloatGraph, Rounding
from pytest_etdebug.accuracy.measured_call import MeasuredCall
from pytest_etdebug.data.measured_errors import Harm, LayerError
from pytest_etdebug.runners.reference_interpreter import InterpreterError

OnDeviation = Callable[[int, torch.Tensor, torch.Tensor, float], None]
"""Takes a handle, the real result, the float operator's, and the distance between them."""
_ROUNDING = 1e-5
"""An error that float32 alone explains."""
_COARSE = 0.1
"""The error from which a rounding counts as coarse."""
_WORK, _LEAST_RUNS, _MOST_RUNS = 2 * 10**10, 16, 256
"""Each effect takes a run. A large model gets them only for the layers that added most."""


def layer_errors(
    call: MeasuredCall, exact_activations: FloatGraph, roundings: Mapping[int, Rounding], output: int | None
) -> dict[int, LayerError]:
    """``output`` is the position of the worst one. Without it there are no effects."""
    so_far: dict[int, float] = {}

    def measure(handle: int, expected: torch.Tensor) -> None:
        if (actual := call.result(handle, expected)) is not None:
            so_far[handle] = distance(actual, expected)

    alone = call.run(measure)
    so_far = {handle: error for handle, error in so_far.items() if handle not in alone.random_handles}
    deviations: dict[int, torch.Tensor] = {}
    coarse: dict[int, Rounding] = {}

    def note_deviation(handle: int, actual: torch.Tensor, expected: torch.Tensor, error: float) -> None:
        rounding = roundings.get(handle)
        # The result was seen after the rounding only if another one leaves it as it is.
        is_rounded = rounding and error > _COARSE and torch.allclose(rounding(actual), actual)
        if rounding and is_rounded and distance(rounded := rounding(expected), expected) > _COARSE:
            coarse[handle], expected = rounding, rounded
        deviations[handle] = (actual - expected).where(expected.isfinite(), 0)

    added = _added(call, call.graph, None if output is None else note_deviation)
    effects: dict[int, float] = {}
    harms: dict[int, Harm] = {}
    if output is not None:
        runs = min(max(_WORK // alone.work, _LEAST_RUNS), _MOST_RUNS)
        suspects = sorted(deviations.keys() & added.keys(), key=lambda handle: (-added[handle], handle))[:runs]
        effects = {handle: 0.0 for handle, error in added.items() if error <= _ROUNDING}
        effects |= _effects(call, deviations, coarse, suspects, output, alone.outputs[output])
        harms = _harms(call, exact_activations, added, deviations)
    return {
        handle: LayerError(so_far.get(handle), added.get(handle), effects.get(handle), harms.get(handle))
        for handle in so_far | added
    }


def _added(call: MeasuredCall, graph: FloatGraph, on_deviation: OnDeviation | None) -> dict[int, float]:
    """Each layer goes on from the real results before it, so that errors don't add up."""
    added = {}

    def follow(handle: int, expected: torch.Tensor) -> torch.Tensor | None:
        if handle in call.rounded_for_readers or (actual := call.result(handle, expected)) is None:
            return None
        added[handle] = error = distance(actual, expected)
        if error == math.inf and not expected.isfinite().all():  # an earlier layer's overflow is not its own
            is_finite = expected.isfinite()
            added[handle] = error = distance(actual[is_finite], expected[is_finite])
        if on_deviation and error > _ROUNDING and expected.is_floating_point():
            on_deviation(handle, actual, expected, error)
        return None if torch.equal(actual, expected) else actual

    random = call.run(follow, graph).random_handles
    return {handle: error for handle, error in added.items() if handle not in random}


def _effects(
    call: MeasuredCall,
    deviations: Mapping[int, torch.Tensor],
    coarse: Mapping[int, Rounding],
    suspects: Sequence[int],
    output: int,
    expected: torch.Tensor,
) -> dict[int, float]:
    def error_without(exact: int | None) -> float | None:
        def deviate(handle: int, value: torch.Tensor) -> torch.Tensor | None:
            deviation = None if handle == exact else deviations.get(handle)
            if deviation is None or deviation.shape != value.shape:
                return None
            return (coarse[handle](value) if handle in coarse else value) + deviation

        try:
            actual = call.run(deviate).outputs[output]
        except InterpreterError:  # as when an index is computed from values that no real call has
            return None
        return distance(actual, expected) if actual.shape == expected.shape else None

    if (whole := error_without(None)) is None:
        return {}
    if whole == math.inf:  # each overflow alone is enough, so leaving one out may change nothing
        return {handle: math.inf for handle, deviation in deviations.items() if not deviation.isfinite().all()}
    errors = {handle: error_without(handle) for handle in suspects}
    return {handle: max(whole - error, 0.0) for handle, error in errors.items() if error is not None}


def _harms(
    call: MeasuredCall, graph: FloatGraph, added: Mapping[int, float], deviations: Mapping[int, torch.Tensor]
) -> dict[int, Harm]:
    """``graph`` has the program's own weights, so what a layer adds to it comes from its activations."""
    of_activations = _added(call, graph, None)
    harms: dict[int, Harm] = {}
    for handle in deviations.keys() & added.keys() & of_activations.keys():
        if not deviations[handle].isfinite().all():
            harms[handle] = "overflow"
        else:  # the two parts are independent, so their squares add up
            harms[handle] = "activations" if of_activations[handle] >= added[handle] / math.sqrt(2) else "weights"
    return harms
