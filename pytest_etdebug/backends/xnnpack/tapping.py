"""Makes a copy of a blob return the tensors inside it, and says whose value each of them is."""

from collections.abc import Iterator, Sequence

from executorch.backends.xnnpack.utils.xnnpack_constants import XNN_VALUE_FLAG_EXTERNAL_OUTPUT

from pytest_etdebug.backends.blobs import UnreadableBlob
from pytest_etdebug.backends.xnnpack import kinds, schema
from pytest_etdebug.backends.xnnpack.attribution import computed_handles, served_by
from pytest_etdebug.backends.xnnpack.blob import Blob
from pytest_etdebug.backends.xnnpack.decoding import tensor_of
from pytest_etdebug.backends.xnnpack.pairing import Pairing
from pytest_etdebug.data.delegate_contents import Tap, TappedCopy

# A dynamically quantized tensor can't be an output.
_DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16", "qint8": "int8", "quint8": "uint8"}
_MOST_ARGUMENTS = 4096
"""The runtime refuses a blob with more external values."""


def tapped(blob: bytes, pairing: Pairing, results: Sequence[str], arguments: int) -> list[TappedCopy]:
    if (room := _MOST_ARGUMENTS - arguments) <= 0:
        raise UnreadableBlob(f"its {arguments} inputs and outputs leave no room for another")
    positions, handles = list(_worth_tapping(pairing)), computed_handles(pairing)
    copies = []
    for start in range(0, len(positions), room):
        graph, taps, added = schema.unpacked(blob), [], 0
        tensors = {tensor.idOut: tensor for tensor in map(tensor_of, graph.xvalues)}
        for position in positions[start : start + room]:
            tensor = tensors[pairing.blob.nodes[position].outputs[0]]
            if tensor.flags:
                holder = results[tensor.externalId - arguments]
            else:
                holder = _holder(pairing, position)
                tensor.flags, tensor.externalId = XNN_VALUE_FLAG_EXTERNAL_OUTPUT, arguments + added
                graph.outputIds, added = [*graph.outputIds, tensor.idOut], added + 1
            layer = position if position in pairing.fused else served_by(pairing.blob, handles, position)
            taps.append(_tap(pairing, position, layer, tensor.externalId, holder))
        graph.numExterns = arguments + added
        copies.append(TappedCopy(schema.with_graph(blob, graph), taps))
    return copies


def _tap(pairing: Pairing, position: int, layer: int | None, argument: int, holder: str) -> Tap:
    node = pairing.blob.nodes[position]
    value = pairing.blob.values[node.outputs[0]]
    return Tap(
        node.kind,
        argument,
        holder,
        tuple(one.name for one in pairing.fused.get(-1 if layer is None else layer, ())) or (holder,),
        _confirmed(pairing, position),
        value.dims,
        _DTYPES.get(value.datatype, ""),
        value.scale,
        value.zero_point,
        may_be_nhwc=value.argument is None and len(value.dims) == 4,
    )


def _worth_tapping(pairing: Pairing) -> Iterator[int]:
    """What an inserted node gets wrong shows in the next tensor that is tapped."""
    for position, node in enumerate(pairing.blob.nodes):
        value = pairing.blob.values[node.outputs[0]]
        if value.argument is not None or (position in pairing.fused and _can_be_output(pairing.blob, position)):
            yield position


def _can_be_output(blob: Blob, position: int) -> bool:
    """A scalar has one dimension in the blob and none in the runtime, which then fails to return it."""
    node = blob.nodes[position]
    may_be_scalar = all(blob.values[value].dims in ((), (1,)) for value in (*node.inputs, *node.outputs))
    return blob.values[node.outputs[0]].datatype in _DTYPES and not may_be_scalar


def _holder(pairing: Pairing, position: int) -> str:
    last, value = pairing.fused[position][-1], pairing.blob.values[pairing.blob.nodes[position].outputs[0]]
    quantizers = [user for user in pairing.users_of(last) if user.op_name in kinds.QUANTIZERS]
    return (quantizers[0] if value.scale is not None and quantizers else last).name


def _confirmed(pairing: Pairing, position: int) -> tuple[int, ...]:
    """Its group's handles, and those of a node before it whose own tensor can't be had."""
    blob = pairing.blob
    untapped = [at for at in blob.producers[position] if not _can_be_output(blob, at)]
    groups = (pairing.groups.get(at, ()) for at in (*untapped, position))
    return tuple(dict.fromkeys(node.handle for group in groups for node in group if node.handle))
