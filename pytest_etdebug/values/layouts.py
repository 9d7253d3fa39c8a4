"""The runtime copies an input's bytes without a look at their layout, so one in another layout arrives scrambled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch.export import ExportedProgram

from pytest_etdebug.readers.graphs import user_inputs

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_NAMES = {True: "contiguous", False: "channels-last"}
_MOST_TRIED = 4


@dataclass(frozen=True)
class Mixup:
    inputs: Sequence[object]
    """As the runtime would have read them."""
    problem: str


def mixups(program: ExportedProgram, inputs: Sequence[object], *, layouts_are_known: bool) -> Iterator[Mixup]:
    """Those worth a try. Where we don't know how the inputs were passed, any image may have had the other layout."""
    scrambled, problems = {}, {}
    for position, (node, given) in enumerate(zip(user_inputs(program), inputs, strict=False)):
        if not isinstance(given, torch.Tensor) or given.dim() not in _CHANNELS_LAST:
            continue
        is_plain = bool(node.meta["val"].is_contiguous())
        layouts = torch.contiguous_format, _CHANNELS_LAST[given.dim()]
        expected, other = (given.detach().clone(memory_format=layout) for layout in layouts[:: 1 if is_plain else -1])
        read = other.as_strided(expected.shape, expected.stride())
        if not torch.equal(read, given) and not (layouts_are_known and given.stride() == expected.stride()):
            scrambled[position] = read
            problems[position] = (
                f"input {position} ({node.name}) was passed in {_NAMES[not is_plain]} memory layout, "
                f"and the program was exported with it {_NAMES[is_plain]}"
            )
    singles = [] if layouts_are_known or len(scrambled) < 2 else [[position] for position in scrambled]
    for chosen in filter(None, [list(scrambled), *singles[:_MOST_TRIED]]):
        yield Mixup(
            [scrambled[position] if position in chosen else given for position, given in enumerate(inputs)],
            f"{'; '.join(problems[position] for position in chosen)}. The runtime reads it scrambled, which explains "
            "the values that it logged: pass it in the exported layout, or export with the other",
        )
