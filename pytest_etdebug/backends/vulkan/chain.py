"""Vulkan's row in the table of blob formats. A blob is a chain of operator calls, each with an id of the map."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from executorch.backends.vulkan.serialization.vulkan_graph_serialize import VulkanDelegateHeader

from pytest_etdebug.backends.blobs import Partition, UnreadableBlob
from pytest_etdebug.backends.flatbuffer_classes import Schema, numbers, repacked
from pytest_etdebug.backends.vulkan.rewrites import Rewrites
from pytest_etdebug.data.capture import DumpEvent
from pytest_etdebug.data.delegate_contents import InnerNode, Inside, Tap, TappedCopy
from pytest_etdebug.data.graph import Node
from pytest_etdebug.data.trace import Preprocess

_SCHEMA = Schema("executorch.backends.vulkan.serialization", "VkGraph", "Vulkan")
# An 8-bit tensor may be packed in a layout that no shader copies out.
_DTYPES = {"FLOAT32": "float32", "FLOAT16": "float16", "INT32": "int32", "INT64": "int64", "BOOL": "bool"}


def inside(partition: Partition, events: Sequence[DumpEvent]) -> Inside:
    """From the nodes that each id was made for, since the handles in Vulkan's map are wrong."""
    backend, seen = str(partition.call.backend), partition.call.preprocess
    if seen is None or not seen.nodes_by_id:
        return Inside(backend)
    rewrites, logged = _rewrites(partition, seen), {event.delegate_id for event in events}
    # A prepack runs only at load, so its early place must not decide the order of the layers.
    calls = [(key, seen.step.after.by_name[names[-1]]) for key, names in seen.nodes_by_id.items()]
    calls.sort(key=lambda call: call[1].op_name == "prepack")
    places = {node.name: place for place, (_, node) in enumerate(calls)}
    nodes = []
    for key, node in calls:
        handles, served = rewrites.computed_handles(node), rewrites.served_by(node)
        serves = places.get(served.name) if served and not handles else None
        nodes.append(InnerNode(node.op, handles, (key,) if key in logged else (), serves, key))
    return Inside(backend, tuple(nodes))


def tapped_copies(partition: Partition, arguments: int) -> list[TappedCopy]:
    seen, blob, results = partition.call.preprocess, partition.call.blob, partition.call.results
    if seen is None or not seen.nodes_by_id:
        raise UnreadableBlob("its preprocess was not observed")
    if (rewrites := _rewrites(partition, seen)).drops_quantizers:
        raise UnreadableBlob("Vulkan fuses or drops its quantize operators, so its tensors are not the graph's")
    header = _header(blob)
    graph = _SCHEMA.unpacked(blob, header.flatbuffer_offset, header.flatbuffer_size)
    outputs, taps = list(numbers(graph.outputIds)), []
    if len(outputs) != len(results) or any(call.nodeId not in seen.nodes_by_id for call in graph.chain):
        raise UnreadableBlob("its serialized graph has other outputs or operators than the graph that it was made from")
    returned, first = dict(zip(outputs, results, strict=True)), arguments - len(results)
    for call in graph.chain:
        node = seen.step.after.by_name[seen.nodes_by_id[call.nodeId][-1]]
        holders = rewrites.holders(node)
        for position, value in enumerate(_results_of(call, graph)):
            holder, tensor = returned.get(value) or holders.get(position), graph.values[value].value
            if holder and (dtype := _dtype(tensor)):
                if value not in outputs:
                    outputs.append(value)
                    tensor.memObjId = -1  # its own memory, which no later operator overwrites
                argument, dims = first + outputs.index(value), numbers(tensor.dims)
                tap = Tap(call.name.decode(), argument, holder, (), (), dims, dtype)
                taps.append(_with_operators(replace(tap, may_be_reshaped=value not in returned), rewrites, node))
    graph.outputIds = outputs
    return [TappedCopy(_with_graph(blob, graph), taps)]


def _results_of(call: Any, graph: Any) -> tuple[int, ...]:
    """As ids of values. The last argument is the result, or a list of them."""
    value = graph.values[call.args[-1]].value
    return numbers(value.items) if isinstance(value, _SCHEMA.classes.ValueListT) else (int(call.args[-1]),)


def _with_operators(tap: Tap, rewrites: Rewrites, node: Node) -> Tap:
    layer = node if node.name in rewrites.fused else rewrites.served_by(node) or node
    operators = tuple(one.name for one in rewrites.fused.get(layer.name, ())) or (tap.holder,)
    first = rewrites.first_steps.get(node.name, node)
    handles = tuple(dict.fromkeys(one.handle for one in rewrites.groups.get(first.name, ()) if one.handle))
    kind = tap.kind if first is node else f"{first.op} and {tap.kind}"
    return replace(tap, kind=kind, operators=operators, handles=handles)


def _rewrites(partition: Partition, seen: Preprocess) -> Rewrites:
    return Rewrites(partition.graph, partition.names, partition.call.results, seen.step.after)


def _dtype(value: Any) -> str | None:
    """``None`` if the value can't be copied out."""
    if not isinstance(value, _SCHEMA.classes.VkTensorT):
        return None
    own, staged = (_SCHEMA.name_in("VkDataType", one) for one in (value.datatype, value.stagingDatatype))
    if (own, staged) == ("FLOAT16", "FLOAT32"):
        raise UnreadableBlob("with force_fp16 its tensors have another precision than the graph's")
    return _DTYPES.get(str(own))


def _with_graph(blob: bytes, graph: Any) -> bytes:
    header = _header(blob)
    packed = repacked(graph, blob, header.flatbuffer_offset)
    moved = replace(header, flatbuffer_size=len(packed), bytes_offset=header.flatbuffer_offset + len(packed))
    return bytes(moved.to_bytes().ljust(header.flatbuffer_offset, b"\0") + packed + blob[header.bytes_offset :])


def _header(blob: bytes) -> VulkanDelegateHeader:
    try:
        return VulkanDelegateHeader.from_bytes(blob[: VulkanDelegateHeader.EXPECTED_LENGTH])
    except ValueError as error:
        raise UnreadableBlob("its header is not the one that the installed ExecuTorch writes") from error
