"""Backends that lower all methods at once, and lowerings that we did not see."""

import pytest
import torch
import toy
from executorch.exir.backend.backend_details import BackendDetails
from executorch.exir.backend.partitioner import DelegationSpec
from support import passes
from support.models import Fn, ramp
from support.pipelines import edge_of, lowering, shared
from support.verdicts import errors


def compiled(program, specs, swaps):
    """Only the partition that has a cosine is damaged."""
    if swaps and "cos" in program.graph_module.code:
        passes.SwapsHandles()(program.graph_module)
    return STOCK(program, specs)


STOCK = toy.ToyBackend.preprocess


class AllAtOnce(BackendDetails):
    swaps = False

    @staticmethod
    def preprocess(program, specs):
        raise NotImplementedError

    @classmethod
    def preprocess_multimethod(cls, programs, specs):
        return {
            method: [compiled(*pair, cls.swaps) for pair in zip(parts, specs[method], strict=True)]
            for method, parts in programs.items()
        }


class Mixin:
    swaps = False

    @classmethod
    def preprocess(cls, program, specs):
        return compiled(program, specs, cls.swaps)


class OneByOne(Mixin, BackendDetails):
    """As CUDA's backend is written."""

    @classmethod
    def preprocess_multimethod(cls, programs, specs):
        return super().preprocess_multimethod(programs, specs)


def two_methods_on(backend):
    def lower(program):
        partitioner = toy.ToyPartitioner()
        partitioner.delegation = DelegationSpec(backend.__name__, partitioner.delegation.compile_specs)
        other = torch.export.export(Fn(lambda x: x.exp().tanh().sigmoid()), (ramp(3),))
        return edge_of({"forward": program, "other": other}, partitioner).to_executorch()

    return lowering(lower)


@pytest.mark.parametrize(("backend", "swaps"), [(AllAtOnce, True), (OneByOne, True), (AllAtOnce, False)])
@pytest.mark.quick("AllAtOnce-True", "OneByOne-True")
def test_a_pass_is_blamed_for_the_one_partition_that_it_damaged(etdebug, monkeypatch, backend, swaps):
    monkeypatch.setattr(backend, "swaps", swaps)
    model = Fn(lambda x: x.sin().cos().tanh().abs().exp().sigmoid().sin())

    run = etdebug.run(model, (ramp(3),), backend=two_methods_on(backend), runner="none")

    found = {(error.rule, error.method, error.instruction, error.culprit) for error in run.errors}
    assert found == ({("wrong-node", "forward", 0, "SwapsHandles")} if swaps else set())
    assert "wrong-node" not in run.unchecked


def test_a_delegate_that_was_lowered_unobserved_is_listed_as_unchecked(etdebug):
    run = etdebug.run(shared("chain", toy.ToyPartitioner), runner="none")

    assert (errors(run), run.unchecked["wrong-node"]) == ([], "inside ToyBackend: its preprocess was not observed")
