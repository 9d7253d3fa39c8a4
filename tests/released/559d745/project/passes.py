"""A pass with the commonest handle bug, and the same pass mended."""

from executorch.exir.dialects._ops import ops
from torch.fx.passes.infra.pass_base import PassBase, PassResult


class ReluToClamp(PassBase):
    def __init__(self, keep_meta=True):
        self.keep_meta = keep_meta

    def call(self, module):
        for relu in module.graph.find_nodes(op="call_function", target=ops.edge.aten.relu.default):
            with module.graph.inserting_after(relu):
                clamp = module.graph.call_function(ops.edge.aten.clamp.default, (relu.args[0], 0.0))
            clamp.meta = dict(relu.meta) if self.keep_meta else {"val": relu.meta["val"]}
            relu.replace_all_uses_with(clamp)
            module.graph.erase_node(relu)
        return PassResult(module, True)
