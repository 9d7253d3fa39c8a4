"""Faults in Vulkan's blob."""

from unittest import mock

from executorch.backends.vulkan import vulkan_preprocess
from executorch.backends.vulkan.serialization import vulkan_graph_schema as vk
from executorch.backends.vulkan.serialization.vulkan_graph_builder import VkGraphBuilder

from support.wrong_backends import Fault, one_element


def in_call(name, edit, nth=0):
    """``edit`` gets the graph that is about to be written, and a call whose name has this word."""

    def planted():
        stock = vulkan_preprocess.serialize_vulkan_graph

        def serialize(graph, *others):
            for call in [call for call in graph.chain if name in call.name][nth:][:1]:
                edit(graph, call)
            return stock(graph, *others)

        return mock.patch.object(vulkan_preprocess, "serialize_vulkan_graph", serialize)

    return planted


def written_as(name, other):
    return in_call(name, lambda graph, call: setattr(call, "name", other))


def with_argument(name, position, value, nth=0):
    def edit(graph, call):
        call.args[position] = len(graph.values)
        graph.values.append(vk.VkValue(value))

    return in_call(name, edit, nth)


def with_weight(shape, change):
    def planted():
        stock = VkGraphBuilder.get_param_tensor

        def changed(builder, node):
            tensor = stock(builder, node)
            return change(tensor.detach().clone()) if list(tensor.shape) == shape else tensor

        return mock.patch.object(VkGraphBuilder, "get_param_tensor", changed)

    return planted


FAULTS = {
    name: Fault(module, planted, "vulkan")
    for name, (module, planted) in {
        "abs for sigmoid": ("gate", written_as("sigmoid", "aten.abs.default")),
        "sine for tanh": ("tanh", written_as("aten.tanh", "aten.sin.default")),
        "subtract for add": ("residual", written_as("aten.add.", "aten.sub.Tensor")),
        "minimum for multiply": ("gated", written_as("aten.mul.", "aten.minimum.default")),
        "log-softmax for softmax": ("softmax", written_as("softmax", "aten._log_softmax.default")),
        "another slope": ("leaky", with_argument("leaky_relu", 1, vk.Double(0.2))),
        "another padding value": ("pad", with_argument("constant_pad", 2, vk.Double(1.0))),
        "a fused relu is lost": ("stem", with_argument("conv_with_clamp", 9, vk.Double(-1e9))),
        "no permutation": ("swap", with_argument("permute", 1, vk.IntList([0, 1, 2]))),
        "a weight 2 % too large": ("conv", with_weight([4, 4, 3, 3], lambda weight: weight * 1.02)),
        "a transposed weight": ("second", with_weight([8, 8], lambda weight: weight.T.contiguous())),
        "one wrong element": ("first", with_weight([8, 4], one_element(1.0))),
    }.items()
}
"""For the model ``wrong_backends.Deep``."""
