"""All use of ExecuTorch's private fields and modules, so that a rename upstream gives one clear message."""

import copy
import importlib
import json
from dataclasses import replace
from importlib.metadata import version
from types import FrameType
from typing import Any

from pytest_etdebug._util.errors import ETDebugError

MAP_FIELDS = {
    "handle map": "_debug_handle_map",
    "delegate map": "_delegate_map",
    "num outs map": "_instruction_id_to_num_outs_map",
}
_SERIALIZER = "executorch.exir._serialize._program"
_TO_EDGE_FRAMES = {"to_edge": "to_edge", "_gen_edge_manager_for_partitioners": "to_edge_transform_and_lower"}


class Incompatible(ETDebugError):
    def __init__(self, what: str) -> None:
        super().__init__(
            f"ExecuTorch {version('executorch')} has no {what}, which pytest-etdebug reads. "
            "Upgrade pytest-etdebug, or install an ExecuTorch that it supports."
        )


def _read(owner: Any, field: str) -> Any:
    try:
        return getattr(owner, field)
    except AttributeError:
        raise Incompatible(f"{getattr(owner, '__name__', type(owner).__name__)}.{field}") from None


def _member(module: str, name: str) -> Any:
    try:
        return _read(importlib.import_module(module), name)
    except ImportError:
        raise Incompatible(module) from None


def raw_maps(record: Any) -> dict[str, Any]:
    return {name: _read(record, field) for name, field in MAP_FIELDS.items()}


def _with_maps(record: Any, maps: dict[str, Any]) -> Any:
    duplicate = copy.copy(record)
    for name, value in maps.items():
        setattr(duplicate, MAP_FIELDS[name], value)
    return duplicate


def with_string_keys(record: Any) -> Any:
    """A shallow copy whose maps have the key types that they have in a file."""
    return _with_maps(record, json.loads(json.dumps(raw_maps(record), default=int)))


def narrowed(record: Any, method: str, program: Any) -> Any:
    """A shallow copy that has only one method, under the name that the Inspector looks for."""
    maps = {name: {"forward": value[method]} for name, value in raw_maps(record).items() if method in (value or ())}
    duplicate = _with_maps(record, maps)
    duplicate.edge_dialect_program = program
    graphs = {key.rpartition("/"): graph for key, graph in (record.graph_map or {}).items()}
    duplicate.graph_map = {f"{name}/forward": graph for (name, _, owner), graph in graphs.items() if owner == method}
    outputs = reference_outputs(record) or {}
    duplicate._reference_outputs = {"forward": outputs[method]} if method in outputs else None
    if method != "forward":
        duplicate.exported_program = None
    return duplicate


def representative_inputs(record: Any) -> Any:
    return _read(record, "_representative_inputs")


def reference_outputs(record: Any) -> Any:
    return _read(record, "_reference_outputs")


def record_of(owner: Any) -> Any:
    """The record inside an Inspector or a manager."""
    return _read(owner, "_etrecord")


def give_record(inspector: Any, record: Any) -> None:
    inspector._etrecord = record


def with_state(program: Any, state: dict[str, Any]) -> Any:
    """A shallow copy in which these tensors stand for its own."""
    duplicate = copy.copy(program)
    duplicate._state_dict = {name: state.get(name, value) for name, value in program.state_dict.items()}
    duplicate._constants = {name: state.get(name, value) for name, value in program.constants.items()}
    return duplicate


def with_flat_outputs(program: Any) -> Any:
    """A shallow copy whose ``module()`` returns the graph's outputs as they are."""
    duplicate, (root, *others) = copy.copy(program), program.module_call_graph
    duplicate._module_call_graph = [replace(root, signature=replace(root.signature, out_spec=None)), *others]
    return duplicate


def carry_handles_back(record: Any) -> bool:
    """Writes handles into the exported program, as the Inspector does before it compares values."""
    carry = _member("executorch.devtools.inspector._inspector", "propagate_back_debug_handle")
    return bool(carry(record.exported_program, record.export_graph_id, record.edge_dialect_program))


def lowering_module() -> Any:
    """Where the stages look up their functions."""
    _member("executorch.exir.program._program", "_create_empty_etrecord")
    return importlib.import_module("executorch.exir.program._program")


def to_edge_arguments(frame: FrameType) -> dict[str, Any] | None:
    """If the frame is that of one of the two ``to_edge`` functions, what that was called with."""
    if frame.f_globals is not vars(lowering_module()) or frame.f_code.co_name not in _TO_EDGE_FRAMES:
        return None
    try:
        names = ("aten_programs", "generate_etrecord", "config")
        programs, asked, config = (frame.f_locals[name] for name in names)
    except KeyError as error:
        raise Incompatible(f"variable {error} in {frame.f_code.co_name}") from None
    found = {"name": _TO_EDGE_FRAMES[frame.f_code.co_name], "programs": programs, "generate_etrecord": asked}
    return found | {"compile_config": config, "partitioner": frame.f_locals.get("partitioner")}


