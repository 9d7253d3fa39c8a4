"""Where a method's time goes: by module and by source line."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pytest_etdebug.data.graph import Graph, Node
from pytest_etdebug.reports.listing import ListedEvent, ListedInstruction


@dataclass(frozen=True)
class Profile:
    total: float
    unresolved: float
    by_module: dict[str, float]
    by_line: dict[str, float]


def profile_of(graph: Graph, instructions: Sequence[ListedInstruction]) -> Profile:
    """Each moment counts once. Time that can't be divided between operators stands under all of them together."""
    spans = [
        (time, [n for h in handles for n in graph.by_handle.get(h, ())])
        for i in instructions
        for time, handles in _spans(i)
    ]

    def totals(name_of: Callable[[Node], str]) -> dict[str, float]:
        found: dict[str, float] = defaultdict(float)
        for time, nodes in spans:
            if nodes:
                found[_together(list(dict.fromkeys(map(name_of, nodes))))] += time
        return dict(sorted(found.items(), key=lambda item: -item[1]))

    return Profile(
        sum(time for time, _ in spans),
        sum(time for time, nodes in spans if not nodes),
        totals(lambda node: node.module or "(top level)"),
        totals(lambda node: str(node.source_line or "(no line)")),
    )


def _spans(instruction: ListedInstruction) -> list[tuple[float, tuple[int, ...]]]:
    """An instruction's call contains its kernel's event, or those of its delegate's ids."""
    timed = [event for event in instruction.events if event.time is not None]
    inner: list[ListedEvent] = [event for event in timed if event.logged.delegate_id is not None]
    whole = max((event.time or 0 for event in timed if event.logged.delegate_id is None), default=0)
    if not (instruction.delegate and instruction.delegate.ids and inner):
        return [(whole, instruction.handles)] if timed else []
    spans = [(event.time or 0, event.expected) for event in inner]
    return [*spans, (max(whole - sum(time for time, _ in spans), 0), instruction.handles)]


def _together(names: list[str]) -> str:
    return " + ".join(names) if len(names) <= 3 else f"{' + '.join(names[:2])} + {len(names) - 2} more"
