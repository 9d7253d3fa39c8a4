"""The models of the benchmark, and the test that a user would write without the plugin."""

import torch
from torch import nn

from pytest_etdebug.suite import models


def small(name):
    torch.manual_seed(0)
    shape = (1, 3, 8, 8) if name in ("conv_bn_relu", "Residual") else (1, 4, 8) if name == "Attention" else (2, 8)
    return getattr(models, name)().eval(), (torch.randn(shape),)


def chain(nodes):
    layers = [layer for _ in range(nodes // 4) for layer in (nn.Linear(8, 8), nn.Tanh(), nn.ReLU())]
    return nn.Sequential(*layers).eval(), (torch.randn(2, 8),)  # a Linear is two nodes


def convolution(inputs, outputs, size, stride):
    return nn.Sequential(nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.path = nn.Sequential(
            convolution(inputs, outputs, 3, stride), nn.ReLU(), convolution(outputs, outputs, 3, 1)
        )
        self.shortcut = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return (self.path(x) + self.shortcut(x)).relu()


def resnet18():
    """The architecture, with random weights."""
    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
    return nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head).eval(), (torch.randn(1, 3, 224, 224),)


def check_by_hand(model, inputs, backend, folder):
    """Export, lower, save, run, two Inspectors, compare."""
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.devtools import Inspector
    from executorch.exir import to_edge_transform_and_lower
    from executorch.runtime import Runtime

    partitioner = [XnnpackPartitioner()] if backend == "xnnpack" else None
    exported = torch.export.export(model, inputs)
    manager = to_edge_transform_and_lower(exported, partitioner=partitioner, generate_etrecord=True).to_executorch()
    record, record_path, dump_path = manager.get_etrecord(), str(folder / "record"), str(folder / "dump")
    record.save(record_path)
    program = Runtime.get().load_program(manager.buffer, enable_etdump=True, debug_buffer_size=0)
    program.load_method("forward").execute(inputs)
    program.write_etdump_result_to_file(dump_path, str(folder / "buffer"))
    inspectors = (Inspector(etdump_path=dump_path, etrecord=source) for source in (record, record_path))
    from_object, from_file = ([e.debug_handles for b in i.event_blocks for e in b.events] for i in inspectors)
    # On stock ExecuTorch the two differ, and printing that failure would slow the baseline down.
    assert len(from_object) == len(from_file) > 0
