"""Refuses jobs that ExecuTorch's own runners can't do. They would abort without naming the cause."""

import torch

from pytest_etdebug.data.case import ReadyRunner, Runner
from pytest_etdebug.runners.command_files import declared_inputs
from pytest_etdebug.runners.jobs import Job, Refusal

_OWN_LIMIT = 4 * 2**30
_INT32_MAX = 2**31 - 1


def largest_debug_buffer(runner: Runner) -> int:
    return _INT32_MAX if isinstance(runner, ReadyRunner) else _OWN_LIMIT


def check_job(job: Job, runner: ReadyRunner) -> None:
    if runner.name == "example_runner" and job.weights:
        problem = "example_runner can't load weights from a .ptd file, and this program keeps its weights in one"
        raise Refusal(problem, "Use executor_runner, or keep the weights inside the program.")
    if runner.name != "executor_runner":
        return
    if job.inputs and "," in str(job.pte.parent):
        problem = f"executor_runner splits its inputs' paths at commas, and the folder {job.pte.parent} has one"
        raise Refusal(problem, "Choose another temporary folder, with TMPDIR or pytest's --basetemp.")
    for position, (given, declared) in enumerate(zip(job.inputs, declared_inputs(job), strict=True)):
        if isinstance(given, str):
            raise Refusal(f"executor_runner takes only tensors, numbers and None, and input {position} is a string")
        if isinstance(given, torch.Tensor) and (shape := tuple(given.shape)) != (bound := tuple(declared.sizes)):
            raise Refusal(
                f"executor_runner runs a method only at the upper bound of its dynamic shapes: input {position} has "
                f"the shape {shape}, and the bound is {bound}",
                "Give inputs of that shape, or use example_runner.",
            )
