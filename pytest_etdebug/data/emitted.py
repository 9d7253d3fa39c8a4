"""What a method's program and its maps together say of the graph that was emitted."""

from pytest_etdebug.data.capture import Method
from pytest_etdebug.data.graph import Graph


def emitted_graph(method: Method) -> Graph:
    """The graph as it was emitted, with each kernel's handle restored from the handle map."""
    if method.program is None:
        return method.record.latest_graph
    hidden, handles = hidden_instructions(method), dict[str, int | None]()
    for instruction in method.program.instructions:
        if instruction.index in hidden:
            handles |= dict.fromkeys(instruction.partition)
        elif instruction.node and not instruction.in_body:
            handles[instruction.node] = next(iter(method.record.maps.handles.get(instruction.index, ())), None)
    return method.program.graph.with_handles(handles)


def hidden_instructions(method: Method) -> set[int]:
    """The calls of delegates that were lowered before the record's graph was taken."""
    hidden, maps = method.record.hidden, method.record.maps
    if not hidden:
        return set()
    if method.program is None:
        return {index for index in maps.delegates if set(maps.handles.get(index, ())) <= {n.handle for n in hidden}}
    ancestors, nodes = {node.ancestor for node in hidden}, method.program.graph.by_name
    return {i.index for i in method.program.instructions if any(nodes[n].ancestor in ancestors for n in i.partition)}
