"""The pieces that a generated model is made of.

Each is a line of ``forward``, in which ``{x}`` is a tensor, ``{y}`` another of its shape, and ``{layer}`` the module
that the piece names. Every piece keeps values near 1 in size, and away from the poles of its functions.
"""

from collections.abc import Callable
from dataclasses import dataclass

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Piece:
    """``{c}`` is the size of the second dimension, ``{w}`` that of the last, and ``{n}`` a small number."""

    code: str
    layer: str = ""
    fits: Callable[[Shape], bool] = lambda shape: True
    buffer: str = ""


def _is_image(shape: Shape) -> bool:
    return len(shape) == 4 and min(shape[2:]) >= 3


def _has_rows(shape: Shape) -> bool:
    return len(shape) >= 2


def _is_sequence(shape: Shape) -> bool:
    return len(shape) == 3 and shape[-1] >= 3


def _is_wide(shape: Shape) -> bool:
    return shape[-1] >= 4


def _is_even(shape: Shape) -> bool:
    return shape[-1] >= 2 and shape[-1] % 2 == 0


_ACTIVATIONS = (
    "{x}.relu()", "{x}.sigmoid()", "{x}.tanh()", "F.gelu({x})", "F.silu({x})", "F.elu({x})", "F.hardswish({x})",
    "F.hardtanh({x})", "F.leaky_relu({x})", "F.relu6({x})", "F.hardsigmoid({x})", "F.softplus({x})",
    "{x}.clamp(-0.5, 0.75)",
)  # fmt: skip
_ELEMENTWISE = (
    "{x}.sin()", "{x}.cos()", "{x}.abs()", "{x}.neg()", "{x}.atan()", "{x}.erf()", "{x}.tanh().exp()",
    "({x}.abs() + 1).log()", "{x}.abs().log1p()", "({x}.abs() + 0.5).sqrt()", "({x}.square() + 1).rsqrt()",
    "({x}.abs() + 1).reciprocal()", "{x}.tanh().pow(3)", "{x}.tanh().expm1()", "{x} * 0.5 + 0.25", "1 - {x}",
    "{x} / 3", "{x}.clone()", "{x} + {x}.floor() * 0.125", "{x}.masked_fill({x} > 0.3, 0.1)",
)  # fmt: skip
_PAIRS = (
    "{x} + {y}", "{x} - {y} * 0.5", "{x} * {y}.tanh()", "{x} / ({y}.abs() + 1)", "torch.maximum({x}, {y})",
    "torch.minimum({x}, {y})", "torch.where({x} > 0.1, {x}, {y})", "torch.add({x}, {y}, alpha=0.5)",
    "({x} + {y}).relu()", "torch.cat([{x}, {y}], -1)", "torch.stack([{x}, {y}]).mean(0)", "{x} * {x}.sigmoid()",
)  # fmt: skip
_ALONG_ROWS = (
    "{x}.softmax(-1)", "{x}.log_softmax(-1)", "{x}.cumsum(-1) / {w}", "{x} - {x}.mean(-1, keepdim=True)",
    "{x} - {x}.amax(-1, keepdim=True)", "{x} + {x}.amin(-1, keepdim=True)", "{x} + {x}.sum(-1, keepdim=True) / {w}",
    "{x} * {x}.max(-1, keepdim=True).values.tanh()", "{x}.flip(-1)", "{x}.roll(1, -1)", "F.pad({x}, (1, {n}))",
)  # fmt: skip
_LAYOUTS = (
    "{x}.transpose(-1, -2)", "{x}.transpose(-1, -2).reshape({x}.shape)", "{x}.flatten(1)",
    "{x}.unsqueeze(1).transpose(1, -1).tanh().squeeze(-1)", "{x}.reshape(-1).sigmoid().view({x}.shape)",
    "{x}.unsqueeze(0).expand(2, *{x}.shape).sum(0) / 2", "{x} @ {x}.transpose(-1, -2).tanh() / {w}",
)  # fmt: skip
_CONVOLUTIONS = (
    "nn.Conv2d({c}, {n}, 3, padding=1)", "nn.Conv2d({c}, {n}, 1, bias=False)",
    "nn.Conv2d({c}, {c}, 3, padding=1, groups={c})", "nn.ConvTranspose2d({c}, {n}, 2)",
    "nn.Sequential(nn.Conv2d({c}, {n}, 3, padding=1), batch_norm({n}), nn.ReLU())",
    "nn.Sequential(nn.Conv2d({c}, {n}, 2), batch_norm({n}), nn.Hardtanh())",
    "nn.Sequential(nn.Conv2d({c}, {n}, 3, padding=1), nn.GroupNorm(1, {n}), nn.SiLU())", "batch_norm({c})",
    "nn.PReLU({c})",
)  # fmt: skip
_IMAGES = (
    "F.max_pool2d(F.pad({x}, (1, 1, 1, 1)), 2)", "F.avg_pool2d(F.pad({x}, (1, 0, 0, 1)), 2)",
    "F.avg_pool2d({x}, 3, 1, 1)", "F.max_pool2d({x}, 2, 1)", "{x} * F.adaptive_avg_pool2d({x}, 1).sigmoid()",
    "F.interpolate({x}, size=(5, 6), mode='bilinear')", "F.interpolate({x}, size=(6, 5))",
    "{x}.permute(0, 2, 3, 1).relu().permute(0, 3, 1, 2)", "{x}.permute(0, 2, 3, 1).flatten(1, 2)",
    "F.pad({x}, (1, 1, 1, 1), mode='reflect')", "{x}.mean((2, 3))",
)  # fmt: skip

