"""Bugs that Vulkan's real runtime shows. Give it with ``--etdebug-library``."""

import pytest
import torch
from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner
from executorch.backends.vulkan.quantizer.vulkan_quantizer import VulkanQuantizer, get_symmetric_quantization_config
from support.models import Fn, ramp
from torch.nn import functional as F

from pytest_etdebug import Backend


@pytest.fixture
def check(etdebug):
    """Vulkan's wrong handles would fail every model, and are a row of their own."""
    allow = ["foreign-handle", "dangling-handle", "wrong-node"]
    return lambda model, *inputs: etdebug.check(model, inputs, backend="vulkan", allow=allow, snapshot=False)


@pytest.mark.parametrize("rows", [6, 8])
def test_softmax(check, rows):
    """Eight rows fill two work groups, and pass."""
    check(torch.nn.Softmax(-1), ramp(rows, 4))


def test_nearest(check):
    check(Fn(lambda x: F.interpolate(x, size=(6, 5))), ramp(1, 1, 4, 4))


@pytest.mark.parametrize("stride", [None, 2])
def test_stride(check, stride):
    """It passes if the stride is given."""
    check(Fn(lambda x: F.max_pool2d(x, 2, stride)), ramp(1, 1, 4, 4))


def test_buffer(check):
    check(Fn(lambda self, x: self.total.add_(x).sigmoid(), {"total": torch.zeros(2, 4)}), ramp(2, 4))


def test_logical_not(check):
    check(Fn(torch.logical_not), ramp(2, 4) > 0)


def test_dynamic_int8(etdebug):
    quantizer = VulkanQuantizer().set_global(get_symmetric_quantization_config(is_dynamic=True))
    backend = Backend("vulkan-int8", partitioner=VulkanPartitioner, quantizer=quantizer)
    etdebug.check(torch.nn.Linear(32, 8), ramp(4, 32), backend=backend, snapshot=False)


def test_roll(check):
    check(Fn(lambda x: x.roll(1, -1)), ramp(2, 4))
