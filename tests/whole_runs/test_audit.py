"""The audit of lowerings that other code performs."""

import copy
import gc
import json
import random
import re
from importlib.metadata import files

import pytest
import torch
import toy
from executorch import exir
from support import passes
from support.models import Chain, Fn, ramp
from support.verdicts import errors, said

X = (ramp(2, 3),)
SCRIPT = """
import sys, torch
from executorch import exir
from support.passes import KeepsOnlyVal
from tiny import Model, X

def lower(ops="sin relu", bad=False):
    edge = exir.to_edge(torch.export.export(Model(ops), X))
    return edge.transform([KeepsOnlyVal()] * bad).to_executorch()

if __name__ == "__main__":
    print("ARGUMENTS", sys.argv[1:])
    lower(bad="--bad" in sys.argv)
    sys.exit(7 if "--fail" in sys.argv else 0)
"""
XNNPACK_TESTS = "executorch.backends.xnnpack.test.ops.test_"


def exported(model=None):
    return torch.export.export(model or Chain(), X)


def by_hand_between_stages(bad):
    edge = copy.deepcopy(exir.to_edge(exported()))
    bad(edge.exported_program().graph_module)
    return edge.to_executorch()


def with_a_recipe(bad):
    from executorch.export import ExportRecipe, LoweringRecipe, export

    recipe = ExportRecipe(lowering_recipe=LoweringRecipe(edge_transform_passes=[lambda name, program: [bad]]))
    return export(Chain(), [X], recipe).get_executorch_program_manager()


