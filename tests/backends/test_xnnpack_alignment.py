"""A blob's nodes against its events and its partition, on plain values."""

from dataclasses import replace

import pytest

from pytest_etdebug.backends.xnnpack.attribution import inside_of
from pytest_etdebug.backends.xnnpack.blob import Blob, BlobNode, Value
from pytest_etdebug.backends.xnnpack.events import attribute
from pytest_etdebug.backends.xnnpack.pairing import Pairing
from pytest_etdebug.data.capture import DumpEvent
from pytest_etdebug.data.delegate_contents import WrongHandle
from pytest_etdebug.data.graph import Graph, Node

PERMUTATIONS = {"in": (0, 2, 3, 1), "out": (0, 3, 1, 2), "T": (0, 2, 1)}


def steps(text):
    """Each word is ``name@handle:option<inputs``, where the inputs count from 1, and are by default the word before."""
    for number, word in enumerate(text.split(), 1):
        word, _, inputs = word.partition("<")
        word, _, option = word.partition(":")
        name, _, handle = word.partition("@")
        yield number, name, int(handle) if handle else None, option, tuple(map(int, inputs or [number - 1]))


def blob(text, datatype="fp32"):
    nodes, values = [], {0: Value((1,), datatype, argument=0)}
    for number, kind, handle, option, inputs in steps(text):
        clamps = option == "clamps" or kind == "Clamp"
        nodes.append(BlobNode(kind, handle, inputs, (number,), clamps, PERMUTATIONS.get(option, ())))
        dims = (number + 1, 2) if option == "matrix" else (number + 1,)
        values[number] = Value(dims, option if option.startswith(("q", "fp")) else datatype)
    if datatype != "fp32" or option == "fp16":
        values[number] = replace(values[number], argument=1)
    return Blob(tuple(nodes), values)


def pairing(operators, nodes):
    made = [
        Node(f"n{n}", op_name=name, handle=h, inputs=tuple(f"n{i}" for i in ins))
        for n, name, h, _, ins in steps(operators)
    ]
    return Pairing(blob(nodes), Graph((Node("n0", "input"), *made)), [node.name for node in made])


def inside(operators, nodes):
    return inside_of(pairing(operators, nodes), [])


def owners(nodes, events, datatype="fp32"):
    names = [f"{name} (NC) #{number}" for number, name in enumerate(events.split(", "), 1)]
    found = attribute(blob(nodes, datatype), names)
    return [found.owners.get(position) for position in range(len(names))], found.taken_in_by, found.problem


@pytest.mark.parametrize(
    ("nodes", "events", "expected", "taken_in"),
    [
        ("Conv2d Conv2d FullyConnected", "Convolution, Fully Connected, Fully Connected", [0, 1, 2], {}),
        ("Add:clamps Clamp<0", "Add, Clamp, Clamp", [0, 0, 1], {}),
        ("Conv2d Clamp Tanh Clamp", "Convolution, TanH, Clamp", [0, 2, 3], {1: 0}),
        ("StaticConstantPad Conv2d StaticConstantPad Tanh", "Convolution, Constant Pad, TanH", [1, 2, 3], {0: 1}),
        ("StaticReshape StaticReshape StaticReshape", "Static Reshape", [2], {0: 1, 1: 2}),
        ("Convert:qdint8 FullyConnected", "Fully Connected", [1], {0: 1}),
        ("Convert:qdint8 FullyConnected", "Convert, Pack LH, Fully Connected", [0, 1, 1], {}),
        ("Convert:qdint8 FullyConnected:fp16", "Convert, Fully Connected, Convert", [0, 1, 1], {}),
        ("Convert:qint8 Convert Tanh Convert:qint8", "Convert, Invalid Unary Op", [0, 3], {1: 2, 2: 3}),
        ("Multiply<00 GlobalAvgPooling2d", "Mean Squared", [1], {0: 1}),
        ("Tanh Sin Abs", "TanH, A Later Name, Abs", [0, 1, 2], {}),
        ("Tanh LaterKind Abs", "TanH, GELU, Abs", [0, 1, 2], {}),
        ("Tanh LaterKind Abs", "TanH, Abs", [0, 2], {}),
    ],
)
def test_events_find_their_nodes(nodes, events, expected, taken_in):
    assert owners(nodes, events) == (expected, taken_in, None)


@pytest.mark.parametrize(
    ("nodes", "events", "expected"),
    [
        ("Tanh Sin<0 Add<12", "TanH, Sine, Add", [0, 1, 2]),
        ("Tanh Sin<0 Add<12", "Convert, TanH, Sine, Add, Convert", [0, 0, 1, 2, 2]),
        (
            "Tanh StaticReshape<0 Tanh Add<13",
            "Static Reshape, Convert, Convert, TanH, TanH, Add, Convert",
            [1, 0, 2, 0, 2, 3, 3],
        ),
        ("Sin Tanh<0 Tanh Add<13", "TanH, TanH, Convert, Convert, Sine, Add, Convert", [1, 2, 0, 3, 0, 3, 3]),
    ],
    ids=["native", "all in float32", "a reshape needs no Convert, and goes first", "only the sine falls back"],
)
def test_events_leave_the_blobs_order_where_the_cpu_lacks_a_16_bit_type(nodes, events, expected):
    assert owners(nodes, events, "fp16") == (expected, {}, None)