GROUPS: tuple[tuple[Piece, ...], ...] = (
    tuple(map(Piece, _ACTIVATIONS)),
    tuple(map(Piece, _ELEMENTWISE)),
    tuple(map(Piece, _PAIRS)),
    tuple(Piece(code, fits=_is_wide) for code in _ALONG_ROWS),
    tuple(Piece(code, fits=_has_rows) for code in _LAYOUTS),
    tuple(Piece("{layer}({x})", layer, _is_image) for layer in _CONVOLUTIONS),
    tuple(Piece(code, fits=_is_image) for code in _IMAGES),
    (
        Piece("{layer}({x})", "nn.Linear({w}, {n})"),
        Piece("{layer}({x}).relu()", "nn.Linear({w}, {w}, bias=False)"),
        Piece("{layer}({layer}({x}).tanh())", "nn.Linear({w}, {w})"),
        Piece("{layer}({x} + torch.arange({w}) / 2)", "nn.LayerNorm({w})", _is_wide),
        Piece("{layer}({x})", "nn.RMSNorm({w}, eps=0.01)", _is_wide),
        Piece("{layer}({x})", "nn.Conv1d({c}, {n}, 3, padding=1)", _is_sequence),
        Piece("F.scaled_dot_product_attention({x}, {y}, {x})", fits=_is_image),
    ),
    (
        Piece("torch.cat({x}.split({w} // 2, -1)[::-1], -1)", fits=_is_even),
        Piece("torch.mul(*{x}.tanh().chunk(2, -1))", fits=_is_even),
        Piece("F.glu({x})", fits=_is_even),
        Piece("{x}[..., 1:]", fits=_is_wide),
        Piece("{x}.index_select(-1, torch.arange(3))", fits=_is_wide),
        Piece("{x}.topk(3).values", fits=_is_wide),
        Piece("{layer}.add_({x}).tanh()", buffer="torch.zeros({shape})"),
        Piece("{layer}.copy_({x}.sigmoid()) + {x}", buffer="torch.zeros({shape})"),
    ),
)
"""A group is drawn first, so that a small one gets its turn as often as a large one."""
