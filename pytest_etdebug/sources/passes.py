"""Captures what passes do to the edge graph. Nothing is emitted, and no runtime is needed."""

from pytest_etdebug.data.capture import EDGE_GRAPH, TRANSFORMED_GRAPH, Maps, Method, Record
from pytest_etdebug.data.case import Backend, Case
from pytest_etdebug.lowering.export import export
from pytest_etdebug.lowering.lower import Watch, as_given, to_edge
from pytest_etdebug.readers import internals, records
from pytest_etdebug.readers.graphs import describe
from pytest_etdebug.replay.compare import compare_transformed


def capture_passes(case: Case, watch: Watch) -> list[Method]:
    exported = export(case, None)
    with watch():
        manager = to_edge(as_given(case, exported), list(case.passes), Backend("portable"))
    untouched = internals.record_of(manager).edge_dialect_program
    methods = []
    for name in sorted(exported):
        edge, transformed = (
            untouched[name] if isinstance(untouched, dict) else untouched,
            manager.exported_program(name),
        )
        programs = {EDGE_GRAPH: edge, TRANSFORMED_GRAPH: transformed}
        record = Record(
            Maps(),
            {graph: describe(program) for graph, program in programs.items()},
            {graph: records.weights(program, {}) for graph, program in programs.items()},
        )
        inputs = exported[name].flat_inputs
        methods.append(compare_transformed(Method(name, record), edge, transformed, inputs, case.tolerance))
    return methods
