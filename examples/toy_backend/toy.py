"""A complete ExecuTorch backend for elementwise float operators. Copy it, and replace the operators.

``preprocess`` turns a partition into a list of steps, which delegate.cpp executes. Each step has an id: the runtime
logs it, and the map that ``preprocess`` returns ties it to the step's nodes.
"""

import torch
from executorch.exir.backend.backend_details import BackendDetails, PreprocessResult
from executorch.exir.backend.canonical_partitioners.pattern_op_partitioner import generate_partitions_from_list_of_nodes
from executorch.exir.backend.compile_spec_schema import CompileSpec
from executorch.exir.backend.partitioner import DelegationSpec, Partitioner, PartitionResult
from executorch.exir.backend.utils import DelegateMappingBuilder
from executorch.exir.dialects._ops import ops
from torch.fx.passes.operator_support import OperatorSupportBase
from toy_build import delegate_library

from pytest_etdebug import Backend

OPERATORS = {
    **{getattr(ops.edge.aten, name).default: name for name in ("sin", "cos", "exp", "tanh", "sigmoid", "relu")},
    **{getattr(ops.edge.aten, name).Tensor: name for name in ("add", "sub", "mul")},
}


class ToyBackend(BackendDetails):
    """The class's name is the backend id, under which delegate.cpp registers itself."""

    @staticmethod
    def preprocess(edge_program, compile_specs):
        id_type = next(spec.value.decode() for spec in compile_specs if spec.key == "ids")
        mapping = DelegateMappingBuilder(generated_identifiers=id_type == "int")
        graph = edge_program.graph
        slots = {node: slot for slot, node in enumerate(graph.find_nodes(op="placeholder"))}
        input_count, steps = len(slots), []
        for nodes in fused(graph):
            name = f"step_{len(steps):03}" if id_type == "string" else None
            # The nodes still have the handles that to_edge gave them; the builder only reads those.
            step_id = mapping.insert_delegate_mapping_entry(nodes, identifier=name)
            first = nodes[0]
            operands = f"{slots[first.args[0]]} {slots[first.args[-1]]}"
            slots[nodes[-1]] = input_count + len(steps)
            steps.append(f"{id_type} {step_id} {OPERATORS[first.target]} {operands} {len(nodes) - 1}")
        outputs = [str(slots[node]) for node in graph.output_node().args[0]]
        text = "\n".join([f"{input_count} {len(steps)} {len(outputs)}", *steps, " ".join(outputs)])
        return PreprocessResult(text.encode(), debug_handle_map=mapping.get_delegate_mapping())


def fused(graph):
    """The graph's operators in steps. A relu joins the operator before it, so that one id has two handles."""
    steps = {}
    for node in graph.nodes:
        if node.op != "call_function":
            continue
        source = node.args[0]
        if OPERATORS[node.target] == "relu" and source in steps and len(source.users) == 1:
            steps[source].append(node)
        else:
            steps[node] = [node]
    return list(steps.values())


class Supported(OperatorSupportBase):
    def is_node_supported(self, submodules, node):
        if node.target not in OPERATORS or node.kwargs or not all(isinstance(a, torch.fx.Node) for a in node.args):
            return False
        tensors = [member.meta["val"] for member in (node, *node.args)]
        return all(
            tensor.dtype == torch.float32
            and all(isinstance(size, int) for size in tensor.shape)
            and tensor.shape == tensors[0].shape
            and tensor.is_contiguous()
            for tensor in tensors
        )


class ToyPartitioner(Partitioner):
    def __init__(self, ids="int"):
        super().__init__()
        self.delegation = DelegationSpec(ToyBackend.__name__, [CompileSpec("ids", ids.encode())])

    def partition(self, exported_program):
        tags = {}
        for partition in generate_partitions_from_list_of_nodes(exported_program.graph_module, op_support=Supported()):
            tag = f"toy_{partition.id}"
            tags[tag] = self.delegation
            for node in partition.nodes:
                node.meta["delegation_tag"] = tag
        return PartitionResult(exported_program, tags)


def backend(ids="int"):
    """For ``--etdebug-backend=toy:backend``. ``ids`` is ``int`` or ``string``."""
    return Backend("toy", partitioner=ToyPartitioner(ids), libraries=[delegate_library()])
