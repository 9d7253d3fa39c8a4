"""Reads an emitted program: its instructions, the node behind each, and what running it needs."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from executorch.exir import memory, schema

from pytest_etdebug.data.capture import Instruction, Program, family_of
from pytest_etdebug.readers.graphs import Description, bodies, family, lowered_module

_ALIGNMENT = 64
_WIDE_TYPES = ("LONG", "DOUBLE", "COMPLEX64", "COMPLEX128")
_OWN_KERNELS = ("executorch_prim::et_view", "aten::copy_", "et_copy::")
_OTHER_KINDS = {schema.JumpFalseCall: "jump", schema.MoveCall: "move", schema.FreeCall: "free"}


def _plan(manager: Any, method: str) -> Any:
    return next(plan for plan in manager.executorch_program.execution_plan if plan.name == method)


def _calls(plan: Any) -> list[Any]:
    return [instruction.instr_args for instruction in plan.chains[0].instructions]


def read(manager: Any, method: str) -> Program:
    plan = _plan(manager, method)
    instructions = [_bare_instruction(plan, index, call) for index, call in enumerate(_calls(plan))]
    description = Description(manager.exported_program(method))
    # Emission keeps the graph's order, and adds instructions of its own for control flow and views.
    cursor = 0
    for node, names, results, in_body in description.calls:
        if node.target is memory.view or bodies(node):
            continue
        lowered = lowered_module(node)
        wanted = ("delegate", "") if lowered is not None else ("kernel", family(node.target))
        hinted = node.meta.get("debug_handle")
        start = hinted if not in_body and isinstance(hinted, int) and hinted >= cursor else cursor
        candidates = (instructions[index] for index in range(start, len(instructions)))
        found = next((i for i in candidates if (i.kind, i.family) == wanted), None)
        if found is None:
            continue
        if lowered is not None:
            kept = len(lowered.original_module.graph.output_node().args[0]) - len(results)
            found = replace(found, partition=names, results=results, kept_results=kept)
        else:
            found = replace(found, node=names[0], bookkeeping=hinted is None and found.op.startswith(_OWN_KERNELS))
        instructions[found.index] = replace(found, in_body=in_body)
        cursor = found.index + 1
    return Program(tuple(instructions), description.graph)


def _bare_instruction(plan: Any, index: int, call: Any) -> Instruction:
    if isinstance(call, schema.DelegateCall):
        return Instruction(index, "delegate", "delegate", backend=plan.delegates[call.delegate_index].id)
    if isinstance(call, schema.KernelCall):
        kernel = plan.operators[call.op_index]
        op = f"{kernel.name}.{kernel.overload}" if kernel.overload else kernel.name
        return Instruction(index, "kernel", op, family_of(op), bookkeeping=True)
    kind: Any = _OTHER_KINDS[type(call)]
    return Instruction(index, kind, kind, bookkeeping=True)


def _tensors(plan: Any, ids: list[int]) -> Iterator[Any]:
    for value in (plan.values[index].val for index in ids):
        if isinstance(value, schema.Tensor):
            yield value
        elif isinstance(value, schema.TensorList):
            yield from _tensors(plan, value.items)


def _logged_tensors(plan: Any) -> Iterator[Any]:
    """A kernel logs its result, which is its last argument; a delegate logs all; then come the outputs."""
    for call in _calls(plan):
        if isinstance(call, schema.KernelCall | schema.DelegateCall):
            yield from _tensors(plan, call.args if isinstance(call, schema.DelegateCall) else call.args[-1:])
    yield from _tensors(plan, plan.outputs)


def debug_buffer_size(manager: Any, method: str, *, delegates_log: bool) -> int:
    """Enough for one pass over the instructions. A loop needs more, which the runner finds out."""
    size = sum(
        math.prod(tensor.sizes) * (8 if tensor.scalar_type.name in _WIDE_TYPES else 4) + _ALIGNMENT
        for tensor in _logged_tensors(_plan(manager, method))
    )
    for node in manager.exported_program(method).graph.nodes if delegates_log else ():
        if (lowered := lowered_module(node)) is not None:
            values = [inner.meta.get("val") for inner in lowered.original_module.graph.nodes]
            tensors = [value for value in values if isinstance(value, torch.Tensor)]
            size += sum(t.numel() * t.element_size() + _ALIGNMENT for t in tensors if isinstance(t.numel(), int))
    return int(size) + 64 * _ALIGNMENT


def unloggable(manager: Any, method: str) -> tuple[str, str] | None:
    """The known defect that logging this program's values is expected to meet, and what causes it."""
    plan = _plan(manager, method)
    if any(isinstance(plan.values[index].val, schema.Null) for index in plan.outputs):
        return "unloggable-output", "a None output"
    for tensor in _logged_tensors(plan):
        name = tensor.scalar_type.name
        if name not in ("BYTE", "CHAR", "SHORT", "INT", "LONG", "FLOAT", "DOUBLE", "BOOL", "BITS16", "UINT16"):
            return "unloggable-dtype", f"{'float16' if name == 'HALF' else name.lower()} tensors"
    return None


def initialized_buffers(manager: Any, method: str) -> set[str]:
    """The mutable buffers that start with their value. The runtime starts all others at zero."""
    program = manager.exported_program(method)
    buffers = program.graph_signature.inputs_to_buffers
    found = {buffers[n.name] for n in program.graph.nodes if n.name in buffers and n.meta.get("et_init_buffer")}
    for node in program.graph.nodes:
        if (lowered := lowered_module(node)) is not None:
            found |= set(lowered.original_module.graph_signature.inputs_to_buffers.values())
    return found
