"""``missing-handle``, ``dangling-handle`` and ``wrong-node``: the handle map against the graphs."""

from collections.abc import Iterator
from typing import Any

from pytest_etdebug._util.wording import some
from pytest_etdebug.data import facts
from pytest_etdebug.data.capture import Instruction, Method, Program
from pytest_etdebug.data.emitted import emitted_graph, hidden_instructions
from pytest_etdebug.data.graph import NOT_A_HANDLE
from pytest_etdebug.data.results import Finding
from pytest_etdebug.rules.alignment import Alignment, Fault
from pytest_etdebug.rules.findings import finding

REMEDIES = {
    "missing-handle": "Give a new node the meta of the node that it replaces: new.meta = dict(old.meta).",
    "dangling-handle": "Keep the replaced node's handle; one made up after to_edge is unknown to the record.",
    "wrong-node": "Copy meta from the node being replaced, not from a neighbour, and call to_executorch() only once.",
}
_DELEGATE_CALL = "executorch_call_delegate"


def align(method: Method) -> Alignment:
    return Alignment(method.record.graph, emitted_graph(method))


def check(method: Method, alignment: Alignment) -> Iterator[Finding]:
    if method.record.graph.emitted:
        yield finding(
            method,
            "wrong-node",
            "to_executorch() has rewritten the record's graph, so its nodes hold instruction numbers, not handles",
            "Give generate_etrecord a copy.deepcopy of the edge program, taken before to_executorch().",
        )
    if "handle map" in method.record.maps.missing:
        return
    yield from _check_lowered_beforehand(method)
    if method.program is not None and not method.passes_only:
        yield from _check_program(method, method.program, alignment)
        return
    faults = (fault for fault in alignment.faults() if fault.node.family != _DELEGATE_CALL)
    yield from (_fault_finding(method, alignment, fault, None) for fault in faults)
    if not method.passes_only:
        yield from _check_entries_alone(method, alignment)


def dangling(method: Method, subject: str, handle: int, **where: Any) -> Finding:
    held = "a handle that is no positive integer" if handle <= NOT_A_HANDLE else f"handle {handle}"
    message = f"{subject} has {held}, which names no node of the record's graph"
    return finding(method, "dangling-handle", message, REMEDIES["dangling-handle"], handle=handle, **where)


def _check_lowered_beforehand(method: Method) -> Iterator[Finding]:
    graph, maps = method.record.graph, method.record.maps
    # A call that partitioning made has no ancestor; one that export traced has.
    was_exported = any(node.family == _DELEGATE_CALL and node.ancestor for node in graph.operators)
    for index in sorted(hidden_instructions(method) & maps.delegates.keys()):
        subject, handles = f"instruction {index} ({maps.delegates[index].backend})", maps.handles.get(index, ())
        outer = [node for handle in handles if (node := graph.named(handle)) and node.family != _DELEGATE_CALL]
        if not was_exported:
            problem = f"the record was taken after partitioning, so the operators of {subject} are not in its graph"
            remedy = "Lower with generate_etrecord=True, or copy the edge program for the record before to_backend."
            yield finding(method, "dangling-handle", problem, remedy, instruction=index, source=None)
            continue
        clash = (
            f"collide with the outer model's, and name {some(n.where() for n in outer)}" if outer else "name nothing"
        )
        problem = f"{subject} is a module that was lowered beforehand: its own handles {clash}"
        remedy = "Export the whole model, and delegate that part with a partitioner in place of to_backend(name, ...)."
        yield finding(method, "wrong-node" if outer else "dangling-handle", problem, remedy, instruction=index)


def _check_program(method: Method, program: Program, alignment: Alignment) -> Iterator[Finding]:
    owners = {name: i for i in program.instructions for name in (i.partition or (i.node,))}
    maps, hidden = method.record.maps, hidden_instructions(method)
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

    for instruction in program.operators:
        if instruction.in_body and instruction.index not in maps.handles:
            yield unmapped_in_body(method, instruction.index)


def unmapped_in_body(method: Method, index: int) -> Finding:
    problem = f"instruction {index}, in a control-flow body, has no entry"
    return finding(method, "missing-handle", problem, instruction=index, fact=facts.UnmappedInBody())


def unwrapped_kernel(method: Method, family: str) -> facts.UnwrappedKernel | None:
    seen = method.program.unwrapped if method.program else None
    if seen is None:
        wrapped = [n for n in method.record.latest_graph.operators if n.writes_arguments and n.family == family]
        seen = frozenset([family] if wrapped and all(node.handle for node in wrapped) else [])
    return facts.UnwrappedKernel() if family in seen else None


def _check_entries_alone(method: Method, alignment: Alignment) -> Iterator[Finding]:
    graph = method.record.graph
    hidden = hidden_instructions(method)
    for index, handles in method.record.maps.handles.items():
        for handle in () if index in hidden else dict.fromkeys(handles):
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
        # The record's node has the model's line, where a rewritten one may have the pass's.
        subject += f", which a pass put before {(method.record.graph.named(user.handle or 0) or user).where()},"
    where: dict[str, Any] = {"instruction": owner.index if owner else None, "node": node.name, "source": source}

    if fault.rule == "dangling-handle":
        return dangling(method, subject, node.handle or 0, **where)
    if fault.rule == "missing-handle":
        message, handle = f"{subject} has no handle", source.handle if source else None
        where["fact"] = unwrapped_kernel(method, node.family) if owner and owner.kind == "kernel" else None
    else:
        handle = node.handle or 0
        message = f"{subject} has handle {handle}, which names {method.record.graph.where(handle)}"
    return finding(method, fault.rule, message, REMEDIES[fault.rule], handle=handle, **where)
