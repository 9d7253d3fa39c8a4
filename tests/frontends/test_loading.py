"""``etdebug.load``, and the screening of files from elsewhere."""

import base64
import io
import json
import resource
import subprocess
import zipfile

import pytest
import torch
from executorch.devtools.etdump import serialize
from executorch.exir.serde import export_serialize
from support import passes
from support.models import HEALTHY, Chain, Fn, chain, ramp
from support.pipelines import edge_of, edited_xnnpack, num_outs
from support.project import BIN
from support.verdicts import errors, rules, said

from pytest_etdebug import ETDebugError

needs_tracing = pytest.mark.needs_tracing
GRAPH = "edge_dialect_exported_program/forward"


@pytest.mark.parametrize(
    "name", ["forked", "branches", "mapped", "dynamic_batch", "cache", "quantized", "two_methods", "keywords"]
)
@pytest.mark.quick("forked")
def test_a_healthy_run_loads_without_errors(etdebug, can_trace, name):
    run = etdebug.run(**HEALTHY[name](), backend="xnnpack" if name in ("forked", "branches") else "portable")

    for record in (run.etrecord, run.etrecord_path):
        loaded = etdebug.load(record, run.etdump_path, run.debug_buffer_path)
        assert errors(loaded) == []
        assert (loaded.coverage.values > 0) == can_trace
    assert errors(etdebug.load(run.etrecord_path)) == []


@needs_tracing
@pytest.mark.parametrize(
    "other", [lambda x: x.sin().tanh().cos().exp(), lambda x: x.sin().relu(), lambda x: Chain()(x).abs()]
)
@pytest.mark.quick("<lambda>0")
def test_a_dump_of_another_program(etdebug, other):
    dump = etdebug.run(Fn(other), (ramp(2, 3),)).etdump_path

    assert "wrong-node" in rules(etdebug.load(etdebug.run(**chain()).etrecord, dump))


def test_a_record_alone_shows_a_bad_pass_and_wrong_num_outs(etdebug):
    assert rules(etdebug.load(etdebug.run(**chain(passes=[passes.BorrowsFromInput()])).etrecord_path)) == {"wrong-node"}
    run = etdebug.run(**HEALTHY["forked"](), backend=edited_xnnpack(lambda record: num_outs(record).update({0: 1})))
    assert rules(etdebug.load(run.etrecord_path)) == {"num-outs"}


def test_a_record_without_maps_is_an_error(etdebug):
    run = etdebug.load(edge_of(torch.export.export(Chain(), (ramp(3),)))._etrecord)

    assert "the record has no handle map" in said(run, "resolution")


@needs_tracing
def test_a_dump_of_other_inputs(etdebug):
    inputs = (ramp(2, 3) / 3 + 1,)
    run = etdebug.run(Chain(), inputs)
    files = etdebug.run(**chain()).etrecord_path, run.etdump_path, run.debug_buffer_path

    guessed = etdebug.load(*files)
    assert errors(guessed) == []
    assert "other inputs" in said(guessed, "value")
    assert etdebug.load(*files, inputs=inputs).coverage.values == 1
    assert rules(etdebug.load(*files, inputs=(ramp(2, 3),))) == {"value"}


@needs_tracing
def test_two_inputs_in_one_dump(etdebug, tmp_path):
    run = etdebug.run(**chain())
    first, second = (serialize.deserialize_from_etdump_flatcc(run.etdump_path.read_bytes()) for _ in range(2))
    for event in second.run_data[-1].events:
        if event.debug_event and not event.debug_event.debug_entry.output:
            event.debug_event.debug_entry.tensor.offset += 64
    first.run_data.append(second.run_data[-1])
    content = serialize.serialize_to_etdump_flatcc(first)
    (tmp_path / "dump").write_bytes(len(content).to_bytes(4, "little") + content)

    loaded = etdebug.load(run.etrecord_path, tmp_path / "dump", run.debug_buffer_path)

    assert (errors(loaded), rules(loaded, "known")) == ([], {"several-inputs"})


