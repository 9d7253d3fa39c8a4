"""``etdebug profile``, its files, and ``etdebug diff`` on the folders that it keeps."""

import csv
import io
import json
import re

import pytest
from support.project import Project
from support.ready_runners import built

from pytest_etdebug.reports import layer_diff, layer_files
from pytest_etdebug.reports.layer_groups import sums
from pytest_etdebug.reports.layer_text import table_lines
from pytest_etdebug.reports.layers import empty_row

EXPORT = """
import collections, os, sys, torch
from executorch.backends.xnnpack.partition.config import ALL_PARTITIONER_CONFIGS
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.features, self.head = nn.Sequential(nn.Conv2d(8, 16, 3), nn.ReLU()), nn.Linear(30, 2)

    def forward(self, x):
        return self.head(self.features(x).cumsum(2))

configs = [config for config in ALL_PARTITIONER_CONFIGS if config.__name__ not in sys.argv]
program = torch.export.export(Net(), (torch.randn(1, 8, 32, 32),))
to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner(configs=configs)]).to_executorch()
os.chdir("..")
"""
TINY = """
import sys, torch
from executorch.exir import to_edge
from support.passes import KeepsOnlyVal
from tiny import Model, X
edge = to_edge(torch.export.export(Model(sys.argv[1]), X))
edge.transform([KeepsOnlyVal()] * len(sys.argv[2:])).to_executorch()
"""
needs_tracing = pytest.mark.needs_tracing


@pytest.fixture(scope="module")
def profiled(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("profile") / "project")
    project.write("export.py", EXPORT)
    files = ["--keep", "before", "--csv", "a.csv", "--trace", "a.trace", "--json", "a.json", "--html", "a.html"]
    return project, project.etdebug("profile", "--repeat", "5", *files, "export.py")


def tables_in(folder):
    return json.loads((folder / "layers.json").read_text())["programs"][0]["tables"]


@needs_tracing
def test_the_table_reaches_inside_xnnpack_and_adds_up(profiled):
    project, result = profiled
    [table] = tables_in(project.root / "before")

    assert result.status == 0 and "the median of 5 calls" in result.text
    assert re.search(r"conv2d, relu features.0 export.py:13 Xnnpack [\d.]+ [\d.]+ \d+%", result.flat)
    assert [row["name"] for row in table["rows"]][:5] == [
        *("conv2d, relu", "cumsum", "linear", "(delegate's overhead)", "(between instructions)")
    ]
    assert sum(row["share"] for row in table["rows"]) == pytest.approx(1)
    for by in ("operator", "module", "backend"):
        assert sum(sums(table, by).values()) == pytest.approx(sum(row["time"] for row in table["rows"]))
    assert not re.search("cold|Tensors", " ".join(table["notes"]))


@needs_tracing
def test_every_output_has_the_same_layers(profiled):
    project, result = profiled
    [table] = tables_in(project.root / "before")
    [command] = re.findall(r"^etdebug (show .*)", result.text, re.MULTILINE)

    assert project.etdebug(*command.split(), "--csv", "b.csv", "--trace", "b.trace").status == 0
    for name in ("a.csv", "b.csv"):
        rows = list(csv.DictReader(io.StringIO((project.root / name).read_text())))
        assert [float(row["ms"]) for row in rows] == pytest.approx([row["time"] for row in table["rows"]])
        assert [rows[0][key] for key in ("operators", "module", "source", "backend")] == [
            *("conv2d relu", "features.0", "export.py:13", "XnnpackBackend")
        ]
    assert json.loads((project.root / "a.json").read_text())["cases"][0]["layers"] == [table]
    assert "features.0" in (project.root / "a.html").read_text()


@needs_tracing
def test_the_traces_events_nest(profiled):
    events = json.loads((profiled[0].root / "a.trace").read_text())["traceEvents"]
    spans = [(e["name"], e["ts"], e["ts"] + e["dur"]) for e in events if e["ph"] == "X"]
    calls = [span for span in spans if span[0].startswith("call ")]

    assert [name for name, _, _ in calls] == ["call 1 (cold)", *(f"call {number}" for number in range(2, 7))]
    assert all(any(start <= span[1] and span[2] <= end + 1e-3 for _, start, end in calls) for span in spans)
    assert sum(name == "cumsum" for name, _, _ in spans) == 6 and "features.0: conv2d, relu" in {s[0] for s in spans}


@needs_tracing
def test_diff_names_a_convolution_that_left_the_delegate(profiled):
    project, _ = profiled
    assert project.etdebug("profile", "--repeat=3", "--keep=after", "export.py", "ConvolutionConfig").status == 0

    moved, same = project.etdebug("diff", "before", "after"), project.etdebug("diff", "before", "before")

    assert moved.status == 1
    assert re.search(r"moved .* conv2d, relu features.0.* export.py:13 Xnnpack → kernels.* [\d.]+ → [\d.]+", moved.flat)
    assert (same.status, "no differences" in same.text) == (0, True)


@needs_tracing
def test_diff_refuses_what_it_cannot_compare(profiled):
    project, _ = profiled
    project.write("cut/layers.json", (project.root / "before/layers.json").read_text()[:-9])
    project.write("empty/layers.json", '{"format": 1, "programs": []}')
    problems = {
        "cut": "truncated",
        "empty": "no program",
        "before/program-1": "profile --keep",
        "a.csv": "not a folder",
    }

    for other, words in problems.items():
        result = project.etdebug("diff", "before", other)
        assert (result.status, words in result.text) == (2, True)


