"""The corpus of planted faults. Each is caught by its rule, and a guilty pass is named."""

import copy

import pytest
import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.devtools import generate_etrecord
from executorch.exir import ExecutorchBackendConfig, to_edge
from executorch.exir.passes.debug_handle_generator_pass import generate_missing_debug_handles
from support import passes
from support.models import HEALTHY, Chain, Fn, case, chain, ramp
from support.pipelines import edge_of, edited, edited_toy, handles, lowering, num_outs, shared, with_record
from support.verdicts import errors, rules, said

from pytest_etdebug import CommandRunner

MISSING, DANGLING, WRONG = "missing-handle", "dangling-handle", "wrong-node"
# These follow from any damage to handles: a misattributed value, or nothing left to compare.
CONSEQUENCES = {"value", "resolution"}

BAD_PASSES = [
    (passes.KeepsOnlyVal(), MISSING, chain),
    (passes.DeletesHandle(), MISSING, chain),
    (passes.ZeroesHandle(), MISSING, chain),
    (passes.InsertsBareOperators(), MISSING, chain),
    (passes.ReportsNoChange(), MISSING, chain),
    (passes.plain_function_drops_handle, MISSING, chain),
    (passes.ProgramPassDropsHandle(), MISSING, chain),
    (passes.DropsHandleInBranch(), MISSING, HEALTHY["branches"]),
    (passes.InventsHandle(), DANGLING, chain),
    (passes.ShiftsHandles(), DANGLING, chain),
    (passes.BorrowsFromInput(), WRONG, chain),
    (passes.BorrowsFromUser(), WRONG, chain),
    (passes.BorrowsFromAfar(), WRONG, chain),
    (passes.RebuildsWithNeighboursMeta(), WRONG, chain),
    (passes.SwapsHandles(), WRONG, chain),
    (passes.SwapsAllMeta(), WRONG, chain),
    (passes.SwapsMetaOfTwins(), WRONG, lambda: case(Fn(lambda x: x.sin().cos().sin()), ramp(3))),
    (passes.GivesAllOneHandle(), WRONG, chain),
]


def name_of(bad_pass):
    return getattr(bad_pass, "__name__", type(bad_pass).__name__)


def origins(run):
    return {(f.origin or "unknown").partition(" (")[0] for f in run.findings if f.rule in (MISSING, DANGLING, WRONG)}


each_bad_pass = pytest.mark.parametrize(
    ("bad_pass", "rule", "model"), BAD_PASSES, ids=[name_of(p) for p, *_ in BAD_PASSES]
)


@each_bad_pass
@pytest.mark.quick(
    "KeepsOnlyVal",
    "plain_function_drops_handle",
    "DropsHandleInBranch",
    "InventsHandle",
    "BorrowsFromUser",
    "SwapsMetaOfTwins",
)
def test_bad_pass_among_harmless_ones(etdebug, bad_pass, rule, model):
    harmless = [passes.Retrace(), passes.remove_dead_code]
    run = etdebug.run(**model(), passes=[*harmless, bad_pass, *harmless])

    assert rules(run) - CONSEQUENCES == {rule}
    assert origins(run) == {name_of(bad_pass)}
    assert "support/models.py:" in said(run, rule)


def test_check_passes_names_the_pass(etdebug):
    with pytest.raises(AssertionError, match=r"(?s)wrong-node: .*origin: BorrowsFromUser"):
        etdebug.check_passes(**chain(passes=[passes.BorrowsFromUser(), passes.Retrace()]))


def test_check_passes_compares_values(etdebug):
    with pytest.raises(AssertionError, match=r"(?s)value: the handle of aten_tanh_default .*origin: ChangesTheResult"):
        etdebug.check_passes(**chain(passes=[passes.Retrace(), passes.ChangesTheResult()]))


@pytest.mark.slow
@each_bad_pass
def test_bad_pass_without_a_runtime(etdebug, bad_pass, rule, model):
    with pytest.raises(
        AssertionError, match=rf"(?s){rule}: .*origin: {name_of(bad_pass)} \(tests/support/passes.py:\d+"
    ):
        etdebug.check_passes(**model(), passes=[bad_pass, passes.Retrace()])


@pytest.mark.parametrize(("bad_pass", "rule"), [(passes.KeepsOnlyVal(), MISSING), (passes.BorrowsFromInput(), WRONG)])
@pytest.mark.quick("bad_pass1-wrong-node")
def test_bad_pass_inside_a_partition(etdebug, bad_pass, rule):
    run = etdebug.run(**chain(), backend="xnnpack", passes=[bad_pass])

    assert rules(run) - CONSEQUENCES == {rule}
    assert origins(run) == {name_of(bad_pass)}
    assert "(XnnpackBackend), which computes relu" in said(run, rule)


def invent_missing_handles(program):
    edge = edge_of(program, transform_passes=[passes.KeepsOnlyVal()])
    generate_missing_debug_handles(edge.exported_program())
    return edge.to_executorch()


