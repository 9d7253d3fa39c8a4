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
