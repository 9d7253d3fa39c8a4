"""The static quantization of each operator's result, as the record's graph has it."""

from dataclasses import dataclass

import torch
from torch import fx
from torch.export import ExportedProgram

from pytest_etdebug.data.operators import Trait, has
from pytest_etdebug.readers.graphs import handle_of, op_name, operators_of, producer_of


@dataclass(frozen=True)
class Rounding:
    quantize: fx.Node
    steps: frozenset[fx.Node]
    """Its nodes, and those of the operators that pass its scale on, as a view or a pooling does."""

    def __call__(self, tensor: torch.Tensor) -> torch.Tensor:
        scale, zero_point = self.quantize.args[1:3]
        return (self.quantize.target(tensor.float(), *self.quantize.args[1:]).float() - zero_point) * scale

    def keeps(self, tensor: torch.Tensor) -> bool:
        """Whether the tensor has been rounded in this way already."""
        return bool(tensor.is_floating_point() and torch.allclose(self(tensor), tensor.float()))


def roundings_of(program: ExportedProgram) -> dict[int, Rounding]:
    """By the handle of the operator."""
    steps = {node: {node, *node.users} for node in operators_of(program) if _is_round_trip(node)}
    for quantize, own in reversed(steps.items()):
        inputs = producer_of(quantize.args[0]).all_input_nodes
        operands = [one for one in inputs if has(op_name(one.target), Trait.DEQUANTIZES)]
        if all(operand.args[1:3] == quantize.args[1:3] for operand in operands):
            for operand in operands:
                steps.get(operand.args[0], set()).update(own)
    handles = ((handle_of(producer_of(quantize.args[0])), quantize) for quantize in steps)
    return {handle: Rounding(quantize, frozenset(steps[quantize])) for handle, quantize in handles if handle}


def _is_round_trip(node: fx.Node) -> bool:
    is_static = op_name(node.target) == "quantize_per_tensor" and len(node.all_input_nodes) == 1
    return is_static and all(op_name(user.target) == "dequantize_per_tensor" for user in node.users)
