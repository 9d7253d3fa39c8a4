"""The files that a command's placeholders stand for."""

import struct
from pathlib import Path

import numpy as np
import torch
from executorch.exir import schema
from executorch.exir.tensor import get_scalar_type
from flatbuffers.table import Table

from pytest_etdebug.readers.programs import plan_of
from pytest_etdebug.runners.jobs import Job, Refusal

_SCALAR_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}
_PLANS_SLOT = 6  # Program.execution_plan in ExecuTorch's program.fbs


def declared_inputs(job: Job) -> list[schema.KernelTypes]:
    """As the program has them. A dynamic size stands at its upper bound."""
    plan = plan_of(job.manager, job.method)
    return [plan.values[index].val for index in plan.inputs]


def raw_outputs(job: Job) -> list[torch.Tensor | None] | None:
    """As executor_runner writes them: only tensors, each as bare bytes. Those of another size can't be read."""
    if job.manager is None:
        return None
    plan, outputs = plan_of(job.manager, job.method), list[torch.Tensor | None]()
    for position, declared in enumerate(plan.values[index].val for index in plan.outputs):
        outputs.append(None)
        if isinstance(declared, schema.Tensor) and (path := job.file(f"output-{position}.bin")).exists():
            tensor = torch.empty_permuted(
                declared.sizes, declared.dim_order, dtype=get_scalar_type(declared.scalar_type)
            )
            if path.stat().st_size == tensor.nbytes:
                tensor.permute(declared.dim_order).view(-1).view(torch.uint8).numpy()[:] = np.fromfile(path, np.uint8)
                outputs[-1] = tensor
            path.unlink()
    return outputs if any(output is not None for output in outputs) else None


def program_with_method_first(job: Job) -> Path:
    """For a runner that can't be told the method, and so runs the first."""
    assert job.manager is not None
    position = [plan.name for plan in job.manager.executorch_program.execution_plan].index(job.method)
    if position == 0:
        return job.pte
    content = bytearray(job.pte.read_bytes())
    program = Table(content, struct.unpack_from("<I", content)[0])
    first = program.Vector(program.Offset(_PLANS_SLOT))
    entries = (first, first + 4 * position)
    for entry, plan in zip(entries, [program.Indirect(entry) for entry in reversed(entries)], strict=True):
        struct.pack_into("<I", content, entry, plan - entry)
    job.file("first.pte").write_bytes(content)
    return job.file("first.pte")


def raw_inputs(job: Job) -> list[str]:
    paths = [job.file(f"input{position}.bin") for position in range(len(job.inputs))]
    for path, value, declared in zip(paths, job.inputs, declared_inputs(job), strict=True):
        if type(value) in _SCALAR_TYPES:
            value = torch.tensor(value, dtype=_SCALAR_TYPES[type(value)])
        path.write_bytes(_memory(value, declared) if isinstance(value, torch.Tensor) else b"")
    return list(map(str, paths))


def bundled_program(job: Job) -> Path:
    from executorch.devtools import BundledProgram
    from executorch.devtools.bundled_program.config import MethodTestCase, MethodTestSuite
    from executorch.devtools.bundled_program.serialize import serialize_from_bundled_program_to_flatbuffer

    for position, value in enumerate(job.inputs):
        if not isinstance(value, torch.Tensor | bool | int | float):
            raise Refusal(f"a bundled program holds only tensors and numbers, and input {position} is {value!r}")
    case = MethodTestCase([value.detach() if isinstance(value, torch.Tensor) else value for value in job.inputs])
    bundled = BundledProgram(None, [MethodTestSuite(job.method, [case])], str(program_with_method_first(job)))
    # Bundling makes each tensor contiguous, and the runtime copies its bytes without a look at their order.
    [stored] = bundled.serialize_to_schema().method_test_suites[0].test_cases
    for entry, value, declared in zip(stored.inputs, job.inputs, declared_inputs(job), strict=True):
        if isinstance(value, torch.Tensor):
            entry.val.data, entry.val.dim_order = _memory(value, declared), list(declared.dim_order)
    job.file("bpte").write_bytes(serialize_from_bundled_program_to_flatbuffer(bundled))
    return job.file("bpte")


def _memory(tensor: torch.Tensor, declared: schema.KernelTypes) -> bytes:
    """Its bytes in the layout that the program was exported with."""
    order = list(declared.dim_order) if isinstance(declared, schema.Tensor) else []
    in_order = tensor.detach().permute(order) if len(order) == tensor.dim() else tensor.detach()
    return bytes(in_order.contiguous().reshape(-1).view(torch.uint8).numpy()) if tensor.numel() else b""
