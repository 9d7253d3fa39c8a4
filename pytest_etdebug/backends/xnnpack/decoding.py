"""Turns a blob into plain values."""

from typing import Any

from executorch.backends.xnnpack.xnnpack_preprocess import DEFAULT_DEBUG_HANDLE

from pytest_etdebug.backends.blobs import UnreadableBlob
from pytest_etdebug.backends.xnnpack import schema
from pytest_etdebug.backends.xnnpack.blob import Blob, BlobNode, Value


def read(blob: bytes) -> Blob:
    graph = schema.unpacked(blob)
    values = {tensor_of(entry).idOut: _value(entry) for entry in graph.xvalues or ()}
    return Blob(tuple(_node(entry, values) for entry in graph.xnodes or ()), values)


def tensor_of(entry: Any) -> Any:
    """A quantized tensor wraps a plain one."""
    if entry.xvalueUnion is None:
        raise UnreadableBlob("it has a kind of value that the installed ExecuTorch does not know")
    return getattr(entry.xvalueUnion, "tensorValue", entry.xvalueUnion)


def _value(entry: Any) -> Value:
    tensor, quantization = tensor_of(entry), getattr(entry.xvalueUnion, "quantParams", None)
    per_tensor = isinstance(quantization, schema.classes().PerTensorQuantT)
    return Value(
        _numbers(tensor.dims),
        schema.names_in("XNNDatatype").get(tensor.datatype, "unknown").removeprefix("xnn_datatype_"),
        argument=tensor.externalId if tensor.flags else None,
        scale=getattr(quantization, "scale") if per_tensor else None,  # noqa: B009
        zero_point=getattr(quantization, "zeroPoint", 0),
    )


def _node(entry: Any, values: dict[int, Value]) -> BlobNode:
    if entry.xnodeUnion is None:
        raise UnreadableBlob("it has a kind of node that the installed ExecuTorch does not know")
    # An operand that is left out, such as a bias, has an id that no value has.
    ids = {field: value for field, value in vars(entry.xnodeUnion).items() if field.endswith("Id") and value in values}
    return BlobNode(
        schema.names_in("XNodeUnion")[entry.xnodeUnionType].removeprefix("XNN"),
        None if entry.debugHandle in (0, DEFAULT_DEBUG_HANDLE) else entry.debugHandle,
        tuple(value for field, value in ids.items() if not field.startswith("output")),
        tuple(value for field, value in ids.items() if field.startswith("output")),
        clamps=entry.outputMinMax is not None,
        permutation=_numbers(getattr(entry.xnodeUnion, "perm", None)),
    )


def _numbers(vector: Any) -> tuple[int, ...]:
    return () if vector is None else tuple(map(int, vector))
