"""A blob as objects, and back."""

from dataclasses import replace
from typing import Any

from executorch.backends.xnnpack.serialization.xnnpack_graph_serialize import XNNHeader

from pytest_etdebug.backends.blobs import UnreadableBlob
from pytest_etdebug.backends.flatbuffer_classes import Schema, repacked

SCHEMA = Schema("executorch.backends.xnnpack.serialization", "XNNGraph", "XNNPACK")


def unpacked(blob: bytes) -> Any:
    """The blob's ``XNNGraph``."""
    header = _header(blob)
    return SCHEMA.unpacked(blob, header.flatbuffer_offset, header.flatbuffer_size)


def with_graph(blob: bytes, graph: Any) -> bytes:
    """A copy that has this graph, and the blob's constants."""
    header = _header(blob)
    packed = repacked(graph, blob, header.flatbuffer_offset)
    moved = replace(header, flatbuffer_size=len(packed), constant_data_offset=header.flatbuffer_offset + len(packed))
    return bytes(moved.to_bytes().ljust(header.flatbuffer_offset, b"\0") + packed + blob[header.constant_data_offset :])


def _header(blob: bytes) -> XNNHeader:
    try:
        return XNNHeader.from_bytes(blob[: XNNHeader.EXPECTED_LENGTH])
    except ValueError as error:
        raise UnreadableBlob("its header is not the one that the installed ExecuTorch writes") from error
