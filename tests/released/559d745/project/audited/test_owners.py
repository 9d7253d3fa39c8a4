import pytest
import torch
from executorch.exir import to_edge
from models import MLP
from passes import ReluToClamp


def transformed():
    return to_edge(torch.export.export(MLP(), (torch.ones(1, 4),))).transform([ReluToClamp(keep_meta=False)])


ON_IMPORT = transformed().to_executorch()


@pytest.fixture(scope="module")
def program():
    return transformed().to_executorch()


def test_shared(program):
    assert program.buffer


def test_never_emitted():
    assert transformed().methods == {"forward"}
