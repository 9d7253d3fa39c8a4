"""Calls the Inspector's ``propagate_back_debug_handle``, and works out the handles that it should give."""

import contextlib
from collections.abc import Iterator

import torch
from executorch.devtools import ETRecord
from torch.export import ExportedProgram

from pytest_etdebug._util.errors import ETDebugError, headline
from pytest_etdebug._util.quiet import silenced
from pytest_etdebug.data.answers import PropagatedHandles
from pytest_etdebug.readers import internals
from pytest_etdebug.readers.graphs import all_nodes, handle_of, lineage, operators_of


def expected_handles(record: ETRecord, edge: ExportedProgram) -> PropagatedHandles:
    """Works from the nodes' ``from_node``. The record's ``export_graph_id`` is used only if the graph was copied."""
    exported = record.exported_program
    handles: dict[tuple[str, int], int] = {}
    for node in all_nodes(edge):
        for source in lineage(node) if (handle := handle_of(node)) else ():
            handles.setdefault((source.name, source.graph_id), handle or 0)
    known_ids = {graph_id for _, graph_id in handles}
    graph_id = id(exported.graph) if id(exported.graph) in known_ids else record.export_graph_id

    def expected(node: torch.fx.Node) -> int:
        names = [(node.name, graph_id), *((source.name, source.graph_id) for source in lineage(node))]
        return next((handles[name] for name in names if name in handles), 0)

    traced = {expected(node) for node in all_nodes(exported) if node.op == "call_function"}
    untraced = frozenset(handle for node in all_nodes(edge) if (handle := handle_of(node)) and handle not in traced)
    return PropagatedHandles(tuple(map(expected, operators_of(exported))), None, untraced)


def carried_back(record: ETRecord, expected: PropagatedHandles) -> PropagatedHandles:
    """``record`` has one method."""
    with handles_put_back(record.exported_program):
        try:
            with silenced():
                succeeded = internals.carry_handles_back(record)
        except ETDebugError:
            raise
        except Exception as error:
            return PropagatedHandles(expected.expected, None, expected.untraced, headline(error))
        found = tuple(handle_of(node) or 0 for node in operators_of(record.exported_program))
    return PropagatedHandles(expected.expected, found if succeeded else None, expected.untraced)


@contextlib.contextmanager
def handles_put_back(program: ExportedProgram) -> Iterator[None]:
    """The Inspector writes into the program, which may be the user's. It gets copies of the nodes' meta."""
    own = {node: node.meta for node in (all_nodes(program) if program else ())}
    for node, meta in own.items():
        node.meta = {key: value for key, value in meta.items() if key != "debug_handle"}
    try:
        yield
    finally:
        for node, meta in own.items():
            node.meta = meta