@needs_tracing
@pytest.mark.parametrize("name", ["executor_runner", "example_runner"])
def test_a_command_is_profiled_the_same_way(project, name):
    project.write("export.py", TINY)

    result = project.etdebug("profile", f"--runner={name}={built(name)}", "--repeat=3", "export.py", "sin")

    assert (result.status, "the median of 3 calls" in result.text, "Tensors were" in result.text) == (0, True, False)
    assert ("every call was cold" in result.text) == (name == "example_runner")


@needs_tracing
def test_a_broken_handle_is_marked_and_fails(project):
    project.write("export.py", TINY)

    result = project.etdebug("profile", "--repeat=2", "export.py", "sin relu", "broken")

    assert result.status == 1 and "origin: KeepsOnlyVal" in result.text
    assert re.search(r"\(kernels of no layer\) .*% ! missing-handle", result.flat)


@needs_tracing
def test_a_profile_that_timed_nothing_fails(project):
    project.write("export.py", TINY.replace("edge = ", "Model.forward = lambda _, x: x.sort().values\nedge = "))
    project.write("nothing.py", "")

    lacking = project.etdebug("profile", "export.py", "sin")
    nothing = project.etdebug("profile", "nothing.py")

    assert (lacking.status, "was not timed: the local runner lacks the kernels" in lacking.flat) == (1, True)
    assert (nothing.status, "emitted no program" in nothing.flat) == (1, True)
    assert project.etdebug("profile", "--repeat=0", "nothing.py").status == 2


@needs_tracing
def test_a_method_whose_state_runs_out_while_it_is_timed(project):
    project.write("export.py", """
        import torch
        from executorch.exir import to_edge
        from support.models import Fn
        step = Fn(lambda self, x: x.index_select(0, self.at.add_(1)), {"at": torch.zeros(1, dtype=torch.long)})
        to_edge(torch.export.export(step, (torch.ones(3),))).to_executorch()
    """)  # fmt: skip

    result = project.etdebug("profile", "--repeat=4", "export.py")

    assert (result.status, "from one call" in result.flat) == (1, True)
    assert re.search(r"lower --repeat\): the call failed in instruction \d, index_select", result.flat)


def row(names, module, time, backend=None, spread=0.1, added=None):
    members = [{"name": name, "module": module} for name in names.split()]
    return {
        **empty_row(names),
        "kind": re.sub(r"_\d+$", "", names.split()[0]),
        "operators": names.split(),
        "members": members,
        "module": module,
        "source": "net.py:3",
        "backend": backend,
        "time": time,
        "spread": spread,
        "error": added,
        "added_error": added,
        "instructions": [0],
    }


def table(*rows):
    total = sum(one["time"] for one in rows)
    return {"method": "forward", "unit": "ms", "calls": 9, "total": total, "spread": 9} | {
        "delegates": 0,
        "output_errors": [],
        "notes": [],
        "rows": list(rows),
    }


def changes(before, after):
    lines, has_moved = layer_diff.compare(table(*before), table(*after), everything=False)
    return " ".join(" ".join(lines).split()), has_moved


def test_times_and_errors_are_listed_beyond_the_spread_and_never_fail():
    before = [row("conv2d", "a", 1.0), row("relu", "b", 1.0), row("linear", "c", 1.0, added=0.01)]
    after = [row("conv2d", "a", 1.15), row("relu", "b", 3.0), row("linear", "c", 1.0, added=0.3)]

    text, has_moved = changes(before, after)

    assert not has_moved and "conv2d" not in text
    assert "relu b net.py:3 kernels 1.000 → 3.000" in text and "linear c net.py:3 kernels 1.000 1.0% → 30.0%" in text


def test_a_new_layer_that_renames_the_later_ones_moves_none():
    before = [row("conv2d", "a", 1.0), row("conv2d_1", "b", 1.0, "X")]
    after = [row("conv2d", "new", 5.0, "X"), row("conv2d_1", "a", 1.0), row("conv2d_2", "b", 1.0, "X")]

    assert changes(before, after) == ("added module line backend ms conv2d new net.py:3 X 5.000", False)


def test_layers_that_one_side_fuses_are_compared_together():
    fused, apart = [row("conv2d relu", "a", 2.0, "X")], [row("conv2d", "a", 1.0, "X"), row("relu", "a", 1.0, "X")]

    assert changes(fused, apart) == changes(apart, fused) == ("", False)
    assert changes([*apart[:1], row("relu", "a", 4.0)], fused)[1]


def test_a_long_table_is_cut_but_keeps_its_warnings_and_its_worst_error():
    rows = [row(f"linear_{n}", f"blocks.b{n}.fc", 30.0 - n) for n in range(30)]
    rows[20]["warning"], rows[25]["added_error"] = "wrong-node", 0.5

    text = " ".join(" ".join(table_lines(table(*rows), everything=False)).split())

    assert "linear_12 " not in text and "(17 more layers) -v shows all 161.000" in text
    assert re.search(r"linear_20 [^!]* ! wrong-node", text) and "through linear_25 blocks.b25.fc" in text
    assert "465.000 100% blocks " in text


@pytest.mark.parametrize("module", ["=cmd()", "+1", "-1", "@a", "\t=1", "1.10", "0"])
def test_a_modules_name_stays_text_in_a_spreadsheet(module):
    [cells] = csv.DictReader(io.StringIO(layer_files.csv_text([[table(row("linear", module, 1.5))]])))

    assert (cells["module"], cells["ms"]) == (f"'{module}", "1.5")
