"""Reads an ETRecord into plain values, and takes it through a file."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from executorch.devtools import etrecord

from pytest_etdebug._util.errors import ETDebugError, causes, root_cause
from pytest_etdebug.data.capture import EDGE_GRAPH, Delegate, Handles, Maps, Record
from pytest_etdebug.readers import internals
from pytest_etdebug.readers.graphs import as_handle, describe


class RoundTripFailure(Exception):
    pass


def save(record: Any, path: Path) -> None:
    try:
        record.save(str(path))
    except OSError as error:
        raise ETDebugError(f"can't write the record to {path}: {error.strerror}") from error
    except Exception as error:
        path.unlink(missing_ok=True)
        raise RoundTripFailure(f"the record can't be saved: {root_cause(error)}{_hint(error)}") from error


def parse(path: Path) -> Any:
    try:
        return etrecord.parse_etrecord(str(path))
    except Exception as error:
        raise RoundTripFailure(f"the record saves but does not parse: {root_cause(error)}{_hint(error)}") from error


def _hint(error: Exception) -> str:
    if "getattr nodes containing tensors" in root_cause(error):
        return "\nA constant inside a control-flow body does this; pass it in as a tensor operand."
    frame = causes(error)[-1].__traceback__
    while frame and frame.tb_next:
        frame = frame.tb_next
    function = frame.tb_frame.f_code.co_name if frame else ""
    if function in ("metadata_split", "import_nn_module_stack"):
        return f" (in {function})\nA comma, a semicolon or a bracket in a module's name does this; rename the module."
    return f" (in {function})"


def edge_programs(record: Any) -> dict[str, Any]:
    programs = record.edge_dialect_program
    if programs is None:
        raise ETDebugError("the ETRecord has no edge program; lower with generate_etrecord=True")
    if isinstance(programs, dict):
        return dict(sorted(programs.items()))
    # A lone program is stored without its method's name, which only the maps still have.
    names = list(internals.raw_maps(record)["handle map"] or ())
    return {names[0] if len(names) == 1 else "forward": programs}


def read(record: Any) -> dict[str, Record]:
    maps = internals.raw_maps(record)
    digests: dict[int, str] = {}
    found = {}
    for method, edge in edge_programs(record).items():
        programs = {EDGE_GRAPH: edge}
        if method == "forward" and record.exported_program is not None:
            programs["exported"] = record.exported_program
        for key, program in sorted((record.graph_map or {}).items()):
            name, _, owner = key.rpartition("/")
            if owner == method:
                programs[f"extra/{name}" if name in programs else name] = program
        found[method] = Record(
            _read_maps(method, {name: (value or {}).get(method) for name, value in maps.items()}),
            {name: describe(program) for name, program in programs.items()},
            {name: weights(program, digests) for name, program in programs.items()},
        )
    return found


def _read_maps(method: str, raw: Mapping[str, Any]) -> Maps:
    handles, delegates, num_outs = (value or {} for value in raw.values())
    try:
        return Maps(
            {int(index): as_handles(entry) for index, entry in handles.items() if entry is not None},
            {
                int(index): Delegate(
                    entry.get("name", ""),
                    {key: as_handles(value) for key, value in (entry.get("delegate_map") or {}).items()},
                )
                for index, entry in delegates.items()
            },
            {int(index): int(count) for index, count in num_outs.items()},
            typed_ids=not any(isinstance(index, str) for index in delegates),
            missing=tuple(name for name, value in raw.items() if value is None),
        )
    except (AttributeError, TypeError, ValueError) as error:
        raise ETDebugError(f"the record's maps for {method} are malformed: {error}") from error


def as_handles(entry: Any) -> Handles:
    if entry is None:
        return ()
    return tuple(map(as_handle, entry if isinstance(entry, list | tuple | set | frozenset) else [entry]))


def weights(program: Any, digests: dict[int, str]) -> dict[str, str]:
    tensors = {name: t for name, t in (program.state_dict | program.constants).items() if isinstance(t, torch.Tensor)}
    for tensor in tensors.values():
        if id(tensor) not in digests:
            digests[id(tensor)] = _digest(tensor)
    return {name: digests[id(tensor)] for name, tensor in tensors.items()}


def _digest(tensor: Any) -> str:
    if tensor.is_meta or type(tensor) not in (torch.Tensor, torch.nn.Parameter):
        return f"{tensor.dtype} {list(tensor.shape)}"  # no storage of its own to read
    dense = tensor.detach().cpu()
    dense = dense.dequantize() if dense.is_quantized else dense.to_dense()
    content = dense.resolve_conj().reshape(-1).contiguous().view(torch.uint8).numpy() if dense.numel() else b""
    return f"{tensor.dtype} {list(tensor.shape)} {zlib.crc32(content)}"
