"""The orders in which the runtime may run a blob's nodes.

That is the blob's own order, unless the CPU has no 16-bit kernel for some kind of node. Such a node then computes in
float32, as does all that follows from it. The runtime appends a Convert wherever the two types meet, and sorts the
nodes again: it sweeps through them until each has its operands.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from pytest_etdebug.backends.xnnpack.blob import Blob

_16_BIT = ("fp16", "bf16")
_TAKE_ANY_TYPE = ("StaticTranspose", "StaticReshape", "StaticSlice", "StaticConstantPad", "Copy", "Concatenate")
_MOST_GUESSES = 200


@dataclass(frozen=True)
class Turn:
    position: int
    converts: bool = False
    """It is not the node's own turn, but that of a Convert that was added for the node."""


Order = tuple[Turn, ...]


def orders_of(blob: Blob, bypassed: Mapping[int, int]) -> Iterator[Order]:
    """The blob's own comes first. ``bypassed`` maps the result of a node that its reader took in to its operand.

    Nothing says which kinds the CPU lacks, so each set of kinds that makes a difference is a guess.
    """
    everything = frozenset(node.kind for node in blob.nodes)
    guesses, orders = deque([frozenset[str](), everything]), set[Order]()
    tried = set(guesses)
    while guesses:
        order, native = _order_without(lacking := guesses.popleft(), blob, bypassed)
        if order not in orders:
            orders.add(order)
            yield order
        for guess in (lacking | {kind} for kind in sorted(native)):
            if guess not in tried and len(tried) < _MOST_GUESSES:
                tried.add(guess)
                guesses.append(guess)


def _order_without(lacking: frozenset[str], blob: Blob, bypassed: Mapping[int, int]) -> tuple[Order, set[str]]:
    """Also the kinds that then still run in 16 bits."""
    turns = [Turn(position) for position in range(len(blob.nodes))]
    sweeps: list[int] = []
    ready: dict[int, int] = {}  # for a value, the first sweep in which a node of the blob can read it
    widened, converted, native = set[int](), set[int](), set[str]()
    added: list[int] = []  # the sweep of each Convert
    for position, node in enumerate(blob.nodes):
        inputs = [bypassed.get(value, value) for value in node.inputs]
        narrow = [value for value in inputs if blob.values[value].datatype in _16_BIT and value not in widened]
        results = [value for value in node.outputs if blob.values[value].datatype in _16_BIT]
        results = [] if blob.ends_in_convert(position) else results
        is_idle = any(value in bypassed for value in node.outputs)
        may_fall_back = bool(narrow or results) and not (is_idle or _takes_any_type(blob, position))
        falls_back = (may_fall_back and node.kind in lacking) or not (is_idle or widened.isdisjoint(inputs))
        if may_fall_back and not falls_back:
            native.add(node.kind)
        # The runtime converts constants while it loads them.
        to_convert = [value for value in narrow if falls_back and not blob.is_constant(value)]
        sweeps.append(sweep := max((ready.get(value, 0) + (value in to_convert) for value in inputs), default=0))
        ready |= dict.fromkeys(node.outputs, sweep)
        if falls_back and not _changes_float_type(blob, position):
            widened.update(results)
            added += [sweep for value in results if blob.values[value].argument is not None]
            added += [ready.get(value, 0) for value in dict.fromkeys(to_convert) if value not in converted]
            converted.update(to_convert)
            turns += [Turn(position, converts=True)] * (len(blob.nodes) + len(added) - len(turns))
    return tuple(
        turn for _, turn in sorted(zip([*sweeps, *added], turns, strict=True), key=lambda pair: pair[0])
    ), native


def _takes_any_type(blob: Blob, position: int) -> bool:
    return blob.nodes[position].kind.startswith(_TAKE_ANY_TYPE) or _changes_float_type(blob, position)


def _changes_float_type(blob: Blob, position: int) -> bool:
    node = blob.nodes[position]
    datatypes = {blob.values[value].datatype for value in (*node.inputs, *node.outputs)}
    return node.kind == "Convert" and datatypes <= {"fp32", *_16_BIT}
