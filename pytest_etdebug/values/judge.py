"""Whether a tensor is the expected one, element by element. It knows nothing of graphs or backends.

An element is right if it is within a few roundings of the expected one. Else it is compared with the trials, which are
other results that a correct kernel could give. It is wrong if it lies far outside their spread.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pytest_etdebug.data.case import Tolerance

MARGIN = 4
"""How many times the trials' spread an element may be off."""
ALL_NAN = "they are all NaN, which proves nothing"
_NAN = "NaN came in, and kernels differ in how they spread it"
_CHUNK, _SAMPLE = 2**18, 4099
_MASK, _HUGE = -5e3, 1e8


class Precision(NamedTuple):
    """Both are shares of a tensor's RMS."""

    rounding: float
    fault: float
    """A fault of this size is never passed as right."""


_PRECISIONS = {
    torch.float64: Precision(1e-12, 1e-6),
    torch.float32: Precision(2e-5, 1e-3),
    torch.float16: Precision(2**-9, 2e-2),
    torch.bfloat16: Precision(2**-6, 1e-1),
}


@dataclass(frozen=True)
class Expected:
    tensor: Tensor
    step: float = 0.0
    """Of a quantization whose rounding may tip."""
    approximate: bool = False
    """Whether it may have been computed by another formula."""
    trials: Callable[[], Iterable[Tensor]] = tuple
    doubt: str = "rounding decides them on these inputs"
    """What to say if the trials are too far apart to tell."""
    takes_nan_for_infinity: Callable[[], bool] = bool


@dataclass(frozen=True)
class Verdict:
    difference: str = ""
    """Empty unless an element is wrong."""
    undecided: str | None = None
    """Why most elements prove nothing."""
    not_finite: bool = False
    """A wrong element is NaN or infinite, where a number was expected."""


def precision_of(*dtypes: torch.dtype) -> Precision:
    floats = (_PRECISIONS.get(dtype, _PRECISIONS[torch.bfloat16]) for dtype in dtypes if dtype.is_floating_point)
    return max(floats, default=Precision(0, 0))


def judge(seen: Tensor, expected: Expected, tolerance: Tolerance = Tolerance()) -> Verdict:  # noqa: B008
    """A ``tolerance`` is the user's, as in ``torch.isclose``, and stands in place of our bound."""
    if seen.shape != expected.tensor.shape:
        return Verdict(f"its shape is {list(seen.shape)}, not {list(expected.tensor.shape)}")
    if seen.is_complex() != expected.tensor.is_complex():
        return Verdict(f"it is {seen.dtype}, not {expected.tensor.dtype}")
    if seen.dtype == expected.tensor.dtype and torch.equal(seen, expected.tensor):
        return Verdict()
    ours, theirs = _flat(seen), _flat(expected.tensor)
    size, precision = typical_size(theirs), precision_of(ours.dtype, theirs.dtype)
    rtol, atol = _bound(theirs.dtype, size, precision, expected, tolerance)
    chunks = zip(ours.split(_CHUNK), theirs.split(_CHUNK), strict=True)
    at = torch.cat([~torch.isclose(a.double(), b.double(), rtol, atol) for a, b in chunks]).nonzero().squeeze(1)
    got, wanted = ours[at].double(), theirs[at].double()
    is_nan, for_infinity = wanted.isnan(), wanted.isinf() & got.isnan()
    is_nan |= for_infinity & (bool(for_infinity.any()) and expected.takes_nan_for_infinity())
    off = _distance(got, wanted).masked_fill(is_nan, 0)

    noticeable, is_vague = max(precision.fault / 2 * size, 2 * expected.step), False
    spread, usual = torch.zeros_like(off), 0.0
    for trial in map(_flat, expected.trials() if off.any() else ()):
        # One trial can leave an element nearly unmoved, by chance.
        usual = max(usual, _usual_distance(trial, theirs))
        spread = torch.maximum(spread, _distance(trial[at].double(), wanted))
        if bool((off <= MARGIN * (spread + usual)).all()):
            is_noticeable = bool((off > (wanted.abs() * precision.fault / 16).clamp(min=noticeable)).any())
            is_vague = is_noticeable and 2 * MARGIN * usual >= noticeable
            break
    if (wrong := off > MARGIN * (spread + usual)).any():
        worst = int(off.masked_fill(~wrong, 0).argmax())
        place = f"element {int(at[worst]) // (1 + seen.is_complex())} of {list(seen.shape)}"
        not_finite = bool(wanted[worst].isfinite() & ~got[worst].isfinite())
        return Verdict(f"{place} is {float(got[worst]):.6g}, not {float(wanted[worst]):.6g}", None, not_finite)
    if is_nan.any() and 2 * int(is_nan.sum()) >= len(ours):
        return Verdict(undecided=ALL_NAN if bool(theirs.isnan().all()) else _NAN)
    return Verdict(undecided=expected.doubt if is_vague else None)


def _bound(
    dtype: torch.dtype, size: float, precision: Precision, expected: Expected, tolerance: Tolerance
) -> tuple[float, float]:
    if tolerance != Tolerance():
        rtol = precision.fault if tolerance.rtol is None else tolerance.rtol
        ours = rtol * size + 1e-7 + expected.step if dtype.is_floating_point else expected.step
        return rtol, ours if tolerance.atol is None else tolerance.atol
    if not dtype.is_floating_point:
        return 0.0, expected.step
    # Kernels may flush what is too small for float32, and float16 has few bits near zero.
    underflow = max(torch.finfo(torch.float32).tiny, 2 * torch.finfo(dtype).tiny * torch.finfo(dtype).eps)
    share = max(precision.rounding, precision.fault / 4 * expected.approximate)
    return precision.rounding, share * size + expected.step + underflow


def typical_size(tensor: Tensor) -> float:
    """The RMS, without masks and without what has overflowed."""
    squares = count = 0.0
    for chunk in tensor.reshape(-1).split(_CHUNK):
        ordinary = (numbers := chunk.double())[_is_ordinary(numbers)]
        squares, count = squares + float(ordinary.square().sum()), count + len(ordinary)
    return math.sqrt(squares / max(count, 1))


def _is_ordinary(numbers: Tensor) -> Tensor:
    return (numbers > _MASK) & (numbers < _HUGE)


def _usual_distance(trial: Tensor, expected: Tensor) -> float:
    moved, origin = (tensor[:: len(tensor) // _SAMPLE | 1].double() for tensor in (trial, expected))
    distances = _distance(moved, origin)[_is_ordinary(origin)]
    return float(distances.median()) if len(distances) else 0.0


def _distance(one: Tensor, other: Tensor) -> Tensor:
    return (one - other).abs().nan_to_num(math.inf, math.inf).masked_fill(one == other, 0)


def _flat(tensor: Tensor) -> Tensor:
    return (torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor).reshape(-1)
