"""Runs a program that we have changed, in place of the user's, to get more of its tensors."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from executorch.exir import schema

from pytest_etdebug.readers import internals
from pytest_etdebug.runners.chosen import ChosenRunner
from pytest_etdebug.runners.jobs import Job, Refusal, RunFailure, RunnerOutput

_SLACK = 256
"""Bytes after each tensor. Vector kernels read past the end."""


class NoValues(Exception):
    """Why a copy gave no tensors."""


class Arena:
    """Gives each tensor memory of its own, after the first ``size`` bytes of the planned memory."""

    def __init__(self, size: int = 0) -> None:
        self.size = size + -size % _SLACK

    def place(self, sizes: Sequence[int], dtype: torch.dtype) -> schema.AllocationDetails:
        high, low = divmod(self.size, 2**32)
        length = math.prod(sizes) * dtype.itemsize
        self.size += length + -length % _SLACK + _SLACK
        return schema.AllocationDetails(1, low, high)


def run_changed(
    program: schema.Program, named_data: Any, inputs: Sequence[Any], runner: ChosenRunner, original: Job
) -> RunnerOutput:
    """``named_data`` has the weights that its blobs refer to. A runner that returns no outputs logs all tensors."""
    manager = internals.with_program(original.manager, program, named_data)
    pte = original.pte.with_name(f"{original.stem}-copy.pte")
    job = Job(pte, pte.stem, original.method, None, inputs, original.weights, manager)
    try:
        if not runner.returns_outputs:
            job = replace(job, debug_buffer_size=2 * program.execution_plan[0].non_const_buffer_sizes[1])
            if reason := runner.why_no_values(job):
                raise NoValues(reason)
        with pte.open("wb") as file:
            manager.write_to_file(file)
        return runner.execute(job)
    except (RunFailure, Refusal) as failure:
        raise NoValues(f"a copy of it did not run: {str(failure).splitlines()[0]}") from failure
    finally:
        for path in pte.parent.glob(f"{pte.stem}.*"):  # what is mapped stays readable
            path.unlink()
