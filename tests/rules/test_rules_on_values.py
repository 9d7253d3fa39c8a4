"""The resolver and the rules, on plain values."""

from dataclasses import replace

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from support.records import chain_graph, findings_of, healthy_method, rules_in

from pytest_etdebug.data.answers import ExpectedRow, GapTable, Inspection, Reading
from pytest_etdebug.data.capture import Delegate, DumpEvent, Maps
from pytest_etdebug.data.graph import Graph, Node
from pytest_etdebug.data.resolver import expected_events, resolve_handles
from pytest_etdebug.data.results import Event
from pytest_etdebug.defects.substring_match import colliding_ids, substring_key
from pytest_etdebug.rules.alignment import Alignment

OP_NAMES = st.sampled_from(["sin", "cos", "relu"])
GROUPS = st.lists(st.lists(OP_NAMES, min_size=1, max_size=3), min_size=1, max_size=5)
INDEX, HANDLES = st.integers(0, 3), st.lists(st.integers(1, 9), max_size=3).map(tuple)
IDS = st.integers(0, 25) | st.sampled_from(["1", "12", "op_1", "op_19"])
MAPS = st.builds(
    Maps,
    st.dictionaries(INDEX, HANDLES),
    st.dictionaries(INDEX, st.builds(Delegate, st.just("B"), st.dictionaries(IDS, HANDLES))),
)


def with_maps(method, **maps):
    return replace(method, record=replace(method.record, maps=replace(method.record.maps, **maps)))


@given(MAPS, INDEX, st.none() | IDS)
def test_resolver_keeps_the_contract(maps, instruction, delegate_id):
    resolved = resolve_handles(maps, instruction, delegate_id)

    if instruction not in maps.handles:
        assert resolved == ()
    elif delegate_id is None or instruction not in maps.delegates:
        assert resolved == maps.handles[instruction]
    else:
        same = [
            v for k, v in maps.delegates[instruction].ids.items() if (type(k), k) == (type(delegate_id), delegate_id)
        ]
        assert [resolved] == (same or [()])


@given(MAPS, INDEX, IDS, IDS, HANDLES)
def test_other_entries_never_affect_an_id(maps, instruction, delegate_id, other_id, handles):
    assume(other_id != delegate_id)
    delegates = {index: Delegate("B", {**old.ids, other_id: handles}) for index, old in maps.delegates.items()}

    after = resolve_handles(replace(maps, delegates=delegates), instruction, delegate_id)
    assert after == resolve_handles(maps, instruction, delegate_id)


@given(GROUPS)
def test_a_healthy_program_has_no_finding(groups):
    assert rules_in(findings_of(healthy_method(groups))) == set()


@given(GROUPS, st.data())
def test_any_corrupted_handle_entry_is_noticed(groups, data):
    method = healthy_method(groups)
    entries = dict(method.record.maps.handles)
    index = data.draw(st.integers(0, len(entries)))
    wrong = data.draw(st.none() | st.lists(st.integers(-1, 17), max_size=3).map(tuple))
    assume(set(wrong or ()) != set(entries.get(index, ())))
    entries = {key: value for key, value in (entries | {index: wrong}).items() if value is not None}

    assert rules_in(findings_of(with_maps(method, handles=entries)))


@given(GROUPS, st.data())
def test_any_corrupted_delegate_entry_is_noticed(groups, data):
    """A handle moved within its own partition takes values to see; tests/whole_runs/test_faults.py has that."""
    method = healthy_method([*groups, ["sin", "cos"]])
    maps = method.record.maps
    index = data.draw(st.sampled_from(sorted(maps.delegates)))
    ids = maps.delegates[index].ids
    key = data.draw(st.sampled_from(sorted(ids)))
    outside = data.draw(st.integers(-1, 20).filter(lambda handle: handle not in maps.handles[index]))
    others = {other: value for other, value in ids.items() if other != key}
    corruptions = [
        {"delegates": maps.delegates | {index: Delegate("B", ids | {key: (outside,)})}},
        {"delegates": maps.delegates | {index: Delegate("B", others)}},
        {"delegates": maps.delegates | {index: Delegate("B", others | {str(key): ids[key]})}},
        {"delegates": maps.delegates | {index: Delegate("Other", ids)}},
        {"delegates": {other: value for other, value in maps.delegates.items() if other != index}},
        {"num_outs": maps.num_outs | {index: data.draw(st.sampled_from([0, 2, 3]))}},
    ]
    for corruption in corruptions:
        assert rules_in(findings_of(with_maps(method, **corruption))), corruption


