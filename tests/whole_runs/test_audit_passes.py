"""The audit of tests that never emit, and of lowerings that are no one test's. Each suite is run once."""

import json
import os
import sys

import pytest
from support.project import Project

HELPERS = """
import copy, torch
from executorch.exir import to_edge, to_edge_transform_and_lower
from support import passes
from support.passes import DeletesHandle, KeepsOnlyVal, Retrace, Rewrite
from tiny import Model, X

PROGRAM = torch.export.export(Model("sin relu cos"), X)

def edge():
    return to_edge(PROGRAM)

def module():
    return edge().exported_program().graph_module

def mend(module):
    passes.first(module, passes.aten.relu.default).meta["debug_handle"] = 2

def drop(program, operator):
    del passes.first(program, operator).meta["debug_handle"]
"""
PASSES = """
import threading, toy
from executorch.backends.xnnpack.test.tester import RunPasses, Tester
from executorch.exir.pass_base import ExportPass
from helpers import *

class Deletes(DeletesHandle, ExportPass): pass
class Wrong(passes.Edit):
    def edit(self, module):
        passes.first(module, passes.aten.relu.default).target = passes.aten.abs.default
class EditsThenRetraces(ExportPass):
    def call(self, module):
        old = passes.first(module, passes.aten.mm.default)
        with module.graph.inserting_after(old):
            new = module.graph.create_node("call_function", old.target, old.args, name="renamed")
        new.meta["val"] = old.meta["val"]
        old.replace_all_uses_with(new)
        module.graph.erase_node(old)
        return super().call(module)

def test_transform(): edge().transform([KeepsOnlyVal()])
def test_partitioned(): to_edge_transform_and_lower(PROGRAM, [KeepsOnlyVal()], [toy.ToyPartitioner()])
def test_tester(): Tester(Model("sin relu"), X).export().to_edge().run_passes(RunPasses([Deletes]))
def test_on_a_module(): KeepsOnlyVal()(Retrace().call(module()).graph_module)
def test_function(): drop(edge().exported_program(), passes.aten.relu.default)
def test_value(): Wrong()(module())
def test_one_method():
    programs = {name: torch.export.export(Model("relu " + name), X) for name in ("sin", "exp")}
    to_edge(programs).transform({"exp": [KeepsOnlyVal()]})
def test_one_branch():
    base = edge().transform([Retrace()])
    base.transform([Retrace(), KeepsOnlyVal()])
    base.transform([Retrace(), Rewrite()]).to_executorch()
def test_result_dropped():
    manager = to_edge(torch.export.export(torch.nn.Sequential(torch.nn.Linear(4, 2, bias=False)), X))
    manager.transform([EditsThenRetraces()])
    manager.to_executorch()

def test_healthy(): edge().transform([Rewrite()]).to_backend(toy.ToyPartitioner())
def test_mended(): mend(copy.deepcopy(Retrace()(DeletesHandle()(module()).graph_module).graph_module))
def test_other_weights():
    model = torch.nn.Linear(4, 2)
    to_edge(torch.export.export(model, X)).transform([Retrace()])
    torch.nn.init.zeros_(model.weight)
def test_threads():
    threads = [threading.Thread(target=manager.to_executorch) for manager in (edge(), edge())]
    for thread in threads: thread.start(), thread.join()
def test_block(etdebug):
    with etdebug.audit() as runs:
        edge().transform([KeepsOnlyVal()])
        edge().to_executorch()
    assert len(runs) == 1

def test_no_handles(): Retrace()(PROGRAM.graph_module)
def test_by_hand():
    made = module()
    del list(made.graph.nodes)[2].meta["debug_handle"]
    Retrace()(made)
def test_no_pass(): edge()
def test_raises():
    with pytest.raises(Exception): edge().transform([DeletesHandle(), lambda module: 1 / 0])
def test_nothing(): torch.export.export(Model(), X)
@pytest.mark.no_etdebug_audit
def test_left_out(): edge().transform([KeepsOnlyVal()])
"""


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("passes") / "project", runner="none")
    project.write("helpers.py", HELPERS)
    project.write_test(PASSES)
    result = project.pytest("--etdebug-audit", "--etdebug-json=report.json", "--disable-warnings")
    return result, json.loads((project.root / "report.json").read_text())


def cases_of(report, test):
    return [case for case in report["cases"] if case["test"].endswith(f"::test_{test}")]


@pytest.mark.parametrize(
    ("test", "rule", "culprit"),
    [
        ("transform", "missing-handle", "KeepsOnlyVal"),
        ("partitioned", "missing-handle", "KeepsOnlyVal"),
        ("tester", "missing-handle", "Deletes"),
        ("on_a_module", "missing-handle", "KeepsOnlyVal"),
        ("function", "missing-handle", "drop"),
        ("value", "value", "Wrong"),
        ("one_method", "missing-handle", "KeepsOnlyVal"),
        ("one_branch", "missing-handle", "KeepsOnlyVal"),
        ("result_dropped", "missing-handle", "EditsThenRetraces"),
    ],
)
def test_a_graph_that_is_never_emitted_gets_a_verdict(audited, test, rule, culprit):
    cases = cases_of(audited[1], test)

    assert [(cause["rule"], cause["name"]) for case in cases for cause in case["causes"]] == [(rule, culprit)]
    assert {case["outcome"] for case in cases} == {"failed"}


@pytest.mark.parametrize(
    ("test", "count"), [("healthy", 1), ("mended", 1), ("other_weights", 1), ("threads", 2), ("block", 1)]
)
def test_what_the_pipeline_leaves_is_judged_once(audited, test, count):
    assert [(case["outcome"], case["causes"]) for case in cases_of(audited[1], test)] == [("passed", [])] * count


