"""``missing-handle``, ``dangling-handle`` and ``wrong-node``: the handle map against the graphs."""

from collections.abc import Iterator
from dataclasses import replace

from pytest_etdebug._util.wording import some
from pytest_etdebug.data.capture import Instruction, Method, Program
from pytest_etdebug.data.graph import NOT_A_HANDLE, Graph
from pytest_etdebug.data.results import Finding
from pytest_etdebug.rules.alignment import Alignment, Fault
from pytest_etdebug.rules.findings import finding, known

REMEDIES = {
    "missing-handle": "Give a new node the meta of the node that it replaces: new.meta = dict(old.meta).",
    "dangling-handle": "Keep the replaced node's handle; one made up after to_edge is unknown to the record.",
    "wrong-node": "Copy meta from the node being replaced, not from a neighbour, and call to_executorch() only once.",
}


def align(method: Method) -> Alignment:
    """The record's graph against the last graph there is, in which each kernel has the handle of its map entry."""
    if method.program is None:
        return Alignment(method.record.graph, method.record.latest_graph)
    recorded = {
        instruction.node: next(iter(method.record.maps.handles.get(instruction.index, ())), None)
        for instruction in method.program.instructions
        if instruction.node and not instruction.in_body
    }
    nodes = (replace(n, handle=recorded[n.name]) if n.name in recorded else n for n in method.program.graph.nodes)
    return Alignment(method.record.graph, Graph(tuple(nodes)))


def check_handles(method: Method, alignment: Alignment) -> Iterator[Finding]:
    if method.record.graph.emitted:
        yield finding(
            method,
            "wrong-node",
            "to_executorch() has rewritten the record's graph, so its nodes hold instruction numbers, not handles",
            "Give generate_etrecord a copy.deepcopy of the edge program, taken before to_executorch().",
        )
    if "handle map" in method.record.maps.missing:
        return
    if method.program is None:
        yield from check_graphs(method, alignment)
        yield from _check_entries_alone(method, alignment)
    else:
        yield from _check_program(method, method.program, alignment)


def check_graphs(method: Method, alignment: Alignment) -> Iterator[Finding]:
    return (_fault_finding(method, alignment, fault, None) for fault in alignment.faults())


def dangling(method: Method, subject: str, handle: int, **where: object) -> Finding:
    held = "a handle that is no positive integer" if handle <= NOT_A_HANDLE else f"handle {handle}"
    message = f"{subject} has {held}, which names no node of the record's graph"
    return finding(method, "dangling-handle", message, REMEDIES["dangling-handle"], handle=handle, **where)  # type: ignore[arg-type]


def _check_program(method: Method, program: Program, alignment: Alignment) -> Iterator[Finding]:
    owners = {name: i for i in program.instructions for name in (i.partition or (i.node,))}
    maps = method.record.maps
    for fault in alignment.faults():
        owner = owners.get(fault.node.name)
        if owner is None or (owner.bookkeeping and not fault.node.handle):
            continue  # nothing at run time is attributed to this node
        # Emission leaves a body's kernels with numbers in place of handles, so only a lost one shows.
        if owner.in_body and owner.kind == "kernel" and fault.node.handle is not None:
            continue
        yield _fault_finding(method, alignment, fault, owner)

    for index, handles in maps.handles.items():
        instruction = program.instructions[index] if 0 <= index < len(program.instructions) else None
        if instruction is None or (instruction.node is None and instruction.kind != "delegate"):
            what = f"a {instruction.op}" if instruction else "beyond the program's end"
            message = f"the handle map has an entry for instruction {index}, which is {what}"
            yield finding(method, "wrong-node", message, "Take the record from this very program.", instruction=index)
        elif instruction.kind == "kernel" and len(set(handles)) > 1:
            names = some(method.record.graph.where(handle) for handle in handles)
            message = f"instruction {index} ({instruction.op}) is one kernel, and has the handles of {names}"
            yield finding(method, "wrong-node", message, REMEDIES["wrong-node"], instruction=index)

    if unmapped := [i.index for i in program.operators if i.in_body and i.index not in maps.handles]:
        yield known(method, "control-flow-unmapped", f"instructions {some(unmapped)}", instruction=unmapped[0])


def _check_entries_alone(method: Method, alignment: Alignment) -> Iterator[Finding]:
    graph = method.record.graph
    for index, handles in method.record.maps.handles.items():
        for handle in dict.fromkeys(handles):
            if handle == 0:
                message = f"instruction {index} has handle 0, which means none"
                yield finding(method, "missing-handle", message, REMEDIES["missing-handle"], instruction=index)
            elif handle not in graph.by_handle and handle not in alignment.carried:
                yield dangling(method, f"instruction {index}", handle, instruction=index)


def _fault_finding(method: Method, alignment: Alignment, fault: Fault, owner: Instruction | None) -> Finding:
    node, source = fault.node, fault.stands_for
    user = next((user for user in alignment.after.users[node.name] if user.source_line), None)
    if owner is None:
        subject = f"{node.name} ({node.op})"
    elif owner.kind == "delegate":
        subject = f"{node.op} in instruction {owner.index} ({owner.backend})"
    else:
        subject = f"instruction {owner.index} ({owner.op})"
    if source:
        subject += f", which computes {source.where()},"
    elif node.source_line:
        subject += f", from {node.source_line},"
    elif user:
        subject += f", which a pass put before {user.where()},"
    index = owner.index if owner else None

    if fault.rule == "dangling-handle":
        return dangling(method, subject, node.handle or 0, instruction=index, _node=node.name)
    if fault.rule == "missing-handle":
        message, handle = f"{subject} has no handle", source.handle if source else None
    else:
        handle = node.handle or 0
        message = f"{subject} has handle {handle}, which names {method.record.graph.where(handle)}"
    return finding(method, fault.rule, message, REMEDIES[fault.rule], instruction=index, handle=handle, _node=node.name)