@given(st.lists(OP_NAMES, min_size=2, max_size=7), st.data())
def test_a_node_rewritten_with_any_other_nodes_meta_is_noticed(op_names, data):
    before = chain_graph(op_names)
    node, lender = data.draw(st.permutations(before.operators))[:2]
    op_name = data.draw(st.sampled_from(["clamp", node.op_name]))

    def faults(meta):
        new = replace(node, op_name=op_name, handle=meta.handle, origins=meta.origins)
        return list(Alignment(before, Graph(tuple(new if n is node else n for n in before.nodes))).faults())

    assert faults(node) == []
    assert [fault.rule for fault in faults(lender)] == ["wrong-node"]


@pytest.mark.parametrize(("lender", "rules"), [(2, []), (3, ["wrong-node"])])
def test_a_dequantize_may_be_made_again_from_the_meta_of_its_reader_alone(lender, rules):
    before = chain_graph(["quantize_per_tensor", "dequantize_per_tensor", "sin", "cos"])
    before = before.with_handles({"dequantize_per_tensor_1": 1})
    step, meta = before.operators[1], before.operators[lender]
    new = replace(step, handle=meta.handle, origins=meta.origins)
    after = Graph(tuple(new if node is step else node for node in before.nodes))

    assert [fault.rule for fault in Alignment(before, after).faults()] == rules


@pytest.mark.parametrize(("handles", "rules"), [((3, 2), []), ((3, 3), ["wrong-node"])])
def test_copies_of_a_dequantize_may_change_their_order(handles, rules):
    def graph(*branches):
        nodes = [Node("x", "input")]
        for copy, (own, handle) in enumerate(branches):
            meta = {"handle": handle, "origins": frozenset([str(own)])}
            nodes += [
                Node(f"copy{copy}", op_name="dequantize_per_tensor", handle=1, inputs=("x",)),
                Node(f"view{own}", op_name="view_copy", inputs=(f"copy{copy}",), handle=own, origins=meta["origins"]),
                Node(f"mm{own}", op_name="mm", params=str(own), inputs=(f"view{own}",), **meta),
            ]
        return Graph(tuple(nodes))

    found = Alignment(graph((2, 2), (3, 3)), graph(*zip((3, 2), handles, strict=True))).faults()

    assert [fault.rule for fault in found] == rules


@given(st.lists(OP_NAMES, min_size=2, max_size=7), st.data())
def test_any_fusion_of_neighbours_is_quiet(op_names, data):
    before = chain_graph(op_names)
    start = data.draw(st.integers(0, len(op_names) - 2))
    fused = before.operators[start : data.draw(st.integers(start + 2, len(op_names)))]
    meta = data.draw(st.sampled_from(fused))
    new = replace(meta, name=fused[-1].name, inputs=fused[0].inputs, op_name=data.draw(OP_NAMES | st.just("fused")))
    after = Graph(tuple(new if node is fused[-1] else node for node in before.nodes if node not in fused[:-1]))

    assert list(Alignment(before, after).faults()) == []


@pytest.mark.parametrize(
    ("keys", "logged", "picked"),
    [([12, 1, 2], 12, 2), ([1, 2, 3], 21, 2), (["op_1"], "op_19", "op_1"), ([1, 2, 12], 12, 12), ([1], 3, None)],
)
def test_substring_prediction(keys, logged, picked):
    assert substring_key(keys, logged) == picked


def test_collisions_are_predicted_from_the_map_alone():
    def collisions(keys):
        return colliding_ids(Maps(delegates={0: Delegate("B", {key: (int(key) + 1,) for key in keys})}))

    assert collisions([12, 1, 2]) == [(0, 12)]
    assert collisions(range(30)) == collisions(["12", "1"]) == []


def blank(method):
    return Inspection(tuple(Event("forward", e.name, e.instruction, e.delegate_id) for e in method.logged))


def changed(method, **fields):
    first, *rest = expected_events(method)
    return Inspection((replace(first, **fields), *rest))


def rekeyed(inspection):
    return replace(inspection, workarounds=frozenset(["object-keys"]), unaided=blank(METHOD).events)


