"""The presets, the kinds of ``backend=``, and the built-in suite."""

import shlex
import sys

import pytest
import toy
from executorch.exir import to_edge
from support import passes
from support.models import HEALTHY, Fn, case, chain, ramp
from support.pipelines import edge_of, lowering
from support.verdicts import errors, rules, said

from pytest_etdebug import Backend, ETDebugError
from pytest_etdebug.case_files import case_reader
from pytest_etdebug.pytest_plugin.collectors import BUILT_IN_CASES

MODELS = len(case_reader.read(BUILT_IN_CASES))
FLOWS = "executorch.backends.test.suite.flows.xnnpack"


def ops_of(run):
    return {op for event in run.expected for op in event.ops}


@pytest.mark.parametrize(
    ("backend", "quantized"),
    [
        ("xnnpack-int8-static", True),
        ("XNNPACK_int8_dynamic", True),
        (f"{FLOWS}:XNNPACK_TEST_FLOW", False),
        (f"{FLOWS}:XNNPACK_STATIC_INT8_PER_CHANNEL_TEST_FLOW", True),
    ],
)
@pytest.mark.slow
def test_presets_and_flows(etdebug, can_trace, backend, quantized):
    run = etdebug.run(**HEALTHY["mlp"](), backend=backend)

    assert errors(run) == []
    assert any("quantize" in op for op in ops_of(run)) == quantized
    assert "XnnpackBackend" in {event.backend for event in run.from_file}
    assert (run.coverage.values > 0) == can_trace
    assert run.coverage.inside > 0


@pytest.mark.slow
def test_core_ml_lowers_with_string_ids_and_keeps_its_state(etdebug):
    run = etdebug.run(**HEALTHY["state_that_starts_nonzero"](), backend="coreml")

    assert errors(run) == []
    assert {type(event.delegate_id) for event in run.expected} == {str, type(None)}
    assert "returns 1, not 2" in said(run, "state-counted-as-output")


@pytest.mark.slow
def test_vulkans_overwritten_handles_are_blamed_on_its_preprocess(etdebug):
    run = etdebug.run(**case(Fn(lambda x: x.sin().cumsum(1).cos().exp()), ramp(1, 4)), backend="vulkan")

    assert rules(run) == {"foreign-handle"}
    assert "has handle 1, which names sin" in said(run, "foreign-handle")
    assert "has handle 2, which names cumsum" in said(run, "foreign-handle")
    assert {f.origin.split()[0] for f in run.findings if f.severity == "error"} == {"VulkanBackend.preprocess"}


def test_a_backend_that_is_not_installed_names_what_is_missing(etdebug, monkeypatch):
    monkeypatch.setitem(sys.modules, "coremltools", None)

    with pytest.raises(ETDebugError, match="the backend coreml is not installed: coremltools is missing"):
        etdebug.run(**chain(backend="coreml"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "xnpack"}, "Did you mean 'xnnpack'"),
        ({"backend": 3}, "backend= takes a preset's name"),
        ({"backend": lowering(edge_of)}, "must return an ExecutorchProgramManager"),
        ({"backend": lowering(lambda program: to_edge(program).to_executorch())}, "generate_etrecord=True"),
        ({"backend": lowering(edge_of), "passes": [passes.Retrace()]}, "passes= can.t be added to the pipeline"),
        ({"allow": ["missing"]}, "unknown rule 'missing'"),
        ({"runner": "device"}, "unknown runner"),
        ({"model": Fn}, "the class Fn; make an instance"),
    ],
)
def test_bad_arguments_name_the_cause(etdebug, options, message):
    with pytest.raises(ETDebugError, match=message):
        etdebug.run(**chain() | options)


def test_a_pipeline_excludes_the_arguments_that_it_would_ignore():
    with pytest.raises(ETDebugError, match="would be ignored"):
        Backend("mine", lower=edge_of, partitioner=toy.ToyPartitioner())


def test_a_backends_passes_are_applied(etdebug):
    run = etdebug.run(**chain(backend=Backend("mine", passes=[passes.KeepsOnlyVal()])))

    assert "missing-handle" in rules(run)


@pytest.mark.parametrize(
    "backend", [pytest.param("toy:backend", marks=pytest.mark.needs_tracing), "portable", "xnnpack"]
)
@pytest.mark.slow
def test_the_suite_passes_under_xdist(project, backend):
    if backend == "toy:backend":
        toy.backend()

    importable = f"pythonpath={shlex.quote(toy.__file__.rpartition('/')[0])}"
    result = project.pytest("--etdebug", f"--etdebug-backend={backend}", "-n2", "-o", importable)

    assert MODELS >= 25
    assert result.outcomes == {"passed": MODELS}
    assert f"scorecard for {backend}: models {MODELS} passed" in result.flat
    assert ("passed (nothing delegated)" in result.text) == (backend == "toy:backend")
    assert project.files("*") == {}


def test_the_suite_works_in_an_empty_folder(project):
    for path in list(project.root.iterdir()):
        path.unlink()

    options = ["--etdebug-backend=portable", "--etdebug-backend=xnnpack", f"--etdebug-runner={project.runner}"]
    result = project.pytest("--etdebug", *options, "-k", "two_outputs", "-p", "no:cacheprovider")

    assert result.outcomes["passed"] == result.text.count("scorecard for") == 2
    assert list(project.root.iterdir()) == []


def test_a_suite_in_which_nothing_was_delegated_fails(project):
    result = project.pytest("--etdebug-backend=toy:ToyPartitioner", "-k", "linear")

    assert result.status == 1
    assert "FAILED: nothing was delegated in any model" in result.text


def test_own_models_expected_failures_and_snapshots(project):
    project.write(
        "mine.py",
        "import pytest_etdebug, support.passes as p\nbad = pytest_etdebug.Backend('bad', passes=[p.KeepsOnlyVal()])",
    )
    project.write("extra.yaml", "cases: [{name: own_relu, model: 'tiny:Model', args: sin relu, inputs: {shape: 4}}]")
    project.configure("""
        etdebug_suite_cases = extra.yaml
        etdebug_suite_snapshots = golden
        etdebug_suite_xfail =
            own_relu[mine:bad]: drops the handle of relu
    """)

    result = project.pytest(
        "--etdebug-backend=portable", "--etdebug-backend=mine:bad", "-k", "own_", "--snapshot-update", "-rx"
    )

    assert (result.outcomes["passed"], result.outcomes["xfailed"]) == (1, 1)
    assert "drops the handle of relu" in result.text
    assert [str(p.relative_to(project.root)) for p in project.root.glob("golden/*/*")] == [
        "golden/portable/own_relu[portable].yaml"
    ]


def test_an_expected_failure_of_no_model_is_an_error(project):
    project.configure("etdebug_suite_xfail = atention: slow")

    result = project.pytest("--etdebug-backend=portable")

    assert result.status == 1
    assert "Did you mean 'attention'?" in result.text
