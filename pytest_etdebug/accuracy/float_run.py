"""Runs the float model on the host, and measures how far the runtime's values are from its own."""

import math
import operator
from collections.abc import Collection, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils import _pytree as pytree

from pytest_etdebug.data.accuracy import FloatModel
from pytest_etdebug.data.graph import Graph
from pytest_etdebug.readers.graphs import family, handle_of
from pytest_etdebug.readers.internals import is_random, schema_of
from pytest_etdebug.runners.host import Host, results_of, tensors_of

_CHUNK = 2**20
_RANDOM_IN_TRAINING = ("dropout", "scaled_dot_product_attention", "lstm", "gru", "rnn_tanh", "rnn_relu")


def distance(ours: torch.Tensor, due: torch.Tensor) -> float:
    """Relative L2. Infinities and NaNs that both have are left out, and one that only one has makes it infinite."""
    squares = torch.zeros(2, dtype=torch.float64)
    sides = (torch.view_as_real(side) if side.is_complex() else side for side in (ours, due))
    for mine, theirs in zip(*(side.reshape(-1).split(_CHUNK) for side in sides), strict=True):
        mine, theirs = mine.double(), theirs.double()
        shared = ~theirs.isfinite() & ((mine == theirs) | (mine.isnan() & theirs.isnan()))
        squares += torch.stack([part.masked_fill(shared, 0).square().sum() for part in (mine - theirs, theirs)])
    difference, size = squares.sqrt().tolist()
    return 0.0 if difference == 0 else difference / size if size and math.isfinite(difference) else math.inf


class FloatRun(Host):
    """With ``follow``, each measured node continues with the runtime's tensor, so that errors don't add up."""

    def __init__(self, program: Any, actual: Mapping[int, torch.Tensor], *, follow: bool) -> None:
        super().__init__(program)
        self._actual, self._follow = actual, follow
        self._handles: dict[torch.fx.Node, int] = {}
        self._random: set[torch.fx.Node] = set()
        self.distances: dict[int, float] = {}
        self.outputs: list[torch.Tensor] = []

    @classmethod
    def of_record(
        cls,
        program: Any,
        inputs: Sequence[Any],
        initialized: Collection[str],
        actual: Mapping[int, torch.Tensor],
        *,
        follow: bool,
    ) -> "FloatRun":
        """A program that was not quantized is its own float model."""
        run = cls(program, actual, follow=follow)
        last = {handle_of(node): node for node in program.graph.nodes if node.target is not operator.getitem}
        run._handles = {node: handle for handle, node in last.items() if handle}
        run._note(results_of(program, run.interpret(inputs, initialized)))
        return run

    @classmethod
    def of_model(
        cls,
        model: FloatModel,
        quantized: Graph,
        inputs: Sequence[Any],
        zeroed: Collection[str],
        actual: Mapping[int, torch.Tensor],
        *,
        follow: bool,
    ) -> "FloatRun":
        """``zeroed`` are the buffers that the runtime starts at zero."""

        def fresh(name: str, member: Any) -> Any:
            if not isinstance(member, torch.Tensor):
                return member
            return torch.zeros_like(member) if name in zeroed else member.detach().clone()

        module = torch.fx.GraphModule({name: fresh(name, one) for name, one in model.members.items()}, model.graph)
        run = cls(SimpleNamespace(graph_module=module), actual, follow=follow)
        handles = {node.ancestor: node.handle for node in quantized.operators if node.handle}
        last = {
            handles.get(model.ancestors.get(n.name, "")): n
            for n in module.graph.nodes
            if n.target is not operator.getitem
        }
        run._handles = {_with_folded_norm(node, last.values()): handle for handle, node in last.items() if handle}
        with torch.no_grad():
            arguments = pytree.tree_map_only(torch.Tensor, lambda tensor: tensor.detach().clone(), list(inputs))
            run._note(pytree.tree_leaves(run.run(*arguments, enable_io_processing=False)))
        return run

    @property
    def has_random_outputs(self) -> bool:
        return self.graph.output_node() in self._random

    def call_function(self, target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """A model that was prepared for training with fake quantization is exported for inference."""
        if family(target) in ("batch_norm", "dropout"):
            names = (argument.name for argument in schema_of(target).arguments)
            args = [False if name in ("train", "training") else arg for name, arg in zip(names, args, strict=False)]
        return target(*args, **kwargs)

    def run_node(self, node: torch.fx.Node) -> Any:
        value = self.compute(node)
        draws = is_random(node.target) and family(node.target) not in _RANDOM_IN_TRAINING
        if draws or not self._random.isdisjoint(node.all_input_nodes):
            self._random.add(node)
        actual, due = self._actual.get(self._handles.get(node, 0)), next(iter(tensors_of(value)), None)
        if actual is None or due is None or not _fits(actual, due):
            return value
        if node not in self._random:
            self.distances[self._handles[node]] = distance(actual, due)
        if not self._follow or not isinstance(value, torch.Tensor | list | tuple):
            return value
        self._random.discard(node)
        # What is written in place is read again through the tensor that it was written to.
        writes = getattr(schema_of(node.target), "is_mutable", False)
        adopted = (due if writes else torch.empty_like(due)).copy_(actual.reshape(due.shape))
        return adopted if value is due else [adopted, *value[1:]]

    def _note(self, outputs: Sequence[Any]) -> None:
        self.outputs = [tensor for output in outputs for tensor in tensors_of(output)]


def _fits(actual: torch.Tensor, due: torch.Tensor) -> bool:
    """An operator may end in a view, which the runtime does not log."""
    return (actual.numel(), actual.is_floating_point()) == (due.numel(), due.is_floating_point())


def _with_folded_norm(node: torch.fx.Node, kept: Collection[torch.fx.Node]) -> torch.fx.Node:
    """Quantizing folds a batch norm into the operator before it, which then has the norm's value."""
    [user, *others] = node.users or [node]
    return user if not others and "batch_norm" in family(user.target) and user not in kept else node