def emit_twice(program):
    edge = edge_of(program)
    edge.to_executorch()
    return edge.to_executorch()


def edit_between_stages(program):
    edge = edge_of(program)
    del passes.first(edge.exported_program(), passes.aten.relu.default).meta["debug_handle"]
    return edge.to_executorch()


def with_config(**options):
    return lowering(lambda program: edge_of(program).to_executorch(ExecutorchBackendConfig(**options)))


BAD_PIPELINES = {
    "generate_missing_debug_handles": (lambda: chain(backend=lowering(invent_missing_handles)), {DANGLING}),
    "an earlier to_executorch on the same manager": (lambda: chain(backend=lowering(emit_twice)), {MISSING, WRONG}),
    "the code between to_edge_transform_and_lower and to_executorch": (
        lambda: chain(backend=lowering(edit_between_stages)),
        {MISSING},
    ),
    "reinplace_pass": (lambda: HEALTHY["cache"]() | {"backend": with_config(run_reinplace_pass=True)}, {MISSING}),
    "BorrowsFromUser": (lambda: chain(backend=with_config(passes=[passes.BorrowsFromUser()])), {WRONG}),
}


@pytest.mark.parametrize("culprit", BAD_PIPELINES)
@pytest.mark.quick("reinplace_pass", "an earlier to_executorch on the same manager")
def test_bad_pipeline(etdebug, culprit):
    arguments, expected = BAD_PIPELINES[culprit]
    run = etdebug.run(**arguments())

    assert rules(run) - CONSEQUENCES == expected
    assert origins(run) == {culprit}


@pytest.mark.parametrize("copied", [False, True])
def test_record_generated_from_the_emitted_edge_program(etdebug, tmp_path, copied):
    edge = to_edge(torch.export.export(Chain(), (ramp(2, 3),)))
    kept = copy.deepcopy(edge) if copied else edge
    generate_etrecord(tmp_path / "record", kept, edge.to_executorch())

    run = etdebug.load(tmp_path / "record")

    assert (WRONG in rules(run)) == ("deepcopy" in said(run, WRONG)) == bool(errors(run)) == (not copied)


def swap(mapping, one, other):
    mapping[one], mapping[other] = mapping[other], mapping[one]
    return mapping


def kernels(edit):
    return {"model": with_record(shared("chain"), edit)}


def forked(edit):
    return {"model": with_record(shared("forked", XnnpackPartitioner), edit)}


def first_delegate(record):
    return record._delegate_map["forward"][0]


def lose_in_saving(edit):
    """The record that is saved differs from the live one."""

    def install(record):
        changed = copy.deepcopy(record)
        edit(changed)
        record.save = changed.save

    return {"model": with_record(shared("mlp"), install)}


def relu_meta(record):
    return passes.first(record.edge_dialect_program, passes.aten.relu.default).meta


def comma_in_a_name():
    return case(Fn(lambda self, x: self.parts["a,b"](x), parts=torch.nn.ModuleDict({"a,b": torch.nn.ReLU()})), ramp(3))


def one_dim_for_two_axes():
    side = torch.export.Dim("side", max=9)
    return case(torch.nn.Linear(4, 2), ramp(2, 2, 4), dynamic_shapes=[{0: side, 1: side}])


def constant_in_a_branch():
    return case(Fn(lambda x: torch.cond(x.sum() > 0, lambda t: t * 2, lambda t: t * 3, (x,))), ramp(3))


