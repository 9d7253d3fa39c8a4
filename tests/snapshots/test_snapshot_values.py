"""The snapshot format, its names and its diff, on plain values."""

import re
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from pytest_etdebug import ETDebugError
from pytest_etdebug.reports.findings_text import changes_text
from pytest_etdebug.snapshots import file_names, snapshot_yaml
from pytest_etdebug.snapshots.snapshot_content import InstructionEntry, sorted_ids
from pytest_etdebug.snapshots.snapshot_diff import changes

PATH = Path("snapshot.yaml")
FORMAT_1 = b"""\
format: 1
methods:
  forward:
    - index: 0
      op: delegate
      backend: ToyBackend
      num_outs: 2
      handles: [1, 2]
      sources: [sin, cos]
      map:
        2: {handles: [1], sources: [sin]}
        3: {handles: [2], sources: [cos]}
    - {index: 1, op: aten::relu.out, handles: [3], sources: [relu]}
    - {index: 2, op: aten::copy_, handles: []}
"""
SIN, COS, RELU = (1, "sin"), (2, "cos"), (3, "relu")
CALL = InstructionEntry(0, "delegate", (SIN, COS), "ToyBackend", 2, ((2, (SIN,)), (3, (COS,))))
KERNEL, COPY = InstructionEntry(1, "aten::relu.out", (RELU,)), InstructionEntry(2, "aten::copy_")

WORDS = st.text(st.characters(exclude_categories=["Cs"]), max_size=6) | st.sampled_from(
    ["sin", "sin_1", "no", "1", "~"]
)
SOURCES = st.dictionaries(st.integers(-1, 6), WORDS, max_size=3).map(lambda found: tuple(sorted(found.items())))
IDS = st.dictionaries(st.integers(0, 12).map(str) | WORDS, SOURCES, max_size=3).map(lambda ids: sorted_ids(ids.items()))
ENTRIES = st.builds(InstructionEntry, st.just(0), st.none() | WORDS, SOURCES) | st.builds(
    InstructionEntry, st.just(0), st.just("delegate"), SOURCES, WORDS, st.none() | st.integers(0, 3), IDS
)
METHODS = st.lists(ENTRIES, max_size=4).map(lambda found: tuple(replace(e, index=i) for i, e in enumerate(found)))
SNAPSHOTS = st.dictionaries(st.just("forward") | WORDS, METHODS, min_size=1, max_size=2)


def test_format_1_stays_readable_and_is_what_we_write():
    snapshot = {"forward": (CALL, KERNEL, COPY)}

    assert snapshot_yaml.parse(FORMAT_1, PATH) == snapshot
    assert snapshot_yaml.render(snapshot).encode() == FORMAT_1
    assert snapshot_yaml.parse(re.sub(rb"(\d+)", rb'"\1"', FORMAT_1).decode().encode("utf-16"), PATH) == snapshot


@given(SNAPSHOTS)
def test_what_is_written_reads_back(snapshot):
    assert snapshot_yaml.parse(snapshot_yaml.render(snapshot).encode(), PATH) == snapshot


def test_very_long_id_reads_back():
    snapshot = {"forward": (replace(CALL, ids=(("op/" * 500, (SIN,)),)),)}

    assert snapshot_yaml.parse(snapshot_yaml.render(snapshot).encode(), PATH) == snapshot


@given(SNAPSHOTS, SNAPSHOTS)
def test_the_diff_is_empty_only_for_equal_snapshots(old, new):
    assert changes(old, old) == []
    assert bool(changes(old, new)) == (old != new)


@given(
    st.integers(0, len(FORMAT_1)),
    st.integers(0, 12),
    st.binary(max_size=6) | st.text("[]{}:,-&*!#? \n\t0x'\"", max_size=6).map(str.encode),
)
def test_a_damaged_snapshot_gives_a_result_or_our_error(start, length, inserted):
    try:
        assert isinstance(snapshot_yaml.parse(FORMAT_1[:start] + inserted + FORMAT_1[start + length :], PATH), dict)
    except ETDebugError as error:
        assert str(error).startswith("snapshot.yaml:")


def test_a_split_delegate_is_told_once_and_after_its_cause():
    sources = tuple(enumerate(["a", "b", "c", "relu", "d", "e"], 1))
    whole = InstructionEntry(0, "delegate", sources, "B", 1)
    split = (
        replace(whole, sources=sources[4:]),
        replace(KERNEL, sources=sources[3:4]),
        replace(whole, index=2, sources=sources[:3]),
    )

    found = changes({"forward": (whole,)}, {"forward": split})

    assert found[:3] == [
        "relu left delegate 0; it now runs as aten::relu.out",
        "delegate 0 (B) is new",
        "d, e moved from the old delegate 0 to the new delegate 0",
    ]


