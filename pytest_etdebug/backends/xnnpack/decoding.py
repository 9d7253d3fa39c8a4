"""Turns a blob into plain values."""

from typing import Any

from executorch.backends.xnnpack.xnnpack_preprocess import DEFAULT_DEBUG_HANDLE

from pytest_etdebug.backends.blobs import UnreadableBlob
from pytest_etdebug.backends.flatbuffer_classes import numbers
from pytest_etdebug.backends.xnnpack import schema
from pytest_etdebug.backends.xnnpack.blob import Blob, BlobNode, Value

_UNREAD = -1
"""Stands for the result of a node that the installed schema lacks."""


def read(blob: bytes) -> Blob:
    graph = schema.unpacked(blob)
    values = {tensor_of(entry).idOut: _value(entry) for entry in graph.xvalues or ()} | {_UNREAD: Value()}
    return Blob(tuple(_node(entry, values) for entry in graph.xnodes or ()), values)


def tensor_of(entry: Any) -> Any:
    """A quantized tensor wraps a plain one."""
    if entry.xvalueUnion is None:
        raise UnreadableBlob("it has a kind of value that the installed ExecuTorch does not know")
    return getattr(entry.xvalueUnion, "tensorValue", entry.xvalueUnion)


def _value(entry: Any) -> Value:
    tensor, quantization = tensor_of(entry), getattr(entry.xvalueUnion, "quantParams", None)
    per_tensor = isinstance(quantization, schema.SCHEMA.classes.PerTensorQuantT)
    return Value(
        numbers(tensor.dims),
        (schema.SCHEMA.name_in("XNNDatatype", tensor.datatype) or "unknown").removeprefix("xnn_datatype_"),
        argument=tensor.externalId if tensor.flags else None,
        scale=getattr(quantization, "scale") if per_tensor else None,  # noqa: B009
        zero_point=getattr(quantization, "zeroPoint", 0),
    )


def _node(entry: Any, values: dict[int, Value]) -> BlobNode:
    handle = None if entry.debugHandle in (0, DEFAULT_DEBUG_HANDLE) else entry.debugHandle
    if entry.xnodeUnion is None:  # a later ExecuTorch wrote it, so its operands can't be read
        return BlobNode(f"Kind{entry.xnodeUnionType}", handle, (), (_UNREAD,), clamps=entry.outputMinMax is not None)
    # An operand that is left out, such as a bias, has an id that no value has.
    ids = {field: value for field, value in vars(entry.xnodeUnion).items() if field.endswith("Id") and value in values}
    kind = str(schema.SCHEMA.name_in("XNodeUnion", entry.xnodeUnionType)).removeprefix("XNN")
    inputs = tuple(value for field, value in ids.items() if not field.startswith("output"))
    outputs = tuple(value for field, value in ids.items() if field.startswith("output"))
    if not (inputs and outputs):
        raise UnreadableBlob(f"its {kind} node names a tensor that it does not have")
    permutation = numbers(getattr(entry.xnodeUnion, "perm", None))
    return BlobNode(kind, handle, inputs, outputs, clamps=entry.outputMinMax is not None, permutation=permutation)