BAD_RECORDS = {
    "entry removed": (lambda: kernels(lambda r: handles(r).pop(1)), MISSING, "computes relu"),
    "entry invented": (lambda: kernels(lambda r: handles(r).update({1: 50})), DANGLING, "handle 50"),
    "entries swapped": (lambda: kernels(lambda r: swap(handles(r), 0, 2)), WRONG, "which names cos"),
    "entry past the end": (lambda: kernels(lambda r: handles(r).update({9: 1})), WRONG, "beyond"),
    "no handle map": (
        lambda: kernels(lambda r: setattr(r, "_debug_handle_map", None)),
        "resolution",
        "has no handle map",
    ),
    "no num outs map": (
        lambda: kernels(lambda r: setattr(r, "_instruction_id_to_num_outs_map", None)),
        "resolution",
        "has no num outs map",
    ),
    "empty handle map": (lambda: kernels(lambda r: handles(r).clear()), "resolution", "nothing was"),
    "call claims a kernel": (lambda: forked(lambda r: handles(r)[0].append(3)), "foreign-handle", "names cumsum"),
    "call omits a node": (lambda: forked(lambda r: handles(r)[0].remove(1)), MISSING, "runs linear"),
    "id claims a kernel": (
        lambda: forked(lambda r: first_delegate(r).update(delegate_map={7: (3,)})) | {"runner": "none"},
        "foreign-handle",
        "id 7 of instruction 0",
    ),
    "other backend": (lambda: forked(lambda r: first_delegate(r).update(name="Other")), WRONG, "has Other"),
    "num outs too low": (lambda: forked(lambda r: num_outs(r).update({0: 1})), "num-outs", "returns 2"),
    "num outs absent": (lambda: forked(lambda r: num_outs(r).clear()), "num-outs", "has no num outs"),
    "num outs on a kernel": (lambda: kernels(lambda r: num_outs(r).update({0: 2})), "num-outs", "sin"),
    "saving loses an entry": (lambda: lose_in_saving(lambda r: handles(r).pop(2)), "parity", "relu"),
    "saving loses a handle": (
        lambda: lose_in_saving(lambda r: relu_meta(r).pop("debug_handle")),
        "round-trip",
        "handle",
    ),
    "saving loses provenance": (
        lambda: lose_in_saving(lambda r: relu_meta(r).pop("from_node")),
        "round-trip",
        "from_node",
    ),
    "saving loses a stack trace": (
        lambda: lose_in_saving(lambda r: relu_meta(r).pop("stack_trace")),
        "parity",
        "stack",
    ),
    "saving loses modules": (lambda: lose_in_saving(lambda r: relu_meta(r).pop("nn_module_stack")), "parity", "module"),
    "saving changes a weight": (
        lambda: lose_in_saving(lambda r: r.edge_dialect_program.state_dict["0.bias"].data.add_(1)),
        "round-trip",
        "weights 0.bias",
    ),
    "comma in a module's name": (comma_in_a_name, "round-trip", "does not parse: AssertionError (in metadata_split)"),
    "one Dim for two axes": (one_dim_for_two_axes, "round-trip", "already exists"),
    "constant in a branch": (constant_in_a_branch, "round-trip", "getattr nodes containing tensors"),
    "runner crashes": (
        lambda: {"model": shared("chain"), "runner": CommandRunner(["sh", "-c", "kill -SEGV $$", "{etdump}"])},
        "runtime",
        "crashed with SIGSEGV",
    ),
}


def toy_chain(change, **options):
    return case(Fn(lambda x: x.sin().tanh().cos().exp()), ramp(2, 3), backend=edited_toy(change, **options))


BAD_AT_RUN_TIME = {
    "changed result": (lambda: chain(passes=[passes.ChangesTheResult()]), "value", "a wrong value"),
    "borrowed handle": (lambda: chain(passes=[passes.BorrowsFromInput()]), "value", "a misattribution"),
    "ids swapped": (lambda: toy_chain(lambda ids: swap(ids, 1, 2)), "value", "logged the value of cos"),
    "two ids on one node": (lambda: toy_chain(lambda ids: ids | {2: ids[1]}), "value", "logged the value of cos"),
    "id not mapped": (lambda: toy_chain(lambda ids: {k: ids[k] for k in (0, 1, 3)}), "unmapped-id", "logged id 2"),
    "ids of the wrong type": (
        lambda: toy_chain(lambda ids: {str(key): value for key, value in ids.items()}),
        "unmapped-id",
        "as int, and its map has it as str",
    ),
    "no id logged": (
        lambda: forked(lambda r: first_delegate(r).update(delegate_map={7: (1,)})),
        "silent-id",
        "logged none of its ids",
    ),
}


@pytest.mark.parametrize(
    "name", [*BAD_RECORDS, *(pytest.param(name, marks=pytest.mark.needs_tracing) for name in BAD_AT_RUN_TIME)]
)
def test_planted_fault(etdebug, name):
    arguments, rule, words = (BAD_RECORDS | BAD_AT_RUN_TIME)[name]
    run = etdebug.run(**arguments())

    assert rule in rules(run)
    assert words in said(run, rule)


def test_a_record_edited_after_lowering_has_no_origin(etdebug):
    run = etdebug.run(**chain(backend=edited(lambda record: handles(record).pop(1))))

    assert origins(run) == {"unknown"}
    assert "origin: not known" in said(run, MISSING)


def test_allow_makes_a_note(etdebug):
    run = etdebug.check(**chain(passes=[passes.KeepsOnlyVal()]), allow=MISSING, snapshot=False)

    assert MISSING in rules(run, "note")


@pytest.mark.parametrize("name", ["empty handle map", "runner crashes"])
def test_allow_cannot_make_a_run_that_checked_nothing_green(etdebug, name):
    with pytest.raises(AssertionError, match=BAD_RECORDS[name][2]):
        etdebug.check(**BAD_RECORDS[name][0](), allow=[MISSING, "resolution", "runtime"], snapshot=False)


@pytest.mark.needs_tracing
def test_one_numerical_error_is_reported_once_and_can_be_tolerated(etdebug):
    arguments = chain(passes=[passes.ChangesTheResult()])

    assert len(errors(run := etdebug.run(**arguments))) == 1
    assert errors(etdebug.run(run.program, atol=1.0)) == []
