"""For ``make survey``: wrong results that no model of the suite shows."""

import torch
from executorch import exir
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir.passes.constant_prop_pass import constant_prop_pass
from support.models import Fn, ramp

from pytest_etdebug import Backend


def test_nonzero(etdebug):
    etdebug.check(Fn(torch.nonzero), torch.ones(2, 2).triu(), snapshot=False)


def test_folded_transpose(etdebug):
    def lower(program):
        edge = exir.to_edge(program, generate_etrecord=True)
        constant_prop_pass(edge.exported_program())
        return edge.to_backend(XnnpackPartitioner()).to_executorch()

    etdebug.check(torch.nn.Linear(4, 4), ramp(2, 4), backend=Backend("folded", lower=lower), snapshot=False)
