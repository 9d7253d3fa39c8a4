"""Runs changed copies of a method's delegates by themselves, on inputs that the runtime logged for the originals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from executorch.exir import schema
from executorch.exir.tensor import scalar_type_enum

from pytest_etdebug.readers import internals
from pytest_etdebug.runners.chosen import ChosenRunner
from pytest_etdebug.runners.jobs import Job, Refusal, RunFailure

_SLACK = 256
"""Bytes after each tensor. Vector kernels read past the end."""


class NoValues(Exception):
    """Why the values inside a delegate can't be had."""


@dataclass(frozen=True)
class Slot:
    """A tensor among the arguments of a call."""

    dtype: torch.dtype
    sizes: Sequence[int]
    dim_order: Sequence[int]
    content: torch.Tensor | None = None
    """Of an input."""


@dataclass(frozen=True)
class DelegateCopy:
    original: schema.BackendDelegate
    blob: bytes
    arguments: Sequence[Slot | int]
    """Its inputs, then its outputs. A number is a size."""


def run_copies(
    copies: Sequence[DelegateCopy], runner: ChosenRunner, original: Job, named_data: Any
) -> list[list[torch.Tensor]]:
    """The arguments of each copy's call, after it. ``named_data`` has the weights that the blobs refer to."""
    made = _Program()
    for one in copies:
        made.add(one)
    manager = internals.with_program(original.manager, made.program(original.method), named_data)
    pte = original.pte.with_name(f"{original.stem}-copy.pte")
    job = Job(pte, pte.stem, original.method, None, made.inputs, original.weights, manager, made.size)
    try:
        if reason := runner.why_no_values(job):
            raise NoValues(reason)
        with pte.open("wb") as file:
            manager.write_to_file(file)
        logged = runner.execute(job).dump.replayable_call.values
    except (RunFailure, Refusal) as failure:
        raise NoValues(f"a copy of it did not run: {str(failure).splitlines()[0]}") from failure
    finally:
        for path in pte.parent.glob(f"{pte.stem}.*"):  # what is mapped stays readable
            path.unlink()
    found = [logged.get((index, None), []) for index in range(len(copies))]
    if not all(is_complete(own, len(one.arguments)) for own, one in zip(found, copies, strict=True)):
        raise NoValues("the runner did not log the tensors of its copy")
    return found


def is_complete(logged: Sequence[Any], arguments: int) -> bool:
    return len(logged) == arguments and all(isinstance(tensor, torch.Tensor) for tensor in logged)


class _Program:
    """One method, which calls each copy once. No two tensors share their memory."""

    def __init__(self) -> None:
        self._values: list[schema.EValue] = []
        self._input_ids: list[int] = []
        self._calls: list[schema.Instruction] = []
        self._delegates: list[schema.BackendDelegate] = []
        self._blobs: list[schema.BackendDelegateInlineData] = []
        self.inputs: list[torch.Tensor] = []
        self.size = 0

    def add(self, one: DelegateCopy) -> None:
        first, index = len(self._values), len(self._calls)
        for slot in one.arguments:
            if isinstance(slot, Slot) and slot.content is not None:
                self._input_ids.append(len(self._values))
                self.inputs.append(
                    torch.empty_permuted(slot.sizes, slot.dim_order, dtype=slot.dtype).copy_(slot.content)
                )
            self._values.append(schema.EValue(self._placed(slot) if isinstance(slot, Slot) else schema.Int(slot)))
        self._calls.append(schema.Instruction(schema.DelegateCall(index, list(range(first, len(self._values))))))
        self._blobs.append(schema.BackendDelegateInlineData(one.blob))
        reference = schema.BackendDelegateDataReference(schema.DataLocation.INLINE, index)
        self._delegates.append(replace(one.original, processed=reference))

    def program(self, method: str) -> schema.Program:
        plan = schema.ExecutionPlan(
            name=method,
            container_meta_type=schema.ContainerMetadata("", ""),
            values=self._values,
            inputs=self._input_ids,
            outputs=[],
            chains=[schema.Chain(self._input_ids, [], self._calls, None)],
            operators=[],
            delegates=self._delegates,
            non_const_buffer_sizes=[0, self.size],
        )
        return schema.Program(0, [plan], [schema.Buffer(b"")], self._blobs, [], schema.SubsegmentOffsets(0, []))

    def _placed(self, slot: Slot) -> schema.Tensor:
        high, low = divmod(self.size, 2**32)
        length = math.prod(slot.sizes) * slot.dtype.itemsize
        self.size += length + -length % _SLACK + _SLACK
        return schema.Tensor(
            scalar_type=scalar_type_enum(slot.dtype),
            storage_offset=0,
            sizes=list(slot.sizes),
            dim_order=list(slot.dim_order),
            requires_grad=False,
            layout=0,
            data_buffer_idx=0,
            allocation_info=schema.AllocationDetails(1, low, high),
            # With dynamic shapes, a blob has the largest sizes.
            shape_dynamism=schema.TensorShapeDynamism.DYNAMIC_BOUND,
        )
