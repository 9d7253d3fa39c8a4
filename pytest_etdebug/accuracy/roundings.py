"""The static quantization of each operator's result, as the record's graph has it."""

from dataclasses import dataclass

import torch
from torch import fx
from torch.export import ExportedProgram

from pytest_etdebug.readers.graphs import handle_of, op_name, operators_of


@dataclass(frozen=True)
class Rounding:
    quantize: fx.Node

    def __call__(self, tensor: torch.Tensor) -> torch.Tensor:
        scale, zero_point = self.quantize.args[1:3]
        return (self.quantize.target(tensor.float(), *self.quantize.args[1:]).float() - zero_point) * scale

    def keeps(self, tensor: torch.Tensor) -> bool:
        """Whether the tensor has been rounded in this way already."""
        return bool(tensor.is_floating_point() and torch.allclose(self(tensor), tensor.float()))

    @property
    def steps(self) -> set[fx.Node]:
        return {self.quantize, *self.quantize.users}


def roundings_of(program: ExportedProgram) -> dict[int, Rounding]:
    """By the handle of the operator."""
    steps = filter(_is_round_trip, operators_of(program))
    return {handle: Rounding(step) for step in steps if (handle := handle_of(step.args[0]))}


def _is_round_trip(node: fx.Node) -> bool:
    is_static = op_name(node.target) == "quantize_per_tensor" and len(node.all_input_nodes) == 1
    return is_static and all(op_name(user.target) == "dequantize_per_tensor" for user in node.users)
