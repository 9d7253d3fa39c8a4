"""Known defects are recognised by behaviour, so these tests change the Inspector's."""

import functools
import json

import pytest
import toy
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.devtools import Inspector
from executorch.devtools.inspector._inspector import EventBlock
from support.models import Fn, ramp
from support.pipelines import emitted, shared, with_record
from support.verdicts import errors, rules, said

from pytest_etdebug import Backend, ETDebugError

TEST = """
def test_model(etdebug):
    etdebug.check(Model("sin cumsum sigmoid"), X, backend="xnnpack", snapshot=False)
"""


def convert_maps(monkeypatch, convert):
    resolve = EventBlock._gen_resolve_debug_handles
    monkeypatch.setattr(
        EventBlock, "_gen_resolve_debug_handles", lambda self, *maps: resolve(self, *map(convert, maps))
    )


def mend_object_keys(monkeypatch):
    """As after pytorch/executorch#23692."""
    convert_maps(monkeypatch, lambda found: json.loads(json.dumps(found)))


def damage_one_path(monkeypatch, path_type, field, value):
    construct = Inspector.__init__

    def damaged(self, **arguments):
        construct(self, **arguments)
        if isinstance(arguments["etrecord"], str) == (path_type == "file"):
            call = next(e for block in self.event_blocks for e in block.events if e.name == "DELEGATE_CALL")
            setattr(call, field, value)

    monkeypatch.setattr(Inspector, "__init__", damaged)


def test_stock_executorch_passes_and_strict_fails(project):
    project.write_test(TEST + "def test_again(etdebug):\n    etdebug.check(ready('exp'), snapshot=False)")

    default, strict = project.pytest(), project.pytest("--etdebug-strict")

    assert default.outcomes == {"passed": 2}
    assert default.text.count("known defect object-keys, met by 2 tests") == 1
    assert strict.outcomes == {"failed": 2}


def test_a_mended_inspector_passes_strict(project, monkeypatch):
    mend_object_keys(monkeypatch)
    project.write_test(TEST)

    result = project.pytest("--etdebug", "--etdebug-strict")

    assert result.status == 0
    assert "object-keys" not in result.text


@pytest.mark.parametrize("mended", [False, True], ids=["stock", "mended"])
@pytest.mark.parametrize("path_type", ["object", "file"])
@pytest.mark.parametrize(
    ("field", "value"), [("debug_handles", [3]), ("delegate_backend_name", "X"), ("num_outputs", 5)]
)
@pytest.mark.quick("debug_handles-value0-object-stock", "debug_handles-value0-file-mended", "num_outputs-5-file-stock")
def test_one_wrong_path_fails(etdebug, monkeypatch, mended, path_type, field, value):
    if mended:
        mend_object_keys(monkeypatch)
    damage_one_path(monkeypatch, path_type, field, value)

    assert rules(etdebug.run(shared("forked", XnnpackPartitioner))) == {"parity", "resolution"}


def test_a_failure_shows_the_views_side_by_side(project, monkeypatch):
    damage_one_path(monkeypatch, "file", "debug_handles", [2])
    project.write_test(TEST)

    result = project.pytest()

    assert "DELEGATE_CALL of sin (aten.sin.default, tiny.py:10) object file expected handles 1 2 1" in result.flat
    assert "pytest_etdebug" not in result.text.partition("FAILURES")[2]
    assert "Captured" not in result.text


@functools.cache
def long_program():
    def forward(x):
        for _ in range(7):
            x = x.sin().exp()
        return x

    return emitted(Fn(forward), ramp(3), partitioner=toy.ToyPartitioner("int"))


def long_chain(change):
    def edit(record):
        [entry] = record._delegate_map["forward"].values()
        entry["delegate_map"] = change(dict(entry["delegate_map"]))

    return {"model": with_record(long_program(), edit), "backend": Backend("toy", libraries=toy.backend().libraries)}


@pytest.mark.needs_tracing
def test_first_draft_of_the_fix_is_an_error(etdebug, monkeypatch):
    convert_maps(monkeypatch, lambda found: {str(key): value for key, value in found.items()})

    run = etdebug.run(**long_chain(lambda ids: {key: value for key, value in ids.items() if key != 3}))

    assert "parity" in rules(run)
    assert "on the object path TypeError" in said(run, "parity")
    assert "object-keys" not in rules(run, "known")


@pytest.mark.needs_tracing
@pytest.mark.parametrize("runner", ["local", "none"])
def test_colliding_ids_are_a_known_defect(etdebug, runner):
    run = etdebug.run(**long_chain(lambda ids: dict(reversed(ids.items()))), runner=runner)

    assert errors(run) == []
    assert "id 11 of instruction 0 resolves to exp" in said(run, "substring-match")


@pytest.mark.needs_tracing
def test_collisions_are_predicted_for_ids_that_were_not_logged(etdebug):
    run = etdebug.run(**long_chain(lambda ids: {40: ids[1]} | ids))

    assert errors(run) == []
    assert "once logged, id 40" in said(run, "substring-match")


@pytest.mark.needs_tracing
def test_an_exact_inspector_has_no_collisions(etdebug, monkeypatch):
    class Exact(dict):
        def items(self):
            return ()

    def exact(found):
        found = json.loads(json.dumps(found))
        for entry in (entry for entry in found.values() if isinstance(entry, dict)):
            entry["delegate_map"] = Exact(entry["delegate_map"])
        return found

    convert_maps(monkeypatch, exact)
    run = etdebug.run(**long_chain(lambda ids: {40: ids[1]} | dict(reversed(ids.items()))))

    assert (errors(run), rules(run, "known")) == ([], set())


def test_a_renamed_private_field_gives_one_clear_message(etdebug, monkeypatch):
    from executorch.devtools.inspector._inspector import Event

    construct = Inspector.__init__

    def renamed(self, **arguments):
        construct(self, **arguments)
        monkeypatch.delattr(Event, "_instruction_id")
        for event in (event for block in self.event_blocks for event in block.events):
            del event._instruction_id

    monkeypatch.setattr(Inspector, "__init__", renamed)

    with pytest.raises(ETDebugError, match=r"has no Event\._instruction_id, which pytest-etdebug reads"):
        etdebug.run(shared("mlp"))
