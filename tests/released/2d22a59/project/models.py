"""Small models for the examples."""

import torch
from torch import nn


class MLP(nn.Module):
    def __init__(self, hidden=8):
        super().__init__()
        self.fc1 = nn.Linear(4, hidden)
        self.fc2 = nn.Linear(hidden, 2)

    def forward(self, x):
        hidden = self.fc1(x)
        hidden = torch.relu(hidden)
        return self.fc2(hidden)


class CNN(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 3)
        self.norm = nn.BatchNorm2d(4)
        self.head = nn.Linear(36, 2)

    def forward(self, image):
        features = self.norm(self.conv(image)).relu()
        pooled = nn.functional.max_pool2d(features, 2, stride=2)
        return self.head(pooled.flatten(1))


class Attention(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.project = nn.Linear(width, 3 * width)

    def forward(self, tokens):
        query, key, value = self.project(tokens).chunk(3, dim=-1)
        scores = query.bmm(key.transpose(1, 2)) / query.shape[-1] ** 0.5
        return scores.softmax(-1).bmm(value)


class Fork(nn.Module):
    """XNNPACK has no cumsum, so its delegate ends in two outputs."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(4, 6)

    def forward(self, x):
        hidden = self.stem(x)
        left = hidden.tanh().cumsum(0)
        right = hidden.sigmoid().cumsum(1)
        return left, right
