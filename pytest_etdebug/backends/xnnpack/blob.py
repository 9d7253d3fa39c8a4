"""XNNPACK's serialized graph as plain values."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property


@dataclass(frozen=True)
class Value:
    dims: tuple[int, ...] = ()
    datatype: str = "fp32"
    """As the schema names it: ``qint8`` is quantized with a fixed scale, and ``qdint8`` dynamically."""
    argument: int | None = None
    """Its position among the delegate call's arguments, which are its inputs and then its outputs."""
    scale: float | None = None
    zero_point: int = 0


@dataclass(frozen=True)
class BlobNode:
    kind: str
    handle: int | None
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    clamps: bool = False
    """Whether an activation was fused into the node."""
    permutation: tuple[int, ...] = ()

    @property
    def only_moves_data(self) -> bool:
        return self.kind in ("StaticTranspose", "StaticReshape", "Copy", "Convert")


@dataclass(frozen=True)
class Blob:
    """Nodes are referred to by their position, and values by their id."""

    nodes: tuple[BlobNode, ...]
    values: Mapping[int, Value]

    @cached_property
    def producer(self) -> dict[int, int]:
        return {value: position for position, node in enumerate(self.nodes) for value in node.outputs}

    @cached_property
    def producers(self) -> list[list[int]]:
        return [[self.producer[value] for value in node.inputs if value in self.producer] for node in self.nodes]

    @cached_property
    def consumers(self) -> list[list[int]]:
        found = defaultdict(list)
        for position, producers in enumerate(self.producers):
            for producer in dict.fromkeys(producers):
                found[producer].append(position)
        return [found[position] for position in range(len(self.nodes))]

    def is_constant(self, value: int) -> bool:
        return value not in self.producer and self.values[value].argument is None

    def ends_in_convert(self, position: int) -> bool:
        """XNNPACK has no linear layer that gives bfloat16, so ExecuTorch's runtime defines one with a Convert."""
        node = self.nodes[position]
        datatypes = {self.values[value].datatype for value in (*node.inputs[:2], *node.outputs)}
        return node.kind == "FullyConnected" and datatypes == {"bf16"}

    def is_returned(self, position: int) -> bool:
        return any(self.values[value].argument is not None for value in self.nodes[position].outputs)
