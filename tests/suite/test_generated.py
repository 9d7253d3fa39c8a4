"""Generated models."""

import hashlib
import re

import pytest
import torch
from support.wrong_backends import serializing

from pytest_etdebug._util.own_source import executed
from pytest_etdebug.suite.generated.model_source import made_from, source_of

NAMES = [f"random-0-{number}" for number in range(200)]


def test_they_are_the_same_everywhere():
    digest = hashlib.sha256("".join(map(source_of, NAMES[:20])).encode()).hexdigest()

    assert digest[:12] == "d070821734f3"
    assert source_of("random-1-0") != source_of("random-0-0")


def test_they_mix_many_operators_with_finite_values_near_1():
    seen = set()

    class Recording(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor):
                seen.add(function.__name__.strip("_"))
                assert result.float().abs().max() < 200
            return result

    for name in NAMES:
        model, inputs = made_from(source_of(name), name)
        with Recording():
            model(*inputs)

    assert len(seen) >= 60


def test_a_strict_export_finds_each_models_own_globals():
    for value in (2, 3):
        source = f"N{value} = {value}\nclass Model(Module):\n    def forward(self, x): return x * N{value}"
        model = executed(source, "made", Module=torch.nn.Module)["Model"]()
        outer = torch.nn.Sequential(model)

        assert torch.export.export(outer, (torch.ones(1),), strict=True).module()(torch.ones(1)) == value


def backend_that(statement):
    return f"""
        from pytest_etdebug import Backend
        def edit(module):
            {statement}
        backend = Backend("mine", passes=[edit])
    """


def test_a_failure_prints_the_source_and_how_to_run_it_alone(project):
    project.write("mine.py", backend_that("list(module.graph.nodes)[-2].meta['debug_handle'] = 999"))

    result = project.pytest("--etdebug-backend=mine:backend", "--etdebug-random=1", "--etdebug-seed=3", "-k", "random")

    [nodeid] = re.findall(r"to run it alone: pytest '(.*)'", result.text)[:1]
    assert (nodeid, source_of("random-3-0") in result.text) == ("etdebug-suite::random-3-0[mine:backend]", True)
    assert project.pytest(nodeid).outcomes == {"failed": 1}


def test_a_run_in_which_most_cannot_be_lowered_fails(project):
    project.write("mine.py", backend_that("raise NotImplementedError"))

    result = project.pytest("--etdebug-backend=mine:backend", "--etdebug-random=2", "-k", "random")

    assert (result.status, result.outcomes["skipped"]) == (1, 2)
    assert "could not lower or run 2 of 2 generated models" in result.text


@pytest.mark.needs_tracing
def test_one_that_the_runtime_cannot_load_is_counted_and_is_no_error(project):
    with serializing(lambda graph: graph.xvalues.clear()):
        result = project.pytest("etdebug-suite::random-3-0[xnnpack]")

    assert result.outcomes == {"passed": 1}
    assert "FAILED: the backend could not lower or run 1 of 1 generated model" in result.text


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["portable", "xnnpack"])
def test_they_raise_no_false_alarm(project, backend):
    assert project.pytest(f"--etdebug-backend={backend}", "--etdebug-random=15", "-k", "random").status == 0
