"""A delegate's call as it happened: what its backend was given, and the tensors that went in and came out."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from executorch.exir import schema

from pytest_etdebug.data.capture import Instruction
from pytest_etdebug.readers import programs
from pytest_etdebug.readers.graphs import lowered_module
from pytest_etdebug.runners.changed_programs import NoValues
from pytest_etdebug.runners.delegate_copies import Slot

if TYPE_CHECKING:
    from executorch.exir import ExecutorchProgramManager
    from executorch.exir.lowered_backend_module import LoweredBackendModule


@dataclass(frozen=True, eq=False)
class DelegateCall:
    instruction: Instruction
    delegate: schema.BackendDelegate
    lowered: "LoweredBackendModule"
    logged: list[torch.Tensor]
    """Its inputs, then its outputs."""
    slots: list[Slot | int]
    """The same, as the arguments of a copy."""

    @property
    def inputs(self) -> list[Any]:
        taken = self.slots[: -len(self.instruction.results)]
        return [slot.content if isinstance(slot, Slot) else slot for slot in taken]

    @property
    def outputs(self) -> list[torch.Tensor]:
        return self.logged[-len(self.instruction.results) :]


def call_of(
    manager: "ExecutorchProgramManager", method: str, instruction: Instruction, logged: list[Any]
) -> DelegateCall:
    plan = programs.plan_of(manager, method)
    call = plan.chains[0].instructions[instruction.index].instr_args
    if instruction.in_body:
        raise NoValues("it lies in a control-flow body")
    if instruction.kept_results:
        raise NoValues("it updates a buffer that it does not return")
    if len(logged) != len(call.args) or not all(isinstance(tensor, torch.Tensor) for tensor in logged):
        raise NoValues("the runtime did not log its inputs and outputs")
    slots: list[Slot | int] = []
    for position, (index, tensor) in enumerate(zip(call.args, logged, strict=True)):
        if isinstance(declared := plan.values[index].val, schema.Tensor):
            is_input = position < len(logged) - len(instruction.results)
            slots.append(Slot(tensor.dtype, declared.sizes, declared.dim_order, tensor if is_input else None))
        else:
            slots.append(int(tensor))
    name = instruction.partition[0].partition("/")[0]
    node = next(node for node in manager.exported_program(method).graph.nodes if node.name == name)
    return DelegateCall(instruction, plan.delegates[call.delegate_index], lowered_module(node), logged, slots)
