"""Runs an exported graph on the host, node by node."""

from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug.lowering.export import cloned
from pytest_etdebug.readers.graphs import family
from pytest_etdebug.readers.internals import schema_name

_WITH_EFFECTS = ("from_file", "save", "_print", "print")
_CONTROL_FLOW = ("cond", "map_impl", "scan", "while_loop", "auto_functionalized", "auto_functionalized_v2", "out_dtype")


def interpret(interpreter: Any, program: Any, inputs: Sequence[Any], initialized: Collection[str]) -> None:
    """A buffer that the program writes starts at zero, as in the runtime, unless it is in ``initialized``."""
    _require_pure(program.graph_module)
    signature, state = program.graph_signature, program.state_dict | program.constants
    mutated = set(signature.buffers_to_mutate.values())
    remaining = list(cloned(list(inputs)))
    arguments = []
    for spec in signature.input_specs:
        if spec.kind == InputKind.USER_INPUT:
            arguments.append(remaining.pop(0))
        elif spec.kind == InputKind.TOKEN:
            arguments.append(torch.empty(0))
        elif spec.target in mutated:
            arguments.append((torch.clone if spec.target in initialized else torch.zeros_like)(state[spec.target]))
        else:
            arguments.append(state[spec.target])
    interpreter.extra_traceback = False
    with torch.no_grad():
        interpreter.run(*arguments, enable_io_processing=False)


def tensors_of(value: Any) -> list[Any]:
    if isinstance(value, bool | int | float):
        return [torch.tensor(value)]
    members = value if isinstance(value, list | tuple) else [value]
    return list(members) if all(isinstance(member, torch.Tensor) for member in members) else []


def _require_pure(root: Any) -> None:
    """The graph may come from anyone's file, so it may only compute."""
    for module in root.modules():
        for node in module.graph.nodes if isinstance(module, torch.fx.GraphModule) else ():
            called = [node.target] if node.op.startswith("call_") else []
            for target in (*called, *filter(callable, (*node.args, *node.kwargs.values()))):
                if not _is_pure(target):
                    raise ETDebugError(f"the graph calls {target}, which may have effects outside the model")


def _is_pure(target: Any) -> bool:
    name = family(target)
    if schema_name(target) is not None:
        return name not in _WITH_EFFECTS
    if name in _CONTROL_FLOW:
        return target is getattr(torch.ops.higher_order, name, None)
    module = getattr(target, "__module__", None)
    return module in ("_operator", "math") or target is round or (module == "torch" and "sym_" in name)
