"""A blob as objects and back, through the classes that flatc makes of the wheel's schema."""

import functools
import importlib.resources
import re
import struct
import tempfile
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import flatbuffers
from executorch.backends.xnnpack import serialization
from executorch.backends.xnnpack.serialization.xnnpack_graph_serialize import CONSTANT_TENSOR_ALIGNMENT, XNNHeader

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug.backends.blobs import UnreadableBlob
from pytest_etdebug.readers import internals


@functools.cache
def classes() -> ModuleType:
    """ExecuTorch's own way, through JSON, rounds the scales of quantized tensors."""
    schema = importlib.resources.files(serialization) / "schema.fbs"
    with tempfile.TemporaryDirectory() as folder, importlib.resources.as_file(schema) as path:
        internals.run_flatc(["--python", "--gen-object-api", "--gen-onefile", "-o", folder, str(path)])
        source = Path(folder, "schema_generated.py").read_text()
    # flatc defines a union's creator under one capitalization, and calls it under another.
    source = re.sub(r"\w+Creator\b", lambda name: name[0].lower(), source)
    module = ModuleType("xnnpack_schema")
    exec(source, vars(module))
    return module


@functools.cache
def names_in(enumeration: str) -> dict[int, str]:
    members = vars(getattr(classes(), enumeration)).items()
    return {number: name for name, number in members if isinstance(number, int) and not name.startswith("_")}


def unpacked(blob: bytes) -> Any:
    """The blob's ``XNNGraph``."""
    header, data = _parts(blob)
    if len(data) < header.flatbuffer_size:
        raise ETDebugError("XNNPACK's serialized graph is truncated")
    if not classes().XNNGraph.XNNGraphBufferHasIdentifier(data, 0):
        raise UnreadableBlob(f"its version is {_identifier(data)!r}, which the installed ExecuTorch does not write")
    try:
        return classes().XNNGraphT.InitFromPackedBuf(data)
    except (struct.error, TypeError, ValueError) as error:
        raise ETDebugError(f"XNNPACK's serialized graph does not decode: {error}") from error


def with_graph(blob: bytes, graph: Any) -> bytes:
    """A copy that has this graph, and the blob's constants."""
    (header, data), builder = _parts(blob), flatbuffers.Builder()
    builder.Finish(graph.Pack(builder), _identifier(data).encode())
    packed = bytes(builder.Output())
    padded = packed + bytes(-len(packed) % CONSTANT_TENSOR_ALIGNMENT)
    moved = replace(header, flatbuffer_size=len(packed), constant_data_offset=header.flatbuffer_offset + len(padded))
    return bytes(moved.to_bytes().ljust(header.flatbuffer_offset, b"\0") + padded + blob[header.constant_data_offset :])


def _parts(blob: bytes) -> tuple[XNNHeader, bytes]:
    try:
        header = XNNHeader.from_bytes(blob[: XNNHeader.EXPECTED_LENGTH])
    except ValueError as error:
        raise UnreadableBlob("its header is not the one that the installed ExecuTorch writes") from error
    return header, blob[header.flatbuffer_offset : header.flatbuffer_offset + header.flatbuffer_size]


def _identifier(data: bytes) -> str:
    return bytes(flatbuffers.util.GetBufferIdentifier(data, 0)).decode(errors="replace")
