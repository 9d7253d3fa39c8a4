"""What a correct kernel may get wrong beyond a few roundings. A backend adds its own rows, in its folder."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from pytest_etdebug.backends.blobs import declared_approximations
from pytest_etdebug.data.approximation import Approximation
from pytest_etdebug.readers.graphs import op_name
from pytest_etdebug.values.judge import precision_of, typical_size

_LONGEST_DRIFT = 0.05
_TERMS: dict[str, Callable[[Sequence[Any], Tensor], float]] = {
    "sum mean var var_mean linalg_vector_norm avg_pool2d _adaptive_avg_pool2d": lambda args, result: (
        args[0].numel() / result.numel()
    ),
    "cumsum _softmax _log_softmax": lambda args, result: args[0].shape[args[1]] if args[0].dim() else 1,
    "mm bmm matmul linear": lambda args, result: args[0].shape[-1],
    "addmm": lambda args, result: args[1].shape[-1],
    "convolution": lambda args, result: args[1][0].numel(),
}
"""How many terms each element of the result adds up."""
SUMS = " ".join(_TERMS).split()


def _dtype(node: Any, result: Tensor) -> torch.dtype:
    """A trial's result may be wider than the kernel's."""
    value = node.meta.get("val")
    return getattr(value[0] if isinstance(value, list | tuple) else value, "dtype", result.dtype)


def _of_a_running_sum(node: Any, args: Sequence[Any], result: Tensor) -> Tensor:
    terms = next(count for names, count in _TERMS.items() if op_name(node.target) in names.split())(args, result)
    dtype = _dtype(node, result)
    drift, fault = terms * torch.finfo(dtype).eps / 4, precision_of(dtype).fault
    own, typical = (_LONGEST_DRIFT, _LONGEST_DRIFT) if dtype.itemsize > 2 else (fault / 4, fault / 2)
    flushed = terms * torch.finfo(torch.promote_types(dtype, torch.float32)).tiny
    return (min(drift, own) * result.abs()).clamp(min=min(drift, typical) * typical_size(result) + flushed)


def _near_one(node: Any, args: Sequence[Any], result: Tensor) -> Tensor:
    return 4 * torch.finfo(_dtype(node, result)).eps * args[0].abs().nan_to_num(0, 0, 0).clamp(1, -math.log(1e-38))


def _of_another_formula(node: Any, args: Sequence[Any], result: Tensor) -> float:
    return precision_of(_dtype(node, result)).fault / 2 * typical_size(result)


_OF_ANY_KERNEL = (
    Approximation(SUMS, "a loop may round all terms alike, or flush them", _of_a_running_sum),
    Approximation(
        ["gelu", "elu", "tanh", "sin", "cos", "hardswish", "hardsigmoid", "_log_softmax"],
        "the usual formulas round a number near 1, however small the result is",
        _near_one,
    ),
    Approximation(
        ["native_group_norm", "native_layer_norm", "_native_batch_norm_legit"],
        "the portable kernels take the variance from the sum of squares",
        _of_another_formula,
    ),
)
_OF_UNKNOWN_BACKENDS = Approximation((), "a backend that declares nothing may use any formula", _of_another_formula)


@cache
def approximations(operator: str, backend: str | None) -> list[Approximation]:
    """``backend`` is the id of the delegate that runs the operator, if any does."""
    declared = declared_approximations(backend) if backend else ()
    rows = [row for row in (*_OF_ANY_KERNEL, *(declared or ())) if operator in row.operators]
    return [*rows, _OF_UNKNOWN_BACKENDS] if declared is None else rows