ROUTES = {
    "transform": lambda bad: exir.to_edge(exported()).transform([bad]).to_executorch(),
    "to_backend": lambda bad: (
        exir.to_edge(exported()).transform([bad]).to_backend(toy.ToyPartitioner()).to_executorch()
    ),
    "with a record": lambda bad: exir.to_edge_transform_and_lower(
        exported(), [bad], generate_etrecord=True
    ).to_executorch(),
    "at emission": lambda bad: exir.to_edge(exported()).to_executorch(exir.ExecutorchBackendConfig(passes=[bad])),
    "several methods": lambda bad: (
        exir.to_edge({"a": exported(Fn(torch.sin)), "b": exported()}).transform({"b": [bad]}).to_executorch()
    ),
    "a copied manager": by_hand_between_stages,
    "a recipe": with_a_recipe,
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.quick("transform", "at emission", "to_backend")
def test_every_route_is_checked_and_blamed(etdebug, route):
    with etdebug.audit() as runs:
        ROUTES[route](passes.Rewrite())
        ROUTES[route](passes.KeepsOnlyVal())

    assert [[(error.rule, error.culprit) for error in run.errors] for run in runs] == [
        [],
        [("missing-handle", "KeepsOnlyVal")],
    ]


def test_the_audited_code_sees_no_difference(etdebug):
    def lower():
        torch.manual_seed(1), random.seed(1)
        model = Fn(lambda self, x: self.total.add_(x).sin() + torch.rand(2, 3), buffers={"total": torch.ones(2, 3)})
        manager = exir.to_edge(program := exported(model)).to_executorch()
        with pytest.raises(RuntimeError, match="was not generated"):
            manager.get_etrecord()
        metas = [sorted(node.meta) for node in program.graph.nodes]
        return manager.buffer, sorted(vars(manager)), metas, model.total.tolist(), torch.rand(1).item(), random.random()

    plain = lower()
    with etdebug.audit() as runs:
        audited = lower()

    assert (audited, errors(runs[0])) == (plain, [])


def test_an_exception_of_the_lowering_stays_as_it_is(etdebug):
    def raised():
        with pytest.raises(Exception, match="running the '<lambda>' pass") as caught:
            exir.to_edge(exported()).transform([passes.Retrace(), lambda module: 1 / 0])
        return repr(caught.value), repr(caught.value.__cause__)

    plain = raised()
    with pytest.raises(AssertionError, match="the audit saw no lowering"), etdebug.audit():
        audited = raised()

    assert audited == plain


def test_two_branches_of_one_edge_program_are_told_apart(etdebug):
    with etdebug.audit() as runs:
        edge = exir.to_edge(exported())
        bad, good = (edge.transform([passes.Retrace(), one]) for one in (passes.KeepsOnlyVal(), passes.Rewrite()))
        good.to_executorch(), bad.to_executorch()

    assert [[error.culprit for error in run.errors] for run in runs] == [[], ["KeepsOnlyVal"]]


@pytest.mark.needs_tracing
@pytest.mark.parametrize(
    ("lower", "reason"),
    [
        (lambda: exir.to_edge(exported()).to_backend(toy.ToyPartitioner()), "lacks the backend ToyBackend"),
        (lambda: exir.to_edge(exported(Fn(lambda x: x.sort().values))), "lacks the kernels aten::sort"),
        (lambda: exir.to_edge(torch.export.export(torch.nn.Embedding(3, 2), (torch.tensor([9]),))), "without tracing"),
    ],
    ids=["backend", "kernel", "inputs"],
)
def test_what_cannot_run_here_has_its_lowering_checked(etdebug, lower, reason):
    with etdebug.audit() as runs:
        lower().to_executorch()

    assert errors(runs[0]) == []
    assert re.search(f"only the lowering was checked: .*{reason}", said(runs[0], "runtime"))


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
@pytest.mark.quick("-n0")
def test_a_whole_test_suite(project, workers):
    project.configure(f"addopts = -o 'pythonpath=. {passes.__file__.rpartition('/support')[0]}'")
    project.write("script.py", SCRIPT)
    project.write_test("""
        import unittest
        from script import lower
        ON_IMPORT = lower()

        def test_healthy(): lower()
        def test_own_failure(): lower(bad=True); assert "its own" == ""
        @pytest.mark.no_etdebug_audit
        def test_left_alone(): lower(bad=True)
        def test_fixture_is_not_checked_twice(etdebug): etdebug.run(Model(), X)

        class TestCase(unittest.TestCase):
            def test_bad(self): lower(bad=True)
    """)

    result = project.pytest("--etdebug-audit", "--etdebug-json=report.json", "--disable-warnings", workers)

    report = json.loads((project.root / "report.json").read_text())
    assert result.outcomes.items() >= {"failed": 2, "passed": 3}.items()
    assert "test_own_failure - AssertionError" in result.text
    assert "the audit of the program emitted at script.py:8 failed" in result.text
    assert "audit of 4 programs" in result.text  # though each worker imports the module
    assert [(cause["name"], cause["tests"]) for cause in report["causes"]] == [("KeepsOnlyVal", 2)]


def test_the_collector_is_the_users_own_between_lowerings(etdebug):
    before = gc.get_threshold()

    with etdebug.audit():
        exir.to_edge(torch.export.export(torch.nn.Tanh(), (torch.ones(2),))).to_executorch()
        assert gc.get_threshold() == before


def test_an_audit_that_saw_no_lowering_fails(project):
    project.write_test("def test_nothing(): pass")
    project.write("idle.py", "pass")

    for result in (project.pytest("--etdebug-audit"), project.etdebug("audit", "idle.py")):
        assert (result.status, "the audit saw no lowering" in result.text) == (1, True)


def test_a_script(project):
    project.write("script.py", SCRIPT)

    healthy = project.etdebug("audit", "--etdebug-runner=none", "-m", "script", "-v", "--json")
    assert (healthy.status, "ARGUMENTS ['-v', '--json']" in healthy.text) == (0, True)
    assert "lowering only, 1 program: the runner is none" in healthy.text
    assert project.etdebug("audit", "script.py", "--fail").status == 7

    broken = project.etdebug("audit", "script.py", "--bad")
    assert (broken.status, "origin: KeepsOnlyVal" in broken.text) == (1, True)
    assert project.etdebug("audit", "--baseline=known.yaml", "--baseline-update", "script.py", "--bad").status == 0
    assert project.etdebug("audit", "--baseline=known.yaml", "script.py", "--bad").status == 0


FILES = [
    "abs", "add", "avgpool2d", "bmm", "cat", "ceil", "clamp", "clone", "cos", "div", "exp", "floor", "gelu", "hardtanh",
    "log", "maximum", "mean_dim", "negate", "permute", "relu", "sigmoid",
]  # fmt: skip


@pytest.mark.parametrize("name", FILES)
@pytest.mark.slow
def test_xnnpacks_own_tests_pass_under_the_audit(project, name):
    if not any(file.name == f"test_{name}.py" and "xnnpack" in file.parts for file in files("executorch")):
        pytest.skip("this ExecuTorch wheel does not ship XNNPACK's tests")
    result = project.pytest("--etdebug-audit", "--disable-warnings", "--pyargs", XNNPACK_TESTS + name)

    assert result.status == 0
    assert "XnnpackBackend" in result.text.partition("audit of")[2]
