"""For ``make survey``: each pass in ExecuTorch's backends/transforms, on a model with the patterns they look for."""

import functools

import pytest
import torch
from support.passes import shared_passes
from torch import nn

PASSES = dict(shared_passes())


class Patterns(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 1), nn.ReLU6())
        self.pool = nn.Sequential(nn.ZeroPad2d(1), nn.MaxPool2d(2), nn.AvgPool2d(2))
        self.sequence, self.head = nn.Conv1d(4, 4, 1), nn.Linear(4, 4)

    def forward(self, x):
        image = self.image(x)
        rows = self.sequence(image.flatten(2)).permute(0, 2, 1).unsqueeze(0).clone()
        turned = rows.permute(0, 1, 3, 2).view(1, 4, 16).tanh()
        return self.head(rows.select(0, 0)).mean(1) * 2 + self.head(self.pool(image).view(1, 4)), turned


@functools.cache
def exported():
    torch.manual_seed(0)
    return torch.export.export(Patterns().eval(), (torch.randn(1, 2, 6, 6),))


@pytest.mark.parametrize("name", PASSES)
def test_pass(etdebug, name):
    etdebug.check_passes(exported(), (), [PASSES[name]])