METHOD = healthy_method([["sin", "cos"], ["relu"]])
RIGHT = changed(METHOD)


@pytest.mark.parametrize(
    ("inspections", "errors", "known"),
    [
        ({"from_object": rekeyed(RIGHT)}, set(), {"object-keys"}),
        (
            {"from_object": rekeyed(changed(METHOD, num_outs=3))},
            {"parity", "resolution"},
            {"object-keys"},
        ),
        ({"from_object": blank(METHOD)}, {"parity", "resolution"}, set()),
        ({"from_object": changed(METHOD, handles=())}, {"parity", "resolution"}, set()),
        ({"from_object": blank(METHOD), "from_file": blank(METHOD)}, {"resolution"}, set()),
        ({"from_object": Inspection(), "from_file": Inspection()}, {"resolution"}, set()),
        ({"from_object": Inspection(error="TypeError")}, {"parity"}, set()),
        (
            {"from_object": Inspection(error="KeyError"), "from_file": Inspection(error="KeyError")},
            {"resolution"},
            set(),
        ),
        ({"from_file": changed(METHOD, ops=("aten.add",))}, {"parity", "resolution"}, set()),
        ({"from_file": changed(METHOD, metadata="other")}, {"parity"}, set()),
        (
            {"from_file": Inspection((*RIGHT.events, *changed(METHOD, backend=None).events))},
            {"parity", "resolution"},
            set(),
        ),
    ],
)
def test_a_known_defect_excuses_only_what_it_predicts(inspections, errors, known):
    findings = findings_of(METHOD, **inspections)

    assert (rules_in(findings), rules_in(findings, "known")) == (errors, known)


def test_an_empty_dump_is_an_error():
    assert rules_in(findings_of(replace(METHOD, logged=()))) == {"resolution"}


def test_a_dump_that_stops_early_is_of_another_program():
    assert rules_in(findings_of(replace(METHOD, logged=(DumpEvent("OPERATOR_CALL", 1),)))) == {"wrong-node"}


def test_one_silent_id_is_a_note():
    findings = findings_of(replace(METHOD, logged=METHOD.logged[:-1]))

    assert (rules_in(findings), rules_in(findings, "note")) == (set(), {"silent-id"})


@pytest.mark.parametrize(
    ("row", "raised", "known"),
    [
        ({"logged": False}, IndexError, {"gap-raises"}),
        ({"logged": False}, KeyError, set()),
        ({}, IndexError, set()),
        ({"same_shape": False}, ValueError, {"gap-split-operator"}),
        ({"same_shape": False}, TypeError, set()),
        ({"in_a_list": True, "results": 2}, ValueError, set()),
        ({"contiguous": False}, ValueError, set()),
    ],
)
def test_a_gap_that_raises_is_excused_only_by_a_defect_that_predicts_that_exception(row, raised, known):
    method, errors = healthy_method([["sin", "cos"]]), set() if known else {"numeric-gap"}
    table = GapTable((ExpectedRow(0, 0, (1,), 1, **row),), raised_on={0: raised})
    answer = Inspection(tuple(expected_events(method)), gap=table)

    findings = findings_of(method, from_object=answer, from_file=answer)

    assert (rules_in(findings), rules_in(findings, "known")) == (errors, known)


@pytest.mark.parametrize(
    ("raw_id", "wrapped", "milliseconds", "is_excused"),
    [(0, True, 2.0**32, True), (0, False, 2.0**32, False), (0, True, 5.0, False), (None, True, 2.0**32, False)],
    ids=["predicted", "no wrap", "another time", "outside a delegate"],
)
def test_a_wrapped_timer_excuses_only_a_huge_time_inside_a_delegate(raw_id, wrapped, milliseconds, is_excused):
    method = healthy_method([["sin", "cos"]])
    logged = tuple(
        replace(event, ticks=((2_000_000,),), timer_wrapped=wrapped) if event.raw_id == raw_id else event
        for event in method.logged
    )
    method = replace(method, logged=logged)
    readings = tuple(Reading(event.key, milliseconds=(milliseconds,)) for event in logged if event.ticks)
    answer = Inspection(tuple(expected_events(method)), readings=readings)

    findings = findings_of(method, from_object=answer, from_file=answer)

    expected = (set(), {"delegate-timer-wrap"}) if is_excused else ({"resolution"}, set())
    assert (rules_in(findings), rules_in(findings, "known")) == expected
