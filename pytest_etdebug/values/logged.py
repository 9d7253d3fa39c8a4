"""Pairs each tensor that the runtime logged with the handles that it was logged under."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from torch import Tensor

from pytest_etdebug.data.capture import Handles, Method
from pytest_etdebug.data.emitted import emitted_graph, hidden_instructions
from pytest_etdebug.data.graph import Graph, Node
from pytest_etdebug.data.operators import Trait, has
from pytest_etdebug.data.resolver import resolve_handles
from pytest_etdebug.data.results import DelegateId
from pytest_etdebug.readers.dumps import MethodCall, flat
from pytest_etdebug.values.lookup import glimpse


@dataclass(frozen=True, eq=False)
class Logged:
    """The runtime says that these tensors are the value of a node under these handles."""

    instruction: int
    handles: Handles
    tensors: Sequence[Tensor]
    operator: str | None = None
    """The name of the operator that gave them, if we know."""
    delegate_id: DelegateId | None = None
    position: int = 0
    node: str | None = None
    """Of the transformed graph, if the reference computed them."""
    stand_in: Callable[[], Tensor] | None = None
    """For a delegate that was judged inside: the reference's output from the same inputs, which still tests those."""

    @property
    def decisive(self) -> Sequence[Tensor]:
        """The tensors that must match. A kernel's later results, such as indices among ties, may differ."""
        return self.tensors if has(self.operator or "", Trait.SPLITS) else self.tensors[:1]

    @cached_property
    def glimpse(self) -> list[float]:
        return glimpse(self.tensors[0])


def logged_in(method: Method, call: MethodCall) -> Iterator[Logged]:
    maps, program = method.record.maps, method.program
    kernels = {event.instruction: event.kernel for event in method.logged or () if event.kernel}
    hidden = hidden_instructions(method)
    for (index, delegate_id), entries in call.values.items():
        handles = tuple(dict.fromkeys(resolve_handles(maps, index, delegate_id)))
        instruction = program.instructions[index] if program and 0 <= index < len(program.instructions) else None
        if not handles or index in hidden or (instruction and instruction.in_body):
            continue
        if delegate_id is not None:
            for position, tensor in enumerate(flat(entries)):
                yield Logged(index, handles, [tensor], delegate_id=delegate_id, position=position)
        elif index in maps.delegates:
            # A delegate call logs its inputs, then its outputs.
            count = len(instruction.results) if instruction else maps.num_outs.get(index, 1)
            for position, entry in enumerate(entries[max(len(entries) - count, 0) :]):
                result = program.graph.by_name[instruction.results[position]] if program and instruction else None
                if entry is not None and (result is None or result.handle in handles):
                    one = Logged(index, handles, flat([entry]), position=position)
                    yield (
                        replace(one, handles=(result.handle,), operator=result.op_name)
                        if result and result.handle
                        else one
                    )
        elif tensors := flat(entries):
            yield Logged(index, handles, tensors, kernels.get(index))


def computed_in(method: Method, computed: Mapping[str, Sequence[Tensor]]) -> Iterator[Logged]:
    """The reference has run the transformed graph, and each operator's value counts as logged."""
    graph, hidden = emitted_graph(method), hidden_instructions(method)
    for instruction in method.program.instructions if method.program else ():
        for name in instruction.partition or filter(None, [instruction.node]):
            node = graph.by_name[name]
            if node.kind == "operator" and node.handle and instruction.index not in hidden:
                for position, tensors in enumerate(filter(None, map(computed.get, _results(node, graph)))):
                    yield Logged(instruction.index, (node.handle,), tensors, node.op_name, position=position, node=name)


def _results(node: Node, graph: Graph) -> list[str]:
    """Of a custom operator that writes in place, only those that are read. ``update_cache`` returns unset memory."""
    if not node.writes_arguments:
        return [node.name]
    read = dict.fromkeys(name for user in graph.users[node.name] for name in user.inputs)
    return [name for name in read if graph.producer(name) is node]
