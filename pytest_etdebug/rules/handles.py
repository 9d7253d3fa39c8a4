"""``missing-handle``, ``dangling-handle`` and ``wrong-node``: the handle map against the graphs."""

from collections.abc import Iterator
from typing import Any

from pytest_etdebug._util.wording import some
from pytest_etdebug.data import facts
from pytest_etdebug.data.capture import Instruction, Maps, Program, Record
from pytest_etdebug.data.graph import NOT_A_HANDLE, Graph, Node
from pytest_etdebug.data.results import Finding
from pytest_etdebug.rules.alignment import Alignment, Fault
from pytest_etdebug.rules.findings import Outcomes, checks, finding

REMEDIES = {
    "missing-handle": "Give a new node the meta of the node that it replaces: new.meta = dict(old.meta).",
    "dangling-handle": "Keep the replaced node's handle; one made up after to_edge is unknown to the record.",
    "wrong-node": "Copy meta from the node being replaced, not from a neighbour, and call to_executorch() only once.",
}
_DELEGATE_CALL = "executorch_call_delegate"


@checks("wrong-node")
def record_is_untouched(record: Record) -> Outcomes:
    if record.graph.emitted:
        yield finding(
            "wrong-node",
            "to_executorch() has rewritten the record's graph, so its nodes hold instruction numbers, not handles",
            "Give generate_etrecord a copy.deepcopy of the edge program, taken before to_executorch().",
        )


@checks("missing-handle", "dangling-handle", "wrong-node")
def handles(
    record: Record,
    maps: Maps,
    alignment: Alignment,
    hidden: set[int],
    program: Program | None = None,
    emitted_maps: Maps | None = None,
) -> Outcomes:
    yield from _check_lowered_beforehand(record, hidden)
    if program:
        yield from _check_program(record, program, alignment, hidden)
        return
    faults = (fault for fault in alignment.faults() if not _needs_no_handle(fault.node, alignment.after))
    yield from (_fault_finding(record, alignment, fault) for fault in faults)
    for index, entry in emitted_maps.handles.items() if emitted_maps else ():
        for handle in () if index in hidden else dict.fromkeys(entry):
            if handle == 0:
                message = f"instruction {index} has handle 0, which means none"
                yield finding("missing-handle", message, REMEDIES["missing-handle"], instruction=index)
            elif handle not in record.graph.by_handle and handle not in alignment.carried:
                yield dangling(f"instruction {index}", handle, instruction=index)


def _needs_no_handle(node: Node, graph: Graph) -> bool:
    is_write_back = node.op.startswith("copy_.") and not node.handle and graph.operands[node.name][0].kind != "operator"
    return is_write_back or node.op_name == _DELEGATE_CALL


def dangling(subject: str, handle: int, **where: Any) -> Finding:
    held = "a handle that is no positive integer" if handle <= NOT_A_HANDLE else f"handle {handle}"
    message = f"{subject} has {held}, which names no node of the record's graph"
    return finding("dangling-handle", message, REMEDIES["dangling-handle"], handle=handle, **where)


def _check_lowered_beforehand(record: Record, hidden: set[int]) -> Iterator[Finding]:
    graph, maps = record.graph, record.maps
    # A call that partitioning made has no ancestor; one that export traced has.
    was_exported = any(node.op_name == _DELEGATE_CALL and node.ancestor for node in graph.operators)
    for index in sorted(hidden & maps.delegates.keys()):
        subject, handles = f"instruction {index} ({maps.delegates[index].backend})", maps.handles.get(index, ())
        outer = [node for handle in handles if (node := graph.named(handle)) and node.op_name != _DELEGATE_CALL]
        if not was_exported:
            problem = f"the record was taken after partitioning, so the operators of {subject} are not in its graph"
            remedy = "Lower with generate_etrecord=True, or copy the edge program for the record before to_backend."
            yield finding("dangling-handle", problem, remedy, instruction=index, source=None)
            continue
        clash = (
            f"collide with the outer model's, and name {some(n.where() for n in outer)}" if outer else "name nothing"
        )
        problem = f"{subject} is a module that was lowered beforehand: its own handles {clash}"
        remedy = "Export the whole model, and delegate that part with a partitioner in place of to_backend(name, ...)."
        yield finding("wrong-node" if outer else "dangling-handle", problem, remedy, instruction=index)


def _check_program(record: Record, program: Program, alignment: Alignment, hidden: set[int]) -> Iterator[Finding]:
    owners = {name: i for i in program.instructions for name in (i.partition or (i.node,))}
    maps = record.maps
    for fault in alignment.faults():
        owner = owners.get(fault.node.name)
        if owner is None or owner.index in hidden or (owner.bookkeeping and not fault.node.handle):
            continue  # nothing at run time is attributed to this node
        # Emission leaves a body's kernels with numbers in place of handles, so only a lost one shows.
        if (
            owner.in_body
            and owner.kind == "kernel"
            and fault.node.handle is not None
            and not program.bodies_have_handles
        ):
            continue
        unwrapped = owner.kind == "kernel" and was_wrapped(record, fault.node.op_name, program.unwrapped)
        yield _fault_finding(record, alignment, fault, owner, unwrapped)

    for index, handles in maps.handles.items():
        instruction = program.instructions[index] if 0 <= index < len(program.instructions) else None
        if instruction is None or (instruction.node is None and instruction.kind != "delegate"):
            what = f"a {instruction.op}" if instruction else "beyond the program's end"
            message = f"the handle map has an entry for instruction {index}, which is {what}"
            yield finding("wrong-node", message, "Take the record from this very program.", instruction=index)
        elif instruction.kind == "kernel" and len(set(handles)) > 1:
            names = some(record.graph.where(handle) for handle in handles)
            message = f"instruction {index} ({instruction.op}) is one kernel, and has the handles of {names}"
            yield finding("wrong-node", message, REMEDIES["wrong-node"], instruction=index)

    for instruction in program.operators:
        if instruction.in_body and instruction.index not in maps.handles:
            yield unmapped_in_body(instruction.index)


def unmapped_in_body(index: int) -> Finding:
    problem = f"instruction {index}, in a control-flow body, has no entry"
    return finding("missing-handle", problem, instruction=index, fact=facts.UnmappedInBody(index))


def was_wrapped(record: Record, op_name: str, seen: frozenset[str] | None = None) -> bool:
    """Whether such operators had their handles inside ``auto_functionalized``, as seen or as the record has them."""
    if seen is not None:
        return op_name in seen
    wrapped = [node for node in record.latest_graph.operators if node.writes_arguments and node.op_name == op_name]
    return bool(wrapped) and all(node.handle for node in wrapped)


def _fault_finding(
    record: Record, alignment: Alignment, fault: Fault, owner: Instruction | None = None, unwrapped: bool = False
) -> Finding:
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
        # The record's node has the model's line, where a rewritten one may have the pass's.
        subject += f", which a pass put before {(record.graph.named(user.handle or 0) or user).where()},"
    where: dict[str, Any] = {"instruction": owner.index if owner else None, "node": node.name, "source": source}

    if fault.rule == "dangling-handle":
        return dangling(subject, node.handle or 0, **where)
    if fault.rule == "missing-handle":
        message, handle = f"{subject} has no handle", source.handle if source else None
        where["fact"] = facts.UnwrappedKernel(source) if unwrapped else None
    else:
        handle = node.handle or 0
        message = f"{subject} has handle {handle}, which names {record.graph.where(handle)}"
    return finding(fault.rule, message, REMEDIES[fault.rule], handle=handle, **where)