@pytest.fixture(scope="module")
def members():
    saved = io.BytesIO()
    model, inputs, dynamic_shapes = HEALTHY["dynamic_batch"]().values()
    program = torch.export.export(model, inputs, dynamic_shapes=dynamic_shapes)
    edge_of(program).to_executorch().get_etrecord().save(saved)
    with zipfile.ZipFile(saved) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_record(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def with_first(key, value, document):
    """The graph's JSON with the first string under a key replaced."""
    start = document.index(f'"{key}": "'.encode()) + len(key) + 4
    _, length = json.JSONDecoder().raw_decode(document[start:].decode())
    return document[:start] + json.dumps(value).encode() + document[start + length :]


DEFAULT_DICT = {"type": "collections.defaultdict", "children_spec": []}
CODE_IN_GRAPHS = {
    "expr_str": "open('ran', 'w').write('') + 2",
    "target": "torch.serialization.os.mkdir",
    "name": "x=open('ran', 'w')",
    "in_spec": json.dumps(
        [
            1,
            DEFAULT_DICT
            | {"context": {"default_factory_module": "this", "default_factory_name": "s", "dict_context": []}},
        ]
    ),
}


@pytest.mark.parametrize("key", CODE_IN_GRAPHS)
def test_a_record_that_holds_code_is_refused(etdebug, members, tmp_path, monkeypatch, key):
    monkeypatch.chdir(tmp_path)
    assert errors(etdebug.load(write_record("clean", members))) == []

    with pytest.raises(ETDebugError, match="is refused"):
        etdebug.load(write_record("record", members | {GRAPH: with_first(key, CODE_IN_GRAPHS[key], members[GRAPH])}))
    assert not (tmp_path / "ran").exists()


@needs_tracing
def test_an_operator_with_effects_is_not_replayed(etdebug, tmp_path):
    run = etdebug.run(**chain())
    sin = passes.first(run.etrecord.edge_dialect_program, passes.aten.sin.default)
    with sin.graph.inserting_before(sin):
        sin.graph.call_function(torch.ops.aten.from_file.default, (str(tmp_path / "made"), True, 4))

    loaded = etdebug.load(run.etrecord, run.etdump_path, run.debug_buffer_path)

    assert "may have effects outside the model" in said(loaded, "value")
    assert not (tmp_path / "made").exists()


def test_pickled_code_and_paths_in_a_record_have_no_effect(etdebug, members, tmp_path, monkeypatch):
    class Opens:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"weight": Opens()}, pickled := io.BytesIO())
    (tmp_path / "inner").mkdir()
    monkeypatch.chdir(tmp_path / "inner")

    for change in ({f"{GRAPH}_state_dict": pickled.getvalue()}, {"../ran": b"{}"}):
        with pytest.raises(ETDebugError, match="does not parse"):
            etdebug.load(write_record("record", members | change))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("nested", [False, True])
def test_a_record_that_unpacks_too_large_is_refused_under_a_cap(members, tmp_path, nested):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2**28, 2**28))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    zeros = bytes(2**27)
    content = write_record(io.BytesIO(), {"data": zeros}).getvalue() if nested else zeros
    write_record(tmp_path / "record", members | {f"{GRAPH}_state_dict": content})

    done = subprocess.run(
        [BIN / "etdebug", "check", tmp_path / "record"], preexec_fn=cap, capture_output=True, text=True
    )

    assert done.returncode == 2
    assert "unpacked size is over the limit of 200 times its size" in done.stderr


SHAPE_WITH_CODE = "open('ran', 'w').write('') + 2"


@pytest.mark.parametrize("depth", [1, 2])
def test_a_program_inside_a_lowered_module_is_screened_too(etdebug, members, tmp_path, monkeypatch, depth):
    monkeypatch.chdir(tmp_path)
    document = with_first("expr_str", SHAPE_WITH_CODE, members[GRAPH]).decode()
    for _ in range(depth):
        document = json.dumps({"arg": {"as_string": json.dumps({"original_module": json.loads(document)})}})

    with pytest.raises(ETDebugError, match="is not plain arithmetic"):
        etdebug.load(write_record("record", members | {"extra/forward": document}))


@pytest.mark.parametrize("nested", [False, True])
def test_the_shape_of_a_pickled_fake_tensor_is_screened(etdebug, members, tmp_path, monkeypatch, nested):
    class Fake:
        def __reduce__(self):
            meta = {"sizes": [{"as_expr": {"expr_str": SHAPE_WITH_CODE}}]}
            return export_serialize._reconstruct_fake_tensor, (json.dumps(meta).encode(), False)

    monkeypatch.chdir(tmp_path)
    torch.save({"plain": torch.nn.Parameter(torch.ones(2)), "fake": Fake()}, pickled := io.BytesIO())
    lowered = json.dumps({"original_state_dict": base64.b64encode(pickled.getvalue()).decode()})
    change = (
        {"extra/forward": json.dumps({"as_string": lowered})} if nested else {f"{GRAPH}_state_dict": pickled.getvalue()}
    )

    with pytest.raises(ETDebugError, match="is not plain arithmetic"):
        etdebug.load(write_record("record", members | change))
    assert not (tmp_path / "ran").exists()
