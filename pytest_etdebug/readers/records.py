"""Reads an ETRecord into plain values, and takes it through a file."""

import copy
import pickle
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from executorch.devtools import etrecord
from torch.export import ExportedProgram

from pytest_etdebug._util.errors import ETDebugError, causes, root_cause, unknown
from pytest_etdebug._util.errors import describe as describe_error
from pytest_etdebug._util.quiet import silenced
from pytest_etdebug.data.capture import EDGE_GRAPH, EXPORTED_GRAPH, Delegate, Maps, Record
from pytest_etdebug.readers import internals
from pytest_etdebug.readers.digests import digest
from pytest_etdebug.readers.graphs import as_handles, describe

pytree = internals.pytree()


class RoundTripFailure(Exception):
    pass


def save(record: etrecord.ETRecord, path: Path) -> None:
    try:
        with silenced():
            copy.copy(record).save(str(path))  # saving leaves an attribute on the record
    except OSError as error:
        raise ETDebugError(f"can't write the record to {path}: {error.strerror}") from error
    except Exception as error:
        path.unlink(missing_ok=True)
        raise RoundTripFailure(f"the record can't be saved: {root_cause(error)}{_place(error)}") from error


def parse(path: Path) -> etrecord.ETRecord:
    try:
        with silenced():
            return etrecord.parse_etrecord(str(path))
    except Exception as error:
        cause = causes(error)[-1]
        if isinstance(cause, pickle.UnpicklingError):  # torch buries what it refused to load under general advice
            cause = cause.__context__ or cause
        problem = f"the record saves but does not parse: {describe_error(cause, limit=600)}{_place(error)}"
        raise RoundTripFailure(problem) from error


def _place(error: Exception) -> str:
    frames = traceback.extract_tb(causes(error)[-1].__traceback__)
    return f" (in {frames[-1].name})" if frames else ""


def edge_programs(record: etrecord.ETRecord) -> dict[str, ExportedProgram]:
    programs = record.edge_dialect_program
    if programs is None:
        raise ETDebugError("the ETRecord has no edge program; lower with generate_etrecord=True")
    if isinstance(programs, dict):
        return dict(sorted(programs.items()))
    # A lone program is stored without its method's name, which only the maps still have.
    names = list(internals.raw_maps(record)["handle map"] or ())
    return {names[0] if len(names) == 1 else "forward": programs}


def programs_of(record: etrecord.ETRecord, method: str) -> dict[str, ExportedProgram]:
    """A method's programs, by the names of their graphs."""
    programs = {EDGE_GRAPH: edge_programs(record)[method]}
    if method == "forward" and record.exported_program is not None:
        programs[EXPORTED_GRAPH] = record.exported_program
    for key, program in sorted((record.graph_map or {}).items()):
        name, _, owner = key.rpartition("/") if "/" in key else (key, "", "forward")
        if owner == method:
            programs[f"extra/{name}" if name in programs else name] = program
    return programs


def read(record: etrecord.ETRecord, reference_graph: str | None = None) -> dict[str, Record]:
    maps = internals.raw_maps(record)
    reference = (reference_graph or EDGE_GRAPH).removesuffix("/forward")
    digests: dict[int, str] = {}
    found = {}
    for method in edge_programs(record):
        programs = programs_of(record, method)
        if reference not in programs:
            raise ETDebugError(f"reference_graph: the record has an {unknown('graph', reference, programs)}")
        graphs = {name: describe(program) for name, program in programs.items()}
        if hidden := tuple(node for node in graphs[reference].operators if node.delegated):
            graphs = {name: describe(program, open_delegates=False) for name, program in programs.items()}
        found[method] = Record(
            _read_maps(method, {name: (value or {}).get(method) for name, value in maps.items()}),
            graphs,
            {name: weights(program, digests) for name, program in programs.items()},
            reference,
            _extras(record),
            hidden,
        )
    return found


def _extras(record: etrecord.ETRecord) -> dict[str, str]:
    def of_tree(tree: object) -> str:
        return repr([digest(leaf) if isinstance(leaf, torch.Tensor) else leaf for leaf in pytree.tree_leaves(tree)])

    outputs = internals.reference_outputs(record) or {}
    return {
        "export_graph_id": str(record.export_graph_id or 0),
        "representative inputs": of_tree(internals.representative_inputs(record)),
        "reference outputs": repr({method: of_tree(cases) for method, cases in sorted(outputs.items())}),
        "names of the extra graphs": repr(sorted(key.removesuffix("/forward") for key in record.graph_map or ())),
    }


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


def weights(program: ExportedProgram, digests: dict[int, str]) -> dict[str, str]:
    tensors = {name: t for name, t in (program.state_dict | program.constants).items() if isinstance(t, torch.Tensor)}
    for tensor in tensors.values():
        if id(tensor) not in digests:
            digests[id(tensor)] = digest(tensor)
    return {name: digests[id(tensor)] for name, tensor in tensors.items()}


def with_shared_weights(record: etrecord.ETRecord) -> etrecord.ETRecord:
    """Parsing gives each graph a copy of the weights. Equal ones become one tensor again, as in the live record."""
    known: dict[object, torch.Tensor] = {}
    programs = (program for method in edge_programs(record) for program in programs_of(record, method).values())
    for tensors in (one for program in programs for one in (program.state_dict, program.constants)):
        for name, tensor in tensors.items():
            if type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided:
                tensors[name] = known.setdefault((name, type(tensor), tensor.stride(), digest(tensor)), tensor)
    return record


def add_inputs(record: etrecord.ETRecord, inputs: Mapping[str, list[Any]]) -> None:
    """Stores the inputs in the record, since ``calculate_numeric_gap`` needs them."""
    own = inputs.get("forward", next(iter(inputs.values())) if len(inputs) == 1 else None)
    plain = (torch.Tensor, bool, int, float, str, type(None))  # all that the parser will load
    if own is not None and internals.representative_inputs(record) is None and all(isinstance(v, plain) for v in own):
        record.update_representative_inputs([v.detach().clone() if isinstance(v, torch.Tensor) else v for v in own])
