"""Each layer's part in the error of one call."""

import math

import torch
from torch.export import ExportedProgram

from pytest_etdebug.accuracy.distance import FLOAT32_ERROR, distance
from pytest_etdebug.accuracy.effects import Simulation
from pytest_etdebug.accuracy.float_graphs import FloatGraph, with_exact_activations
from pytest_etdebug.accuracy.measured_call import MeasuredCall
from pytest_etdebug.data.measured_errors import Harm, LayerError


def layer_errors(call: MeasuredCall, edge: ExportedProgram, output: int | None) -> dict[int, LayerError]:
    """``output`` is the position of the worst one. Without it there are no effects."""
    so_far: dict[int, float] = {}

    def measure(handle: int, expected: torch.Tensor) -> None:
        if (actual := call.result(handle, expected)) is not None:
            so_far[handle] = distance(actual, expected)

    alone = call.run(measure)
    so_far = {handle: error for handle, error in so_far.items() if handle not in alone.random_handles}
    added, overflowed = _added(call, call.graph)
    effects: dict[int, float] = {}
    harms: dict[int, Harm] = {}
    if output is not None:
        effects = {handle: 0.0 for handle, error in added.items() if error <= FLOAT32_ERROR}
        effects |= Simulation(call, edge, added).effects(output, alone.outputs[output])
        of_activations, _ = _added(call, with_exact_activations(edge))
        for handle in overflowed.keys() & added.keys() & of_activations.keys():
            harms[handle] = "overflow" if overflowed[handle] else _harm(added[handle], of_activations[handle])
    return {
        handle: LayerError(so_far.get(handle), added.get(handle), effects.get(handle), harms.get(handle))
        for handle in so_far | added
    }


def _added(call: MeasuredCall, graph: FloatGraph) -> tuple[dict[int, float], dict[int, bool]]:
    """Also, for each float result that has an error, whether it overflowed."""
    added, overflowed = {}, {}

    def measure(handle: int, actual: torch.Tensor, expected: torch.Tensor) -> None:
        added[handle] = error = distance(actual, expected)
        if error == math.inf and not (is_finite := expected.isfinite()).all():
            actual, expected = actual[is_finite], expected[is_finite]  # an earlier layer's overflow is not its own
            added[handle] = error = distance(actual, expected)
        if error > FLOAT32_ERROR and expected.is_floating_point():
            overflowed[handle] = error == math.inf and not actual.isfinite().all()

    random = call.follow(graph, measure).random_handles
    return {handle: error for handle, error in added.items() if handle not in random}, overflowed


def _harm(added: float, of_activations: float) -> Harm:
    """The weights' part and the activations' are independent, so their squares add up."""
    return "activations" if of_activations >= added / math.sqrt(2) else "weights"
