"""The buffers that a program writes, as one call leaves them for the next."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

UNKNOWN = "they depend on state, and what the earlier calls left there can't be known"


@dataclass(frozen=True, eq=False)
class Buffer:
    tensor: torch.Tensor
    is_sure: bool = True
    """If false, the value is a guess, and a tensor that disagrees with it proves nothing."""
    is_lost: bool = False
    """Nothing is known but its shape."""


State = Mapping[str, Buffer]
"""By name. A buffer that is absent has the value that the program was exported with."""


def zeroed(program: Any, names: Collection[str]) -> dict[str, Buffer]:
    """The runtime starts a buffer that is written at zero, unless a pass has stored its value."""
    own = program.state_dict | program.constants
    return {name: Buffer(torch.zeros_like(own[name])) for name in names if name in own}


def lost(program: Any) -> dict[str, Buffer]:
    """The state after a call that we could not follow."""
    own = program.state_dict | program.constants
    return {name: Buffer(own[name], is_lost=True) for name in program.graph_signature.buffers_to_mutate.values()}


def without_guesses(state: State) -> State:
    return {name: one if one.is_sure else replace(one, is_lost=True) for name, one in state.items()}


def updates(program: Any) -> dict[str, torch.fx.Node]:
    """The node that has each buffer's new value. Emission takes those out of the graph's outputs."""
    specs, nodes = program.graph_signature.output_specs, program.graph.output_node().args[0]
    pairs = zip(specs, nodes, strict=True) if len(nodes) == len(specs) else ()
    return {spec.target: node for spec, node in pairs if spec.kind.name in ("BUFFER_MUTATION", "PARAMETER_MUTATION")}
