"""Runs a delegate's partition on the host, and holds each tensor that was tapped against its operator's value.

The run always goes on with the delegate's own tensor, right or wrong. So each operator is judged on the operands that
it really had: rounding does not build up, and one fault spoils no other operator.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch

from pytest_etdebug.data.case import Tolerance
from pytest_etdebug.data.inside import InnerValue, Tap
from pytest_etdebug.data.operators import Trait, has
from pytest_etdebug.readers.graphs import family, handle_of
from pytest_etdebug.runners.host import Host
from pytest_etdebug.values import closeness
from pytest_etdebug.values.closeness import Noise
from pytest_etdebug.values.noisy_host import NoisyHost

if TYPE_CHECKING:
    from torch.export import ExportedProgram

_GROSS, _GROSS_FOR_GELU = 4, 50
"""How many times the tolerance an approximation may be off. XNNPACK takes the exact GELU for the one with tanh."""


@dataclass(frozen=True)
class Tapped:
    values: tuple[InnerValue, ...]
    tensors: Mapping[int, torch.Tensor]
    """For a handle, the last tensor under it, dequantized and in the model's layout."""


def judged(
    partition: "ExportedProgram",
    inputs: Sequence[Any],
    tensors: Mapping[Tap, torch.Tensor],
    returned: Sequence[Tap],
    tolerance: Tolerance,
) -> Tapped:
    """A value that is only slightly off is wrong only if nothing else explains why a ``returned`` one is."""

    def replayed(taps: Mapping[Tap, torch.Tensor]) -> "_TapReplay":
        for careful in (False, True):
            replay = _TapReplay(partition, taps, returned, tolerance, careful=careful)
            replay.interpret(inputs)
            if not any(value.difference for value in replay.values):
                break
        return replay

    replay = replayed(tensors)
    values = replay.values
    if replay.slight:
        has_gross = any(value.difference and value.tap not in replay.slight for value in values)
        if has_gross or not any(value.difference for value in replayed({t: tensors[t] for t in returned}).values):
            excuse = "the backend approximates them, which does not show in its outputs"
            values = [InnerValue(v.tap, unchecked=excuse) if v.tap in replay.slight else v for v in values]
    return Tapped(tuple(values), replay.by_handle)


def outputs_on_the_host(
    partition: "ExportedProgram", inputs: Sequence[Any], logged: Sequence[torch.Tensor]
) -> list[torch.Tensor]:
    """Where one output feeds another, the host goes on from the logged one, as it does in the record's graph."""
    real, found = dict(zip(partition.graph.output_node().args[0], logged, strict=True)), {}
    for node, tensor in list(real.items()):  # each user of a quantized tensor has a dequantize of its own
        twins = (user for operand in node.all_input_nodes for user in operand.users if user not in real)
        real |= {
            twin: tensor for twin in twins if has(family(twin.target), Trait.DEQUANTIZES) and twin.target == node.target
        }

    class Following(Host):
        def run_node(self, node: torch.fx.Node) -> Any:
            value = self.compute(node)
            if node not in real:
                return value
            found[node] = value
            return real[node] if real[node].shape == value.shape else value

    Following(partition).interpret(inputs)
    return [found[node] for node in partition.graph.output_node().args[0]]


