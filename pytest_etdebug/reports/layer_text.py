"""The table of layers as the terminal shows it: the costliest first, then the sums."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Literal

from pytest_etdebug._util.wording import plural, some
from pytest_etdebug.reports.layers import INFINITE_ERROR, KERNELS, LayerRow, LayerTable, sums
from pytest_etdebug.reports.names import one_line

_ROWS, _SUMS, _HARMFUL = 12, 8, 5
_NAME_WIDTH, _MODULE_WIDTH = 26, 38
_NOTABLE_ERROR = 5e-4
_NUMBERS = ("ms", "cycles", "spread", "share", "error", "added")


def time_text(time: float | None, unit: str) -> str:
    return "-" if time is None else f"{time:.{0 if unit == 'cycles' else 3}f}"


def error_text(error: float | None) -> str:
    return "-" if error is None else "inf" if error >= INFINITE_ERROR else f"{error:.1%}"


def _percent(share: float | None) -> str:
    return "-" if share is None else "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def backend_text(backend: str | None) -> str:
    return backend.removesuffix("Backend") or backend if backend else KERNELS


def line_text(source: str | None) -> str:
    return PurePath(source).name if source else ""


def aligned(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    cells = [list(map(one_line, row)) for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    sides = [str.rjust if heading in _NUMBERS else str.ljust for heading in headings]
    return ["  ".join(s(cell, w) for s, cell, w in zip(sides, row, widths, strict=True)).rstrip() for row in cells]


def table_lines(table: LayerTable, *, everything: bool) -> Iterator[str]:
    unit, total = table["unit"], table["total"]
    if total is not None:
        calls = f"the median of {table['calls']} calls" if table["calls"] > 1 else "from one call"
        spread = "" if table["spread"] is None else f" (spread {time_text(table['spread'], unit)})"
        yield f"{time_text(total, unit)} {unit} a call{spread}, {calls}"
    if errors := table["output_errors"]:
        worst = f"the worst of {len(errors)} outputs" if len(errors) > 1 else "the output"
        yield f"{worst} has an error of {error_text(max(errors))} against the float model"
    yield from map(one_line, table["notes"])
    layers = sorted(
        (row for row in table["rows"] if row["operators"]), key=lambda row: (-(row["time"] or 0), -(row["cycles"] or 0))
    )
    shown = [row for rank, row in enumerate(layers) if everything or rank < _ROWS or len(layers) == _ROWS + 1]
    shown += [row for row in layers[len(shown) :] if row["warning"]][:_ROWS]
    rest = [row for row in layers if not any(row is other for other in shown)]
    has_errors = any((row["error"] or 0) >= _NOTABLE_ERROR for row in layers)

    headings = ["layer", "module", "line", "backend", unit, "spread", "share", *(["error", "added"] * has_errors), ""]
    lines = [_cells(row, unit, has_errors) for row in (shown if everything else map(_shortened, shown))]
    if rest:
        time = sum(row["time"] or 0 for row in rest) if total else None
        more = [f"({plural(len(rest), 'more layer')})", "-v shows all", "", "", time_text(time, unit), ""]
        lines.append(
            [*more, _percent(time / total if time is not None and total else None), *(["", ""] * has_errors), ""]
        )
    lines += [_cells(row, unit, has_errors) for row in table["rows"] if not row["operators"]]
    yield from ("", *aligned(headings, lines))
    if total:
        yield from ("", *_sum_lines(table, "module", total, everything), "", *_sum_lines(table, "backend", total, True))
    if harmful := [row for row in layers if (row["added_error"] or 0) >= _NOTABLE_ERROR]:
        harmful.sort(key=lambda row: -(row["added_error"] or 0))
        cells = [
            [*_place(row), error_text(row["added_error"]), error_text(row["error"])]
            for row in map(_shortened, harmful[:_HARMFUL])
        ]
        yield from ("", *aligned(["most error added by", "module", "line", "added", "error"], cells))


def _shortened(row: LayerRow) -> LayerRow:
    """A module's path loses its start, which most layers share."""
    short, parts = row.copy(), (row["module"] or "").split(".")
    if len(row["name"]) > _NAME_WIDTH:
        short["name"] = some(row["operators"], 1)
    while len(short["module"] or "") > _MODULE_WIDTH and len(parts) > 2:
        del parts[0]
        short["module"] = "…" + ".".join(parts)
    return short


def _place(row: LayerRow) -> list[str]:
    return [row["name"], row["module"] or "", line_text(row["source"])]


def _cells(row: LayerRow, unit: str, has_errors: bool) -> list[str]:
    backend = backend_text(row["backend"]) if row["operators"] or row["backend"] else ""
    time = time_text(row["time"], unit) if row["cycles"] is None else f"{row['cycles']:.0f} cycles"
    times = [time, time_text(row["spread"], unit), _percent(row["share"])]
    errors = [error_text(row["error"]), error_text(row["added_error"])] if row["operators"] else ["", ""]
    return [*_place(row), backend, *times, *(errors * has_errors), f"! {row['warning']}" if row["warning"] else ""]


def _sum_lines(table: LayerTable, by: Literal["module", "backend"], total: float, everything: bool) -> list[str]:
    rows = list(sums(table, by).items())
    if not everything and len(rows) > _SUMS + 1:
        rows[_SUMS:] = [(f"({plural(len(rows) - _SUMS, f'more {by}')})", sum(time for _, time in rows[_SUMS:]))]
    cells = [
        [time_text(time, table["unit"]), _percent(time / total), backend_text(name) if by == "backend" else name]
        for name, time in rows
    ]
    return aligned([table["unit"], "share", f"time by {by}"], cells)
