"""What ``etdebug show`` prints."""

import os
from collections.abc import Iterable, Sequence
from typing import TextIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from pytest_etdebug._util.errors import ETDebugError, nearest, unknown
from pytest_etdebug._util.wording import abridged, plural
from pytest_etdebug.data.capture import DumpEvent, Handles, Method
from pytest_etdebug.data.event_names import event_label
from pytest_etdebug.data.graph import Graph, Node
from pytest_etdebug.data.timeline import WHOLE_CALL, Timeline
from pytest_etdebug.reports import listing
from pytest_etdebug.reports.escaping import one_line, printable
from pytest_etdebug.reports.layer_table import LayerTable
from pytest_etdebug.reports.layer_text import method_lines, time_text
from pytest_etdebug.reports.listing import ListedEvent, ListedInstruction

_CALLS = 12


def make_console(file: TextIO | None = None, *, stderr: bool = False) -> Console:
    colors = None if os.environ.get("NO_COLOR") else "auto"
    return Console(file=file, stderr=stderr, color_system=colors, markup=False, emoji=False, highlight=False)  # type: ignore[arg-type]


def _joined(items: Iterable[object]) -> str:
    return ", ".join(str(item) for item in dict.fromkeys(items) if item != "")


def _operators(graph: Graph, handles: Handles) -> list[Node]:
    return [node for handle in handles for node in graph.by_handle.get(handle, ())]