def quantization_hooks() -> list[tuple[str, Any, str]]:
    """Each is what its call means, a module of torchao and a function in it. A missing one costs the float model."""
    hooks = (
        ("prepare_pt2e", "pt2e.quantize_pt2e", "_fuse_conv_bn_"),
        ("prepare_qat_pt2e", "pt2e.quantize_pt2e", "_fuse_conv_bn_qat"),
        ("annotated", "pt2e.quantize_pt2e", "prepare"),
        ("quantize_", "quant_api", "_replace_with_custom_fn_if_matches_filter"),
        ("quantize_", "quant_api", "_fqn_to_config_handler"),
    )
    found = ((event, _module_or_none(f"torchao.quantization.{module}"), name) for event, module, name in hooks)
    return [(event, module, name) for event, module, name in found if hasattr(module, name)]


def _module_or_none(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def parts_of(tensor: Any) -> dict[str, Any]:
    """The plain tensors inside a tensor subclass, by name. Empty for all else."""
    names = tensor.__tensor_flatten__()[0] if hasattr(tensor, "__tensor_flatten__") else ()
    parts = {name: getattr(tensor, name) for name in names}
    return {f"{name}.{key}": one for name, part in parts.items() for key, one in (parts_of(part) or {"": part}).items()}


def write_count(tensor: Any) -> int:
    """How often torch has written to the tensor in place. It does not count for a tensor of inference mode."""
    return 0 if tensor.is_inference() else int(_read(tensor, "_version"))


def program_in(pte: bytes) -> Any:
    return _member(_SERIALIZER, "deserialize_pte_binary")(pte).program


def named_data_of(manager: Any) -> Any:
    """What backends store beside their blobs, such as XNNPACK's weights."""
    return _read(manager, "_named_data")


def with_program(manager: Any, program: Any, named_data: Any) -> Any:
    """A shallow copy of a manager that writes another program."""
    duplicate = copy.copy(manager)
    duplicate._emitter_output, duplicate._buffer = replace(_read(manager, "_emitter_output"), program=program), None
    state, named_data = (
        duplicate._emitter_output.mutable_data,
        named_data if named_data and named_data.pte_data else None,
    )
    file = _member(_SERIALIZER, "PTEFile")(program, mutable_data=state, named_data=named_data)
    duplicate._pte_data = _member(_SERIALIZER, "serialize_pte_binary")(file, extract_delegate_segments=True)
    return duplicate


def run_flatc(arguments: list[str]) -> None:
    _member("executorch.exir._serialize._flatbuffer", "_run_flatc")(arguments)


def merged_weights(files: list[bytes]) -> bytes:
    """One ``.ptd`` with the tensors of several."""
    serializer = _member("executorch.extension.flat_tensor.serialize.serialize", "FlatTensorSerializer")()
    whole, *parts = map(serializer.deserialize, files)
    for part in parts:
        for name, entry in part.named_data.items():
            whole.named_data[name] = replace(entry, buffer_index=entry.buffer_index + len(whole.buffers))
        whole.buffers += part.buffers
    return bytes(serializer.serialize(whole))


def schema_of(target: Any) -> Any:
    """``None`` for what is no operator."""
    return getattr(target, "_schema", None)


def instruction_id(event: Any) -> int | None:
    found: int | None = _read(event, "_instruction_id")
    return found


def schema_name(target: Any) -> str | None:
    """``aten::add`` for any overload of it, and ``None`` for what is no operator."""
    schema = schema_of(target)
    return None if schema is None else str(schema.name)


def is_random(target: Any) -> bool:
    tags = getattr(getattr(target, "_op", target), "tags", ())
    return any(tag.name == "nondeterministic_seeded" for tag in tags)


def empty_program(method: str) -> bytes:
    """A ``.pte`` whose one method does nothing, made without lowering."""
    schema = importlib.import_module("executorch.exir.schema")
    plan = schema.ExecutionPlan(
        method, schema.ContainerMetadata("", ""), [], [], [], [schema.Chain([], [], [], None)], [], [], [0]
    )
    program = schema.Program(0, [plan], [schema.Buffer(b"")], [], [], schema.SubsegmentOffsets(0, []))
    return bytes(_member(_SERIALIZER, "serialize_pte_binary")(_member(_SERIALIZER, "PTEFile")(program)))
