"""Reads the handles that a backend keeps inside its own serialized graph."""

import struct

from flatbuffers import number_types
from flatbuffers.table import Table

from pytest_etdebug._util.errors import ETDebugError

_XNN_NO_HANDLE = 65535
_XNN_NODES_SLOT, _XNN_HANDLE_SLOT = 6, 8  # XNNGraph.xnodes and XNode.debug_handle in XNNPACK's schema.fbs


def handles_in(backend: str, blob: bytes) -> tuple[int, ...] | None:
    """One for each node, 0 where it has none. ``None`` for a format that we can't read."""
    if backend != "XnnpackBackend" or blob[4:8] != b"XH00":
        return None
    try:
        start, size = struct.unpack_from("<II", blob, 10)
        data = blob[start : start + size]
        graph = Table(data, struct.unpack_from("<I", data)[0])
        slot = graph.Offset(_XNN_NODES_SLOT)
        places = (graph.Vector(slot) + 4 * n for n in range(graph.VectorLen(slot) if slot else 0))
        nodes = (Table(data, graph.Indirect(place)) for place in places)
        handles = [node.GetSlot(_XNN_HANDLE_SLOT, 0, number_types.Uint32Flags) for node in nodes]
    except (struct.error, TypeError) as error:
        raise ETDebugError(f"XNNPACK's serialized graph does not decode: {error}") from error
    return tuple(0 if handle == _XNN_NO_HANDLE else handle for handle in handles)
