"""Vulkan's final graph against its partition, on plain values."""

import pytest

from pytest_etdebug.backends.vulkan.rewrites import Rewrites
from pytest_etdebug.data.graph import Graph, Node


def graph(text):
    """A word is ``name<operands``, or reads the word before it. ``!`` marks a node that has lost its ``from_node``.

    Digits at the end tell nodes of one operator apart, and ``a.1`` is a getitem. The last word lists the outputs.
    """
    nodes, (*words, outputs) = [Node("x", "input")], text.split()
    for handle, word in enumerate(words, 1):
        name, _, operands = word.lstrip("!").partition("<")
        inputs, op_name = tuple(operands.split(",")) if operands else (nodes[-1].name,), name.rstrip("0123456789")
        if "." in name:
            nodes.append(Node(name, "item", inputs=(name.partition(".")[0],), params=name[-1]))
        else:
            op = f"et_vk.{op_name}" if op_name in ("conv_with_clamp", "rms_norm", "rope") else f"aten.{op_name}"
            nodes.append(
                Node(name, op=op, op_name=op_name, inputs=inputs, handle=handle, ancestor=name * (word[0] != "!"))
            )
    return Graph((*nodes, Node("output", "output", inputs=tuple(outputs.split(",")))))


def rewrites(before, after):
    partition, final = graph(before), graph(after)
    return Rewrites(partition, [node.name for node in partition.nodes], partition.nodes[-1].inputs, final), final


@pytest.mark.parametrize(
    ("before", "after", "holders"),
    [
        ("convolution relu sin sin", "!conv_with_clamp sin sin", ["relu", "sin"]),
        ("addmm relu relu", "!int8pack_mm !add relu relu", ["", "addmm", "relu"]),
        ("addmm1 addmm2 addmm2", "!int8pack_mm1 !add1 !int8pack_mm2 !add2 add2", ["", "addmm1", "", "addmm2"]),
        ("sin pow mean mul<sin,mean cos cos", "sin !rope cos cos", ["sin", "mul", "cos"]),
        ("pow1 mul1 pow2 mul2 mul2", "!rope1 !rope2 rope2", ["", "mul2"]),
        ("pow rsqrt mul1<x,rsqrt mul2 neg add<mul2,neg add", "!rms_norm !rope rope", ["mul2", "add"]),
        (
            "mul1 cat1 mul2<x cat2 sin<cat1 cos<cat2 sin,cos",
            "!rope rope.0 rope.1 sin<rope.0 cos<rope.1 sin,cos",
            ["cat1 cat2", "sin", "cos"],
        ),
        ("sin cos cos", "sin !clone cos cos", ["sin", "", "cos"]),
        ("addmm relu relu", "!int8pack_mm !mul !add relu relu", ["", "", "", "relu"]),
        (
            "convolution1 convolution2<x sin<convolution1 cos<convolution2 sin,cos",
            "!convolution2 !convolution1<x sin<convolution1 cos<convolution2 sin,cos",
            ["convolution2", "convolution1", "sin", "cos"],
        ),
    ],
    ids=[
        "a fused activation",
        "a bias that is added later",
        "two of those",
        "a pattern",
        "two patterns, whose border is not known",
        "a norm before a pattern",
        "a pattern with two results",
        "a change of layout",
        "a reader that is not understood",
        "nodes in another order",
    ],
)
def test_a_node_holds_an_operators_value_only_if_the_data_flow_agrees(before, after, holders):
    found, final = rewrites(before, after)

    assert [" ".join(found.holders(node).values()) for node in final.operators] == holders


@pytest.mark.parametrize(
    ("before", "after", "layers"),
    [
        ("addmm relu relu", "!int8pack_mm !add relu relu", [(1,), "int8pack_mm", (2,)]),
        ("sin cos cos", "sin !clone cos cos", [(1,), "cos", (2,)]),
        ("pow mean mul<x,mean view_copy cos cos", "!rope cos cos", [(1, 2, 3, 4), (5,)]),
    ],
)
def test_each_node_computes_operators_or_serves_a_node_that_does(before, after, layers):
    found, final = rewrites(before, after)

    assert [found.computed_handles(node) or found.served_by(node).name for node in final.operators] == layers
