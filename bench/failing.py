"""Prints, as JSON, the warm time of a failing Vulkan case and of its bare lowering."""

import json
import sys
import tempfile
import time
from pathlib import Path

import torch
import tuning  # noqa: F401
import workloads
from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner
from executorch.exir import to_edge_transform_and_lower

from pytest_etdebug.data.case import Case, Settings
from pytest_etdebug.pipeline import check_case
from pytest_etdebug.policy.policy import Policy


def ours(model, inputs):
    with tempfile.TemporaryDirectory() as folder:
        checked = check_case(Case(model, inputs, backend="vulkan"), Settings(), Policy(), Path(folder))
    assert "VulkanBackend.preprocess" in [cause.lead.culprit for cause in checked.causes]


def bare(model, inputs):
    to_edge_transform_and_lower(torch.export.export(model, inputs), partitioner=[VulkanPartitioner()]).to_executorch()


def seconds(work):
    started = time.perf_counter()
    work(*workloads.small("deep_mlp"))
    return time.perf_counter() - started


if __name__ == "__main__":
    _warming_up, warm = [(seconds(ours), seconds(bare)) for _ in range(2)]
    json.dump(warm, sys.stdout)