def test_every_test_is_accounted_for(audited):
    result, report = audited
    others = {
        t["test"].rpartition("::test_")[2]: (t["status"], t["reason"])
        for t in report["audit"]
        if t["status"] != "checked"
    }

    assert others == {
        "no_handles": ("not applicable", "its graph had no handles before the pass"),
        "by_hand": ("not applicable", "its graph was built, edited by hand or emitted before the pass"),
        "no_pass": ("not applicable", "no pass was applied to its edge graph"),
        "raises": ("could not be checked", "transform raised an exception"),
        "nothing": ("lowered nothing", None),
    }
    assert result.outcomes.items() >= {"failed": 9, "passed": 11}.items()
    assert "audit of 19 tests: 14 checked, 1 could not be checked, 3 not applicable, 1 lowered nothing" in result.text


SHARED = """
import unittest
from helpers import *
edge().transform([KeepsOnlyVal()]).to_executorch()

@pytest.fixture(scope="module")
def broken(): return edge().transform([KeepsOnlyVal()])
@pytest.fixture(scope="module")
def half_done(): return edge().transform([DeletesHandle()])

@pytest.mark.skip
def test_skipped(): pass
def test_one(broken): pass
def test_two(broken, half_done): half_done.transform([mend])

class TestCase(unittest.TestCase):
    @classmethod
    def setUpClass(cls): KeepsOnlyVal()(module())
    def test_three(self): pass
"""


def test_what_is_lowered_for_several_tests_has_its_own_owner(project):
    project.write("helpers.py", HELPERS)
    project.write("conftest.py", "from helpers import *\nKeepsOnlyVal()(module())")
    project.write_test(SHARED)
    options = ("--etdebug-audit", "--etdebug-runner=none")
    owners = ["conftest.py (import)", "test_it.py (import)"]
    owners += ["test_it.py::TestCase::setUpClass (fixture)", "test_it.py::broken (fixture)"]

    red = project.pytest(*options)
    updated = project.pytest(*options, "--etdebug-baseline=known.yaml", "--etdebug-baseline-update")
    selected = project.pytest(*options, "--etdebug-baseline=known.yaml", "-k", "two")

    assert [line[8:] for line in red.text.splitlines() if line.startswith("FAILED: ")] == owners
    assert (red.status, updated.status, selected.status, "mended" in selected.text) == (1, 0, 0, False)
    assert all(f"      {owner}:" in (project.root / "known.yaml").read_text() for owner in owners)


def test_a_released_baseline_still_covers_a_shared_fixture(project):
    project.write("helpers.py", HELPERS)
    project.write_test("from helpers import *\n" + SHARED.partition("\n\n")[2].partition("def test_two")[0])
    entry = "{KeepsOnlyVal: {missing-handle: {'test_it.py::test_one (audit)': {relu: 1}}}}"
    project.write("known.yaml", f"format: 1\naccepted: {entry}")

    assert project.pytest("--etdebug-audit", "--etdebug-baseline=known.yaml").status == 0


@pytest.mark.parametrize(
    "ending",
    ["lower(); os._exit(0)", "lower(); os.execvp('true', ['true'])", "threading.Timer(0.2, lower).start()"],
    ids=["_exit", "exec", "thread"],
)
def test_a_script_gets_its_verdict_however_it_ends(project, ending):
    project.write("helpers.py", HELPERS)
    project.write(
        "script.py", f"import os, threading\nfrom helpers import *\nlower = lambda: KeepsOnlyVal()(module())\n{ending}"
    )

    result = project.etdebug("audit", "script.py")

    assert (result.status, "origin: KeepsOnlyVal" in result.text) == (1, True)


def test_a_fault_of_ours_fails_the_run_and_leaves_the_lowering_alone(project):
    project.write("helpers.py", HELPERS)
    project.write_test("""
        from helpers import *
        from pytest_etdebug.observer import pass_observer
        @pytest.fixture(autouse=True)
        def faulty(monkeypatch): monkeypatch.setattr(pass_observer, "steps_of", None)
        def test_audited(): print("RESULT", type(edge().transform([Rewrite()])).__name__)
        @pytest.mark.xfail
        def test_own(etdebug): etdebug.check_passes(Model("relu"), X, [Rewrite()])
    """)

    result = project.pytest("--etdebug-audit")

    assert result.outcomes.items() >= {"failed": 1, "xfailed": 1}.items()
    assert "RESULT EdgeProgramManager" in result.text
    assert "FAILED: test_it.py::test_own: pytest-etdebug itself failed" in result.text


@pytest.mark.slow
@pytest.mark.parametrize("first", ["executorch.devtools", "executorch.exir.backend.backend_api"])
def test_the_script_imports_torch_itself(project, first):
    project.write("helpers.py", HELPERS)
    lines = ["import sys", "assert 'torch' not in sys.modules", f"import {first}", "from helpers import *"]
    project.write("script.py", "\n".join([*lines, "edge().transform([KeepsOnlyVal()])"]))

    result = project.cold("etdebug", "audit", "script.py", PYTHONPATH=os.pathsep.join(sys.path))

    assert (result.status, "origin: KeepsOnlyVal" in result.text) == (1, True)


def test_outputs_that_a_test_rewired_before_its_pass_are_its_own_setting_up(project):
    project.write_test("""
        from executorch.exir import to_edge
        from support.passes import Retrace
        def test_it():
            module = to_edge(torch.export.export(Model("sin cos"), X)).exported_program().graph_module
            output = module.graph.output_node()
            output.args = (output.args[0][0].args,)
            Retrace()(module)
    """)

    result = project.pytest("--etdebug-audit")

    assert (result.status, "did not start from a graph as to_edge left it" in result.flat) == (0, True)
