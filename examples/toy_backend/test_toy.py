import pytest
import torch
import toy
from toy_build import standalone_runner


class Waves(torch.nn.Module):
    def forward(self, x):
        wave = (x.sin() + x).relu()
        return wave.cumsum(1).cos().exp()


INPUTS = (torch.linspace(-2, 2, 8).view(2, 4),)


@pytest.mark.parametrize("ids", ["int", "string"])
def test_toy(etdebug, ids):
    etdebug.check(Waves(), INPUTS, backend=toy.backend(ids))


def test_standalone_runner(etdebug):
    etdebug.check(Waves(), INPUTS, backend=toy.backend(), runner=standalone_runner(), snapshot=False)
