"""Whether a logged tensor is a reference tensor, given how precisely the reference can be known."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from pytest_etdebug.data.case import Tolerance

ALL_NAN = "they are all NaN, which proves nothing"
_RTOL = {torch.float64: 1e-6, torch.float16: 2e-2, torch.bfloat16: 8e-2}
_FLOAT32_RTOL = 1e-3
_QUANTIZED_RTOL = 5e-2
_CANCELLATION = 1e-2
_SAMPLE = 4096
_GLIMPSE = 4
_CHUNK = 2**20


@dataclass(frozen=True)
class Noise:
    """How far the runtime may have drifted since the last value that it logged."""

    rtol: float = 0.0
    magnitude: float = 0.0
    """Of the numbers that went in, since their rounding survives when they cancel."""
    step: float | None = None
    """The quantization step, if quantized."""

    def join(self, other: "Noise") -> "Noise":
        steps = [step for step in (self.step, other.step) if step is not None]
        return Noise(max(self.rtol, other.rtol), max(self.magnitude, other.magnitude), max(steps, default=None))


def rounding(tensor: Any) -> Noise:
    return Noise(_RTOL.get(tensor.dtype, _FLOAT32_RTOL), _typical(tensor)) if tensor.is_floating_point() else Noise()


def _typical(tensor: Any) -> float:
    """The median size of the non-zero elements, which a mask of huge numbers can't inflate."""
    sizes = tensor.reshape(-1)[:: tensor.numel() // _SAMPLE + 1].abs().float()
    sizes = sizes[(sizes > 0) & (sizes < 1e8)]
    return float(sizes.median()) if sizes.numel() else 0.0


def is_close(logged: Any, reference: Any, noise: Noise, tolerance: Tolerance, *, nan_matches: bool = False) -> bool:
    """``nan_matches`` is for a value's own node: kernels differ in how they pass NaN on."""
    if logged.shape != reference.shape:
        return False
    if logged.dtype == reference.dtype and torch.equal(logged, reference):
        return True
    if logged.is_complex() or reference.is_complex():
        return False
    if noise.step is not None and tolerance == Tolerance():
        if bool((logged.isnan() & ~reference.isnan()).any()) or not (nan_matches or is_informative(reference)):
            return False
        difference = (logged.double() - reference.double()).nan_to_num(0.0)
        allowed = _QUANTIZED_RTOL * _rms(reference.double().nan_to_num(0.0, 0.0, 0.0)) * reference.is_floating_point()
        return bool(_rms(difference) <= allowed + noise.step)
    rtol, atol = _tolerances(reference, noise, tolerance)
    for ours, theirs in zip(logged.reshape(-1).split(_CHUNK), reference.reshape(-1).split(_CHUNK), strict=True):
        close = torch.isclose(ours.double(), theirs.double(), rtol=rtol, atol=atol, equal_nan=True)
        if not bool((close | theirs.isnan() if nan_matches else close).all()):
            return False
    return True


def _tolerances(reference: Any, noise: Noise, tolerance: Tolerance) -> tuple[float, float]:
    exact = not reference.is_floating_point()
    rtol = tolerance.rtol if tolerance.rtol is not None else 0.0 if exact else noise.rtol
    if tolerance.atol is not None:
        return rtol, tolerance.atol
    return rtol, 0.0 if exact else rtol * (_typical(reference) + _CANCELLATION * noise.magnitude) + 1e-7


def glimpse(tensor: Any) -> list[float]:
    """A few of its elements."""
    return [] if tensor.is_complex() else tensor.reshape(-1)[:: tensor.numel() // _GLIMPSE + 1].double().tolist()


def sieve(reference: Any, noise: Noise, tolerance: Tolerance) -> Callable[[Sequence[float]], bool]:
    """A quick test of a glimpse. It passes every tensor that ``is_close`` does, and few others."""
    if noise.step is not None or reference.is_complex():
        return lambda seen: True
    rtol, atol = _tolerances(reference, noise, tolerance)
    bounds = [(due, 2 * (atol + rtol * abs(due))) for due in glimpse(reference)]
    return lambda seen: not any(abs(one - due) > bound for one, (due, bound) in zip(seen, bounds, strict=False))


def is_informative(tensor: Any) -> bool:
    """Any operator turns NaN into NaN, so a tensor of nothing else tells no two apart."""
    return not (tensor.numel() and tensor.is_floating_point() and bool(tensor.isnan().all()))


def is_rearranged(logged: Any, reference: Any, noise: Noise, tolerance: Tolerance) -> bool:
    if logged.numel() != reference.numel() or logged.is_complex() or reference.is_complex():
        return False
    ours, theirs = (tensor.reshape(-1).double().sort().values for tensor in (logged, reference))
    return is_close(ours, theirs, noise, tolerance)


def difference(logged: Any, reference: Any) -> str:
    if logged.shape != reference.shape:
        return f"its shape is {list(logged.shape)}, not {list(reference.shape)}"
    if not logged.numel() or logged.is_complex() or reference.is_complex():
        return "its elements differ"
    ours, theirs = logged.double().reshape(-1), reference.double().reshape(-1)
    same = (ours == theirs) | (ours.isnan() & theirs.isnan())
    worst = int((ours - theirs).abs().nan_to_num(torch.inf).masked_fill(same, 0).argmax())
    return f"element {worst} of {list(logged.shape)} is {float(ours[worst]):.6g}, not {float(theirs[worst]):.6g}"


def _rms(tensor: Any) -> float:
    return float(tensor.square().mean().sqrt())