class Printer:
    def __init__(
        self, console: Console, *, verbose: bool = False, stack_traces: bool = False, time_unit: str = "ns"
    ) -> None:
        self._console, self._verbose, self._stack_traces = console, verbose, stack_traces
        self._unit = listing.unit_shown(time_unit)

    def line(self, text: str = "", style: str = "") -> None:
        self._console.print(Text(printable(text), style), overflow="fold")

    def method(self, method: Method, tables: Sequence[LayerTable]) -> None:
        commonest, table = max(zip(method.by_shape(), tables, strict=True), key=lambda pair: pair[1]["calls"])
        instructions = listing.instructions(commonest)
        self.line(f"method {one_line(method.name)}", "bold")
        self._instructions(method, instructions)
        for instruction in instructions:
            self._delegate(method, instruction)
        if not method.synthetic:
            self._events(method, [event for instruction in instructions for event in instruction.events])
            if len(tables) > 1:
                self.line(f"These times are with {table['shape']}.")
            self._calls(method.timeline)
            self.line()
            for text in method_lines(tables, everything=self._verbose):
                self.line(text)
        self._traces(method.record.graph.operators)
        self.line()

    def graph(self, methods: Sequence[Method], name: str) -> None:
        having = [method for method in methods if name in method.record.graphs]
        if not having:
            raise ETDebugError(unknown("graph", name, dict.fromkeys(g for m in methods for g in m.record.graphs)))
        for method in having:
            graph = method.record.graphs[name]
            self.line(one_line(f"method {method.name}, graph {name}"), "bold")
            self._nodes(graph.nodes)
            self._traces(graph.operators)
            self.line()

    def follow_node(self, methods: Sequence[Method], name: str) -> None:
        """By the node's name in the record's graph, or in the exported model."""
        nodes = [(m, node) for m in methods for node in m.record.graph.nodes if node.kind in ("operator", "item")]
        found = [
            (method, node) for method, node in nodes if name in (node.name, node.name.rpartition("/")[2], node.source)
        ]
        if not found:
            names = (word for _, node in nodes for word in (node.name, node.label))
            raise ETDebugError(f"the record's graph has no operator {name!r}.{nearest(name, names)}")
        for method, node in {(method.name, node.handle): (method, node) for method, node in found}.values():
            if node.handle is None:
                self.line(one_line(f"method {method.name}: {node.where()} has no handle, so no event leads to it"))
            else:
                self.follow_handle([method], node.handle)

    def follow_handle(self, methods: Sequence[Method], handle: int) -> None:
        found = False
        for method in methods:
            nodes = method.record.graph.by_handle.get(handle, [])
            instructions = [
                instruction
                for instruction in listing.instructions(method)
                if handle in instruction.handles
                or (instruction.delegate and any(handle in ids for ids in instruction.delegate.ids.values()))
            ]
            if nodes or instructions:
                found = True
                self._follow(method, handle, nodes, instructions)
        if not found:
            highest = max((h for method in methods for h in method.record.graph.by_handle), default=0)
            raise ETDebugError(f"the record has no handle {handle}; its highest is {highest}")

    def _follow(self, method: Method, handle: int, nodes: list[Node], instructions: list[ListedInstruction]) -> None:
        self.line(f"method {one_line(method.name)}, handle {handle}", "bold")
        for source in dict.fromkeys(node.source_line for node in nodes):
            if source:
                self.line(f"{source}\n  {source.code}")
        self._traces(nodes)
        self.line()
        if nodes:
            self._nodes(nodes)
        else:
            self.line("No node of the record's graph has this handle.")
        self.line()
        if not instructions:
            self.line("No instruction leads to this handle.")
            return
        self._instructions(method, instructions)
        for instruction in instructions:
            self._delegate(method, instruction, only=handle)
        if not method.synthetic:
            self._events(method, [event for i in instructions for event in i.events if handle in event.expected])

    def _table(self, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        table = Table(box=None, pad_edge=False, header_style="bold")
        for heading in headings:
            table.add_column(
                heading, overflow="fold", justify="right" if heading in ("#", "call", "ms", "cycles") else "left"
            )
        for row in rows:
            table.add_row(*(Text(printable(cell) if headings[-1] == "meta" else one_line(cell)) for cell in row))
        self._console.print(table)

    def _instructions(self, method: Method, instructions: Sequence[ListedInstruction]) -> None:
        rows = []
        for instruction in instructions:
            nodes = _operators(method.record.graph, instruction.handles)
            operators = (node.op if self._verbose else node.label for node in nodes)
            row = [instruction.index, instruction.runs, _joined(instruction.handles) or "-", _joined(operators)]
            row.append(_joined(node.principal.module for node in nodes))
            rows.append(row + [_joined(node.principal.source_line or "" for node in nodes)] * self._verbose)
        self._table(["#", "runs", "handles", "operators", "modules"] + ["source"] * self._verbose, rows)

    def _delegate(self, method: Method, instruction: ListedInstruction, only: int | None = None) -> None:
        if (delegate := instruction.delegate) is None:
            return
        ids = f"{len(delegate.ids)} mapped ids" if delegate.ids else "no map of ids"
        self.line(
            f"\ndelegate {instruction.index}: {one_line(delegate.backend)}, num outs {instruction.num_outs}, {ids}"
        )
        rows = [
            [
                repr(key) if method.record.maps.typed_ids else key,
                _joined(handles),
                _joined(map(method.record.graph.label, handles)),
            ]
            for key, handles in delegate.ids.items()
            if only is None or only in handles
        ]
        if rows:
            self._table(["id", "handles", "operators"], rows)

    def _events(self, method: Method, events: Sequence[ListedEvent]) -> None:
        named = {event.logged.instruction for event in events if event.logged.kernel}
        rows = []
        for event in events:
            logged = event.logged
            if logged.name == "OPERATOR_CALL" and logged.instruction in named and not self._verbose:
                continue  # it repeats the kernel's own event
            operators = _joined(map(method.record.graph.label, event.expected)) or "-"
            if event.differs:
                operators += f" (the Inspector gives handles {_joined(event.from_file or ()) or 'none'})"
            rows.append([logged.instruction, event_label(logged.name), self._time(event.time, event.cycles), operators])
        self.line()
        self._table(["#", "event", self._unit, "resolves to"], rows)

    def _time(self, time: float | None, cycles: float | None = None) -> str:
        return time_text(time, self._unit) if cycles is None else f"{cycles:.0f} cycles"

    def _calls(self, timeline: Timeline) -> None:
        if len(timeline.calls) < 2 and all(call.stopped_in is None for call in timeline.calls):
            return
        rows, measured = [], {call.number for part in timeline.by_shape() or [timeline] for call in part.measured}
        for call in timeline.calls:
            remarks = ["cold"] * (call.number <= timeline.warm_up) + [f"failed in instruction {call.stopped_in}"] * (
                call.stopped_in is not None
            )
            remarks += ["left out"] * (call.number not in measured)
            time = Timeline((call,), timeline.unit).times[WHOLE_CALL].median
            rows.append(
                [
                    call.number,
                    self._time(time),
                    " ".join(str(list(shape)) for shape in call.shapes[:3]),
                    _joined(remarks),
                ]
            )
        self.line()
        self._table(
            ["call", self._unit, "output shapes" * any(row[2] for row in rows), ""],
            rows if self._verbose else rows[:_CALLS],
        )
        if len(rows) > _CALLS and not self._verbose:
            self.line(abridged(map(str, rows), _CALLS, "call")[-1])

    def dump_alone(self, events: Sequence[DumpEvent], timeline: Timeline) -> None:
        self.line(
            f"{plural(len(timeline.calls), 'call')}; give the ETRecord too, to see which operators these are", "bold"
        )
        named = {event.instruction for event in events if event.kernel}
        kept = (e for e in events if self._verbose or e.name != "OPERATOR_CALL" or e.instruction not in named)
        rows = ([e.instruction, event_label(e.name), self._time(*listing.time_of(e, timeline))] for e in kept)
        self._table(["#", "event", self._unit], rows)
        self._calls(timeline)

    def _nodes(self, nodes: Iterable[Node]) -> None:
        rows = []
        for node in nodes:
            meta = [node.source and f"from_node: {node.source}", str(node.source_line or "")]
            meta += [node.module and f"module: {one_line(node.module)}"] * self._verbose
            code = "  " * node.in_body + node.code
            rows.append(["" if node.handle is None else node.handle, code, "\n".join(filter(None, meta))])
        self._table(["handle", "code", "meta"], rows)

    def _traces(self, nodes: Iterable[Node]) -> None:
        for node in {(node.handle, node.stack_trace): node for node in nodes if self._stack_traces}.values():
            self.line(f"\nstack trace of {node.label}, handle {node.handle}:", "bold")
            self.line(node.stack_trace or "none")
