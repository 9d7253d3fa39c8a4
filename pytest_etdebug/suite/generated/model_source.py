"""Writes the source of a model, and makes the model from it."""

import math
import random
import zlib
from typing import Any

from pytest_etdebug._util.own_source import executed
from pytest_etdebug.suite.generated.patterns import GROUPS, Piece, Shape

_LARGEST_TENSOR = 2048
_IMPORTS = """import torch
from torch import nn
from torch.nn import functional as F
"""
_BATCH_NORM = """

def batch_norm(channels):
    norm = nn.BatchNorm2d(channels)
    norm.running_mean.normal_()
    norm.running_var.uniform_(1, 3)
    return norm
"""
_MODEL = """

class Model(nn.Module):
    def __init__(self):
        super().__init__(){members}

    def forward(self, {arguments}):{lines}
        return {outputs}


torch.manual_seed({seed})
model, inputs = Model().eval(), ({inputs})
"""


def source_of(name: str) -> str:
    """Every choice depends on the name and on shapes, never on a value, so every machine makes the same."""
    return _Writer(name).source()


def made_from(source: str, name: str) -> tuple[Any, tuple[Any, ...]]:
    made = executed(source, name)
    return made["model"], made["inputs"]


class _Writer:
    def __init__(self, name: str) -> None:
        self._seed = zlib.crc32(name.encode())
        self._random = random.Random(name)
        self._shapes: dict[str, Shape] = {}
        self._unused: list[str] = []
        self._members: list[str] = []
        self._lines: list[str] = []
        self._scope: dict[str, Any] = {}
        exec(_IMPORTS + _BATCH_NORM, self._scope)

    def source(self) -> str:
        pick = self._random.choice
        shape = pick([(pick([1, 2]), pick([2, 3, 4]), pick([4, 6]), pick([4, 6]))] * 2 + [(2, 3, 8), (pick([1, 3]), 8)])
        arguments = ["x", "y"][: pick([1, 1, 2])]
        self._shapes, self._unused = dict.fromkeys(arguments, shape), list(arguments)
        for number in range(1, pick([4, 5, 6, 7, 8]) + 1):
            while not self._add(pick(pick(GROUPS)), number):
                pass
        outputs = [name for name in self._unused if name not in arguments]
        outputs += [pick(list(self._shapes)[len(arguments) :])] * (self._random.random() < 0.3)
        members, lines = ("".join(f"\n        {line}" for line in lines) for lines in (self._members, self._lines))
        return (_IMPORTS + _BATCH_NORM * ("batch_norm" in members)) + _MODEL.format(
            members=members,
            arguments=", ".join(arguments),
            lines=lines,
            outputs=", ".join(dict.fromkeys(outputs)),
            seed=self._seed,
            inputs="".join(f"torch.randn{shape}, " for _ in arguments).rstrip(),
        )

    def _add(self, piece: Piece, number: int) -> bool:
        names = list(self._shapes)
        x = self._random.choice(self._unused[-1:] * 3 + self._unused + names[-3:])
        shape = self._shapes[x]
        y = self._random.choice([name for name in names if self._shapes[name] == shape and name != x] or [x])
        sizes = {"c": shape[min(1, len(shape) - 1)], "w": shape[-1], "n": self._random.choice([2, 3, 4, 6])}
        if not piece.fits(shape):
            return False
        member = f"{'state' if piece.buffer else 'layer'}{number}"
        made = (piece.buffer or piece.layer).format(shape=list(shape), **sizes)
        scope = self._scope | {name: self._scope["torch"].zeros(self._shapes[name]) for name in (x, y)}
        scope["layer"] = made and eval(made, scope)
        result = tuple(eval(piece.code.format(x=x, y=y, layer="layer", **sizes), scope).shape)
        if math.prod(result) > _LARGEST_TENSOR:
            return False
        if made:
            self._members.append(
                f'self.register_buffer("{member}", {made})' if piece.buffer else f"self.{member} = {made}"
            )
        name = f"v{number}"
        self._lines.append(f"{name} = {piece.code.format(x=x, y=y, layer=f'self.{member}', **sizes)}")
        self._shapes[name] = result
        used = (x, y) if "{y}" in piece.code else (x,)
        self._unused = [*(other for other in self._unused if other not in used), name]
        return True