def test_layout_does_not_matter():
    restyled = yaml.safe_dump(yaml.safe_load(FORMAT_1), indent=6, default_style='"').encode("utf-16")

    assert snapshot_yaml.parse(restyled, PATH) == snapshot_yaml.parse(FORMAT_1, PATH)


@pytest.mark.parametrize(
    ("entries", "first"),
    [
        ((replace(CALL, num_outs=1), KERNEL, COPY), "delegate 0: num outs 2 → 1"),
        ((replace(CALL, ids=((2, (COS,)), (3, (SIN,)))), KERNEL, COPY), "delegate 0: id 2 now maps to cos, was sin"),
        ((replace(CALL, ids=CALL.ids[:1]), KERNEL, COPY), "delegate 0: id 3 is no longer mapped, was cos"),
        ((replace(CALL, ids=()), KERNEL, COPY), "delegate 0: its map of 2 ids is gone"),
        ((replace(CALL, backend="Other"), KERNEL, COPY), "delegate 0: backend ToyBackend → Other"),
        ((replace(CALL, num_outs=1), replace(KERNEL, sources=()), COPY), "relu lost its handle"),
        ((CALL, replace(KERNEL, op="aten::clamp.out"), COPY), "relu now runs as aten::clamp.out, was aten::relu.out"),
        (
            (replace(CALL, sources=(SIN, COS, RELU)), replace(COPY, index=1)),
            "relu joined delegate 0; it ran as aten::relu.out",
        ),
        ((CALL, replace(COPY, index=1)), "relu is gone; it ran as aten::relu.out"),
        ((CALL, KERNEL, replace(KERNEL, index=2, op="aten::abs.out")), "relu gained aten::abs.out"),
        ((CALL, KERNEL), "1 fewer aten::copy_ without a handle"),
    ],
)
def test_the_most_serious_change_comes_first(entries, first):
    assert changes({"forward": (CALL, KERNEL, COPY)}, {"forward": entries})[0] == first


def test_an_operator_leaves_its_delegate():
    inside = (replace(CALL, sources=(SIN, COS, RELU)),)

    assert changes({"forward": inside}, {"forward": (CALL, KERNEL)}) == [
        "relu left delegate 0; it now runs as aten::relu.out"
    ]


def numbered(ops):
    counts = [ops[:position].count(op) for position, op in enumerate(ops)]
    return [(n + 1, f"{op}_{count}" if count else op) for n, (op, count) in enumerate(zip(ops, counts, strict=True))]


def kernels(ops):
    return {
        "forward": tuple(InstructionEntry(n, f"aten::{ops[n]}", (source,)) for n, source in enumerate(numbered(ops)))
    }


def one_delegate(ops):
    ids = tuple((n, (source,)) for n, source in enumerate(numbered(ops)))
    return {"forward": (InstructionEntry(0, "delegate", tuple(numbered(ops)), "B", 1, ids),)}


@pytest.mark.parametrize("build", [kernels, one_delegate])
@pytest.mark.parametrize("inserted", ["exp", "sin", "cos"])
def test_renumbering_folds_into_one_line(build, inserted):
    ops = ["sin", "cos"] * 100
    found = changes(build(ops), build([inserted, *ops]))

    assert found[0].startswith(f"{inserted} is new")
    assert found[-1].startswith("renumbered: 200 handles")
    assert len(found) <= 3


def test_the_right_one_of_equal_operators_lost_its_handle():
    old = kernels(["linear"] * 3)
    new = {"forward": tuple(replace(entry, sources=()) if entry.index == 1 else entry for entry in old["forward"])}

    assert changes(old, new) == ["linear_1 lost its handle"]


def test_hidden_changes_are_counted():
    lines = changes_text([f"change {n}" for n in range(50)], everything=False, how_to_see_all="use -v").splitlines()

    assert lines[-1] == "  ... and 30 more changes; use -v"


NAMES = st.text("aA/.\\:[]@+~2é _", max_size=5) | st.text(max_size=200)


@given(st.lists(st.tuples(NAMES, st.integers(1, 3) | NAMES), unique=True, max_size=30))
def test_file_names_are_distinct_whatever_the_case_and_stay_in_the_folder(assertions):
    files = [file_names.file_name(test, label) for test, label in assertions]

    assert len({file.casefold() for file in files}) == len(files)
    assert all(Path(file).name == file and file.isascii() and len(file) < 240 and file[0] != "." for file in files)
