import pytest
import torch
from models import MLP
from passes import ReluToClamp


def test_relu_to_clamp(etdebug):
    etdebug.check_passes(MLP(), (torch.ones(1, 4),), [ReluToClamp()])


@pytest.mark.xfail(reason="shows a failure; see it with --runxfail", strict=True)
def test_dropped_meta(etdebug):
    etdebug.check(MLP(), (torch.ones(1, 4),), passes=[ReluToClamp(keep_meta=False)])
