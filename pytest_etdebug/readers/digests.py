"""Short digests of tensors, to tell whether their contents differ."""

import math
import zlib

import torch
from torch.export import ExportedProgram
from torch.utils.weak import WeakIdKeyDictionary

from pytest_etdebug.readers import internals

_ALWAYS_READ_WHOLE = 1 << 14
_LONGEST_STEP = 1021


def digest(tensor: torch.Tensor) -> str:
    return f"{tensor.dtype} {list(tensor.shape)}" + (f" {_checksum(tensor)}" if _has_storage(tensor) else "")


class WeightDigests:
    """Cheap enough to ask before and after every pass: a large tensor is read again only if it may have changed."""

    def __init__(self) -> None:
        self._known = WeakIdKeyDictionary()

    def of(self, program: ExportedProgram) -> dict[str, int]:
        """By placeholder name. Only the contents count, so a copy of a weight is no change."""
        state = program.state_dict | program.constants
        named = ((spec.arg.name, state.get(spec.target)) for spec in program.graph_signature.input_specs)
        return {name: self._of_tensor(tensor) for name, tensor in named if _has_storage(tensor)}

    def _of_tensor(self, tensor: torch.Tensor) -> int:
        if tensor.numel() <= _ALWAYS_READ_WHOLE or tensor.layout != torch.strided or tensor.is_quantized:
            return _checksum(tensor)
        # torch does not count a write through ``.data`` or NumPy, so only the sample can show one.
        signs = tensor.data_ptr(), tensor.stride(), internals.write_count(tensor), _checksum(_sample(tensor))
        known: tuple[object, int] | None = self._known.get(tensor)
        if known is None or known[0] != signs:
            known = self._known[tensor] = signs, _checksum(tensor)
        return known[1]


def _has_storage(tensor: torch.Tensor) -> bool:
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_meta


def _sample(tensor: torch.Tensor) -> torch.Tensor:
    """Evenly spaced elements, among them at least one of each output channel and one of each input channel."""
    in_memory_order = tensor.detach().permute(sorted(range(tensor.dim()), key=tensor.stride, reverse=True)).squeeze()
    rows = len(in_memory_order)
    columns = tensor.numel() // rows
    longest = min(_LONGEST_STEP, rows, columns)
    return in_memory_order.reshape(-1)[:: next(step for step in range(longest, 0, -1) if math.gcd(step, columns) == 1)]


def _checksum(tensor: torch.Tensor) -> int:
    dense = tensor.detach().cpu()
    dense = dense.dequantize() if dense.is_quantized else dense.to_dense()
    flat = dense.resolve_conj().reshape(-1).contiguous()
    # A tensor of one element counts as contiguous with any stride, but can be viewed as bytes only with a stride of 1.
    return zlib.crc32(flat.as_strided((len(flat),), (1,)).view(torch.uint8).numpy() if len(flat) else b"")
