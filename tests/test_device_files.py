"""The command, on files as they really come from devices."""

import contextlib
import copy
import re

import pytest
import torch
from executorch import exir
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.devtools import BundledProgram, generate_etrecord
from executorch.devtools.bundled_program.config import MethodTestCase, MethodTestSuite
from executorch.runtime import Runtime
from support import passes
from support.models import Chain, Fn, ramp
from support.pipelines import edge_of, emitted, rewritten_dump
from support.verdicts import errors, said

pytestmark = pytest.mark.needs_tracing
X, OTHER = (ramp(2, 3),), (ramp(2, 3) + 1,)
PICK, BAD_PICK = (ramp(3, 3), torch.tensor([0, 1])), (ramp(5, 3), torch.tensor([0, 7]))
FILES = ("record", "--etdump", "dump")
WITH_VALUES = (*FILES, "--debug-buffer", "buffer")


def execute(project, manager, calls, edit=lambda blocks: None):
    def run():
        program = Runtime.get().load_program(manager.buffer, enable_etdump=True, debug_buffer_size=1 << 16)
        for method, inputs in calls:
            with contextlib.suppress(RuntimeError):  # the dump shows it
                program.load_method(method).execute(inputs)
        program.write_etdump_result_to_file("dump", "buffer")
        return 0

    assert project.forked(run).status == 0
    rewritten_dump(project.root / "dump", project.root / "dump", edit)


def saved(project, manager):
    manager.get_etrecord().save(project.root / "record")
    (project.root / "model.pte").write_bytes(manager.buffer)
    return manager


@pytest.fixture(scope="module")
def layers():
    return emitted(torch.nn.Sequential(torch.nn.Linear(3, 3), Chain()), *X)


def timed(start, end):
    def edit(blocks):
        for block in blocks:
            for event in filter(None, (event.profile_event for event in block.events)):
                event.start_time, event.end_time = start, end

    return edit


def test_calls_of_several_methods_in_one_dump(project, etdebug):
    programs = {"encode": torch.export.export(Chain(), X), "decode": torch.export.export(torch.nn.Linear(3, 2), X)}
    execute(project, saved(project, edge_of(programs).to_executorch()), [("encode", X), ("decode", X), ("decode", X)])

    run = etdebug.load(*(project.root / name for name in ("record", "dump", "buffer")))

    assert (errors(run), run.coverage.values) == ([], 1)
    assert project.etdebug("check", *FILES, "--method", "decode").status == 0


def test_a_later_bundled_case_needs_its_inputs(project):
    edge = exir.to_edge(torch.export.export(Chain(), X))
    kept, manager = copy.deepcopy(edge), edge.to_executorch()
    suite = MethodTestSuite("forward", [MethodTestCase(inputs, Chain()(*inputs)) for inputs in (X, OTHER)])
    generate_etrecord(project.root / "record", kept, BundledProgram(manager, [suite]))
    execute(project, manager, [("forward", OTHER)], lambda blocks: setattr(blocks[-1], "bundled_input_index", 1))
    torch.save(OTHER, project.root / "right.pt")
    torch.save(X, project.root / "wrong.pt")

    without = project.etdebug("check", *WITH_VALUES)
    assert (without.status, "bundled test case 1" in without.flat) == (0, True)
    assert "values 100%" in project.etdebug("check", *WITH_VALUES, "--inputs", "right.pt").text
    assert project.etdebug("check", *WITH_VALUES, "--inputs", "wrong.pt").status == 1
    assert project.etdebug("check", *WITH_VALUES, "--inputs", "wrong.pt", "--atol", "9").status == 0


OPERATOR = """
import torch
library = torch.library.Library("mine", "DEF")
library.define("twice(Tensor x) -> Tensor")
library.define("twice.out(Tensor x, *, Tensor(a!) out) -> Tensor(a!)")
library.impl("twice", lambda x: x * 2, "CompositeExplicitAutograd")
"""