class _TapReplay(NoisyHost):
    def __init__(
        self,
        program: "ExportedProgram",
        tensors: Mapping[Tap, torch.Tensor],
        returned: Sequence[Tap],
        tolerance: Tolerance,
        *,
        careful: bool,
    ) -> None:
        super().__init__(program, keep=False, careful=careful)
        self._tensors, self._returned, self._tolerance = tensors, set(returned), tolerance
        self._taps: dict[str, list[Tap]] = defaultdict(list)
        for tap in tensors:
            self._taps[tap.holder.rpartition("/")[2]].append(tap)
        self._has_lost_track, self._is_xnnpack = False, any(tap.kind for tap in tensors)
        self._unquantized: dict[torch.fx.Node, torch.Tensor] = {}
        self.values: list[InnerValue] = []
        self.slight: set[Tap] = set()
        self.by_handle: dict[int, torch.Tensor] = {}

    def run_node(self, node: torch.fx.Node) -> Any:
        value = self._as_xnnpack_quantizes(node, self.compute(node))
        self.track(node, value)
        for tap in self._taps.get(node.name, ()):
            due = value if isinstance(value, torch.Tensor) else value[0]
            seen = self._judge(node, tap, due)
            if seen is None:
                self._has_lost_track = True
                continue
            if handle := handle_of(node):
                self.by_handle[handle] = _dequantized(seen, tap)
            value = self.adopt(node, value, [seen] if value is due else [seen, *value[1:]])
        return value

    def _as_xnnpack_quantizes(self, node: torch.fx.Node, value: Any) -> Any:
        """Asked for one dynamic scale, it takes one for each row or image. Beside an outlier that differs widely."""
        name = family(node.target) if self._is_xnnpack and node.op == "call_function" else ""
        if name == "quantize_per_tensor" and isinstance(node.args[1], torch.fx.Node):
            self._unquantized[node] = self.env[node.args[0]]
        if name != "dequantize_per_tensor" or (tensor := self._unquantized.get(node.args[0])) is None:
            return value
        dims = tuple(range(1, tensor.dim())) if any(family(u.target) == "convolution" for u in node.users) else -1
        span = tensor.amax(dims, keepdim=True).clamp(min=0) - tensor.amin(dims, keepdim=True).clamp(max=0)
        step = (span / 255).where(span > 0, 1)
        return ((tensor / step).round() * step).to(value.dtype)

    def _judge(self, node: torch.fx.Node, tap: Tap, due: torch.Tensor) -> torch.Tensor | None:
        """Gives the tapped tensor in the form of the host's, if it can take that form."""
        tensor, noise = self._tensors[tap], self.noise[node]
        if due.is_floating_point() and tap.scale is not None:
            tensor, noise = _dequantized(tensor, tap), replace(noise, step=max(tap.scale, noise.step or 0))
        forms = list(_layouts(tensor, due.shape, may_be_nhwc=tap.may_be_nhwc))
        if self._has_lost_track:
            self.values.append(InnerValue(tap, unchecked="an earlier tensor has the wrong shape"))
            return next(iter(forms), None)
        if not forms or tensor.is_floating_point() != due.is_floating_point():
            problem = closeness.difference(tensor, due) if not forms else f"it is {tensor.dtype}, not {due.dtype}"
            self.values.append(InnerValue(tap, problem))
            return None
        if (seen := next((form for form in forms if self._is_close(form, due, noise, tap)), None)) is not None:
            is_informative = closeness.is_informative(due)
            self.values.append(InnerValue(tap, unchecked=None if is_informative else closeness.ALL_NAN))
            return seen
        seen = min(forms, key=lambda form: float((form.float() - due.float()).nan_to_num(0, 0, 0).abs().mean()))
        if excuse := self.rounding_excuse(node, [seen], [due]) or self.overflow_excuse(node, [seen, due]):
            self.values.append(InnerValue(tap, unchecked=excuse))
            return seen
        not_finite = bool((due.isfinite() & ~seen.isfinite()).any())
        shown = seen.where(~seen.isfinite(), due) if not_finite else seen
        difference = closeness.difference(_dequantized(shown, tap), _dequantized(due, tap))
        self.values.append(InnerValue(tap, difference, not_finite))
        times = _GROSS_FOR_GELU if family(node.target) == "gelu" else _GROSS
        gross = Noise(noise.rtol * times, noise.magnitude, noise.step and noise.step * _GROSS)
        if closeness.is_close(seen, due, gross, Tolerance(), nan_matches=True):
            self.slight.add(tap)
        return seen

    def _is_close(self, seen: torch.Tensor, due: torch.Tensor, noise: Noise, tap: Tap) -> bool:
        """The user's tolerance was chosen for the outputs, so inside it can only widen ours."""
        if closeness.is_close(seen, due, noise, Tolerance(), nan_matches=True):
            return True
        return self._tolerance != Tolerance() and closeness.is_close(
            _dequantized(seen, tap), _dequantized(due, tap), noise, self._tolerance, nan_matches=True
        )


def _layouts(tensor: torch.Tensor, shape: torch.Size, *, may_be_nhwc: bool) -> Iterator[torch.Tensor]:
    """Nothing in a blob says whether a tensor is NHWC. One that is taken for the other shows in its user's value."""
    forms = [tensor.permute(0, 3, 1, 2), tensor] if may_be_nhwc and tensor.dim() == 4 else [tensor]
    for form in forms:
        if [size for size in form.shape if size != 1] == [size for size in shape if size != 1]:
            yield form.reshape(shape)


def _dequantized(tensor: torch.Tensor, tap: Tap) -> torch.Tensor:
    if tap.scale is None or tensor.is_floating_point():
        return tensor
    return (tensor.float() - tap.zero_point) * tap.scale