def test_a_bfloat16_linear_layer_converts_its_own_result():
    events = "Convert, Fully Connected, Convert, Convert, GELU, Convert"

    assert owners("FullyConnected Gelu", events, "bf16") == ([0, 0, 0, 1, 1, 1], {}, None)


@pytest.mark.parametrize(("events", "reached"), [("TanH Sine", {1, 2}), ("Sine TanH", set())])
def test_an_operator_is_reached_only_if_the_events_fit(events, reached):
    logged = [DumpEvent(name, 0, name, name) for name in events.split()]

    assert inside_of(pairing("tanh@1 sin@2", "Tanh@1 Sin@2"), logged).reached == reached


def test_an_event_that_two_nodes_fit_gets_neither():
    found, _, problem = owners(
        "Convert:qdint8 Convert:qdint8<0 FullyConnected<1 Conv2d<2", "Convert, Fully Connected, Convolution"
    )

    assert (found, problem) == ([None, 2, 3], "more than one node fits 'Convert (NC) #1'")


def test_events_of_another_blob_get_no_node():
    found, _, problem = owners("Conv2d Tanh", "TanH, Convolution")

    assert (found, problem) == ([None, None], "its 2 events don't fit the 2 nodes of its serialized graph")


def test_fused_operators_and_overhead_have_their_layer():
    found = inside(
        "sin@1 convolution@2 native_batch_norm@3 relu@4 tanh@5",
        "Sin@1 StaticTranspose:in Conv2d@2:clamps StaticTranspose:out Tanh@5",
    )

    assert [node.handles for node in found.nodes] == [(1,), (), (2, 3, 4), (), (5,)]
    assert [found.layer_of(node) for node in found.nodes[1:4]] == [(2, 3, 4)] * 3
    assert (found.reached, found.wrong_handles) == ({1, 2, 3, 4, 5}, ())


def test_a_node_without_a_handle_is_not_taken_for_a_fusion():
    found = inside("tanh@1 native_batch_norm@2 sin@3", "Tanh@1 DepthwiseConv2d Sin@3")

    assert [node.handles for node in found.nodes] == [(1,), (2,), (3,)]
    assert (found.reached, found.lacks_handles) == ({1, 3}, True)


@pytest.mark.parametrize(
    ("operators", "nodes", "fused"),
    [
        ("view_copy@1 addmm@1 view_copy@1 relu@2", "FullyConnected:clamps", {0: "n2 n3 n4"}),
        ("unsqueeze_copy@1 mm@1 squeeze_copy@1 tanh@2", "FullyConnected Tanh@2", {0: "n2 n3", 1: "n4"}),
        ("mm@1 view_copy@1 view_copy@2", "FullyConnected StaticReshape@2", {0: "n1 n2", 1: "n3"}),
        ("mm@1 view_copy@1 convolution@2", "FullyConnected StaticReshape Conv2d@2", {0: "n1 n2", 2: "n3"}),
        ("mm@1 view_copy@1", "FullyConnected@1:matrix StaticReshape@1", {0: "n1", 1: "n2"}),
    ],
)
def test_a_linear_layer_takes_in_the_reshape_that_to_edge_gave_it(operators, nodes, fused):
    found = pairing(operators, nodes).fused

    assert {position: " ".join(node.name for node in group) for position, group in found.items()} == fused


BRANCHES = "linear@1 linear@2<0 sin@3<1 add@4<23"


@pytest.mark.parametrize(
    ("operators", "nodes", "wrong"),
    [
        ("sigmoid@1 tanh@2", "Sigmoid@2 Tanh@1", [(2, 1), (1, 2)]),
        ("tanh@1 tanh@2 tanh@3", "Tanh@1 Tanh@1 Tanh@3", [(1, 2)]),
        ("tanh@1", "Tanh@9", [(9, 1)]),
        (BRANCHES, "FullyConnected@2 FullyConnected@1<0 Sin@3<1 Add@4<23", [(2, 1), (1, 2)]),
        (BRANCHES, "FullyConnected@2 FullyConnected@1<0 Sin@3<2 Add@4<13", []),  # only written in another order
        ("sigmoid@1 abs@2", "Abs@1 Abs@2", []),  # the kind is wrong, which the values show
        ("convolution@1 relu@2", "Conv2d@2:clamps", []),
    ],
)
def test_a_wrong_handle_needs_the_evidence_of_the_data_flow(operators, nodes, wrong):
    found = inside(operators, nodes).wrong_handles

    assert found == tuple(WrongHandle(one.kind, *pair) for one, pair in zip(found, wrong, strict=True))