def test_an_operator_that_is_not_imported(project):
    def record():
        exec(OPERATOR, scope := {})
        return saved(project, emitted(Fn(lambda x: torch.ops.mine.twice(x).sin()), *X)) and not scope

    project.write("my_ops.py", OPERATOR)
    assert project.forked(record).status == 0

    unknown = project.etdebug("check", "record")
    assert (unknown.status, "unknown operator mine.twice.default" in unknown.text) == (2, True)
    assert project.etdebug("check", "record", "--import", "my_ops").status == 0


@pytest.mark.slow
def test_executorchs_own_operators_are_loaded_by_need(project):
    from executorch.extension.llm.custom_ops import custom_ops  # noqa: F401

    attention = Fn(lambda x: torch.ops.llama.custom_sdpa(*[x.view(1, 2, 1, 3)] * 3, 0, None, 0.0, True).sin())
    saved(project, emitted(attention, *X))

    assert project.cold("etdebug", "check", "record").status == 0


def test_a_record_alone_says_what_it_cannot_tell_and_the_pte_tells_it(project):
    edge = exir.to_edge(torch.export.export(Chain(), X), generate_etrecord=True)
    saved(project, edge.transform([passes.KeepsOnlyVal()]).to_executorch())

    alone, with_program = project.etdebug("check", "record"), project.etdebug("check", "record", "--pte", "model.pte")

    assert "not applied: missing-handle (its kernels need --pte, or a dump" in alone.flat
    assert "in the record alone; resolved -" in alone.flat
    assert (with_program.status, "instruction 1 (clamp) has no handle" in with_program.flat) == (1, True)
    assert "aten::clamp.out" in project.etdebug("show", "record", "--pte", "model.pte").text


def test_a_pte_of_another_model(project, layers):
    saved(project, layers)
    (project.root / "other.pte").write_bytes(emitted(Chain(), *X).buffer)

    assert project.etdebug("check", "record", "--pte", "model.pte").status == 0
    assert "different programs" in project.etdebug("check", "record", "--pte", "other.pte").flat


@pytest.mark.parametrize(
    ("edit", "options", "shown"),
    [
        (timed(2**32 - 1_000_000, 1_000_000), [], "2.000"),
        (timed(0, 3000), ["--time-unit", "us"], "3.000"),
        (timed(10, 4331), ["--time-unit", "cycles"], "4321"),
    ],
    ids=["a wrapped timer", "microseconds", "cycles"],
)
def test_times(project, layers, edit, options, shown):
    execute(project, saved(project, layers), [("forward", X)], edit)

    for files in (FILES, ["dump"]):
        assert f"native_call_sin.out {shown}" in project.etdebug("show", *files, *options).flat
    assert project.etdebug("check", *FILES, *options).status == 0


def test_time_by_layer_and_by_module_with_what_resolves_to_nothing(project):
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), Chain())
    manager = edge_of(torch.export.export(model, X), transform_passes=[passes.KeepsOnlyVal()]).to_executorch()
    execute(project, saved(project, manager), [("forward", X)], timed(0, 1_000_000))

    shown = project.etdebug("show", *FILES, COLUMNS="200").flat

    assert "time by module 3.000 50% 1 2.000 33% 0 1.000 17% (no layer)" in shown
    assert re.search(r"sin 1 models\.py:\d+ kernels 1\.000 - 17%", shown)
    assert "(kernels of no layer) 1.000 - 17% ! missing-handle" in shown


def test_a_record_taken_after_partitioning(project, etdebug):
    edge = exir.to_edge_transform_and_lower(
        torch.export.export(torch.nn.Linear(3, 2), X), partitioner=[XnnpackPartitioner()]
    )
    kept, manager = copy.deepcopy(edge), edge.to_executorch()
    generate_etrecord(project.root / "record", kept, manager)
    execute(project, manager, [("forward", X)])

    run = etdebug.load(project.root / "record", project.root / "dump")

    assert len(run.errors) == 1
    assert "the record was taken after partitioning" in said(run, "dangling-handle")
