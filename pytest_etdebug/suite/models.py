"""The models of the built-in suite. ``cumsum`` splits partitions, since few backends take it."""

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn

from pytest_etdebug.readers import internals


def linear() -> Any:
    return nn.Linear(8, 4)


def mlp() -> Any:
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4))


def deep_mlp() -> Any:
    return nn.Sequential(*(layer for _ in range(6) for layer in (nn.Linear(8, 8), nn.Sigmoid())))


def conv_relu() -> Any:
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU())


def conv_bn_relu() -> Any:
    norm = nn.BatchNorm2d(4)
    # With its initial statistics it is nearly the identity, and its value could pass for the convolution's.
    norm.running_mean.normal_()
    norm.running_var.uniform_(2, 4)
    # Named, since XNNPACK in ExecuTorch 1.4 can't fuse weights whose names start with a digit.
    return nn.Sequential(OrderedDict(conv=nn.Conv2d(3, 4, 3), norm=norm, relu=nn.ReLU()))


def depthwise() -> Any:
    return nn.Sequential(nn.Conv2d(3, 3, 3, groups=3), nn.ReLU6(), nn.Conv2d(3, 4, 1))


def pooling() -> Any:
    return nn.Sequential(nn.MaxPool2d(2), nn.Tanh(), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(12, 2))


def layer_norm() -> Any:
    return nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 8), nn.GELU())


def embedding() -> Any:
    return nn.Sequential(nn.Embedding(10, 8), nn.Linear(8, 4), nn.Softmax(-1))


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(3, 3, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.conv(x).relu()).sigmoid()


class AddRelu(nn.Module):
    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return (x + y).relu()


class TwoPartitions(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.sin().cumsum(1).cos().exp()


class ThreePartitions(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        first = (x * x).sigmoid().cumsum(1)
        second = (first - x).tanh().cumsum(0)
        return (second + first).abs()


class LatePartition(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.cumsum(0).cumsum(1).sigmoid().neg()


class Diamond(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        top = x.sigmoid()
        return top.cumsum(1) * top.tanh()


class TwoOutputs(nn.Module):
    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        hidden = x * x.sigmoid()
        return hidden.tanh().cumsum(1), hidden.relu().cumsum(0)


class ThreeOutputs(nn.Module):
    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        first = x.sigmoid()
        second = first + x
        return second * first, first, second


class SplitCat(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        left, right = x.split(4, dim=1)
        return torch.cat([right.sigmoid(), left.relu()], dim=1)


class TopK(nn.Module):
    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        values, indices = x.sigmoid().topk(3)
        return values.tanh(), indices


class Attention(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value = (nn.Linear(8, 8) for _ in range(3))

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.scaled_dot_product_attention(self.query(x), self.key(x), self.value(x))


class Gated(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gate, self.up = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.silu(self.gate(x)) * self.up(x)


class GruStep(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.cell = nn.GRUCell(8, 4)

    def forward(self, x: Tensor, hidden: Tensor) -> Tensor:
        return self.cell(x, hidden)


class Scalars(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return (x * 2 + 0.5).sigmoid() / 3


class Views(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.view(4, 4).t().sigmoid().reshape(2, 2, 4).unsqueeze(0).tanh()


class LongChain(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        y = x
        for _ in range(4):
            y = (y.sigmoid() + x).tanh() * x
        return y


class Accumulator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("total", torch.zeros(2, 8))

    def forward(self, x: Tensor) -> Tensor:
        self.total.add_(x.sigmoid())
        return self.total * x


class Cache(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("rows", torch.zeros(4, 8))

    def forward(self, x: Tensor, position: Tensor) -> Tensor:
        self.rows.index_copy_(0, position, x.tanh())
        return self.rows.sum(0).sigmoid()


class TiedWeights(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.shared = nn.Linear(8, 8)

    def forward(self, x: Tensor) -> Tensor:
        return self.shared(self.shared(x).relu().cumsum(1))


class QuantizedAdd(nn.Module):
    """The pattern that PT2E quantization leaves, whichever quantizer a backend has."""

    def __init__(self) -> None:
        super().__init__()
        internals.define_quantize_operators()

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return _fake_quantized(_fake_quantized(x) + _fake_quantized(y))


def _fake_quantized(x: Tensor) -> Tensor:
    ops, parameters = torch.ops.quantized_decomposed, (0.05, 0, -128, 127, torch.int8)
    return ops.dequantize_per_tensor(ops.quantize_per_tensor(x, *parameters), *parameters)
