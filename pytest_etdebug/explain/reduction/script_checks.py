"""The last lines of a reduced script, which tell without this package whether the bug is still there."""

from pytest_etdebug.data import facts
from pytest_etdebug.data.capture import Method
from pytest_etdebug.data.graph import Node
from pytest_etdebug.data.results import Finding
from pytest_etdebug.explain.reduction.spelling import Imports
from pytest_etdebug.readers.operator_libraries import LIBRARIES
from pytest_etdebug.rules.needs import align

VERDICT = "The bug is there."
_EMITTED = """program = lower(model, inputs)
nodes = [node for node in program.get_etrecord().edge_dialect_program.graph.nodes if node.op == "call_function"]
"""
_BEFORE_THE_PASSES = """edge = to_edge(model, inputs)
nodes = [node for node in edge.exported_program().graph.nodes if node.op == "call_function"]
"""
_NAMES = """\
names = {node.meta["debug_handle"]: get_greatest_ancestor_node_identifier(node).rpartition(".")[0] for node in nodes}
"""
_OF_KERNELS = """plan = program.executorch_program.execution_plan[0]
calls = enumerate(instruction.instr_args for instruction in plan.chains[0].instructions)
kernels = [i for i, call in calls if hasattr(call, "op_index") and plan.operators[call.op_index].name == {name!r}]
handles = [program.debug_handle_map["forward"].get(i) for i in kernels]
"""
_OF_DELEGATED_NODES = """partitions = get_lowered_backend_modules(program.exported_program().graph_module)
delegated = [node for partition in partitions for node in partition.original_module.graph.nodes]
handles = [node.meta.get("debug_handle") for node in delegated if getattr(node.target, "__name__", "") == {name!r}]
"""
_OF_TRANSFORMED_NODES = """after = transform(edge).exported_program().graph.nodes
handles = [n.meta.get("debug_handle") for n in after if getattr(n.target, "__name__", "") == {name!r}]
"""
_OF_AN_ID = """handles = program.delegate_map["forward"][{instruction}]["delegate_map"].get({key!r}) or [None]
"""
_COMPARISON = """expected, got = {expected!r}, [names.get(handle) for handle in handles]
print(f"{subject} should lead to {{' or '.join(expected)}}; its handles {{list(handles)}} lead to {{got}}")
raise SystemExit(0 if set(got) <= set(expected) else {verdict!r})
"""
_OF_OUTPUTS = """expected = tree_leaves(model(*inputs))
program = Runtime.get().load_program(lower(model, inputs).buffer)
got = program.load_method("forward").execute(list(inputs))
if (shapes := [a.shape for a in got]) != (wanted := [b.shape for b in expected]):
    print(f"the outputs should have the shapes {{wanted}}; they have {{shapes}}")
    raise SystemExit({verdict!r})
errors = [float((a.double() - b.double()).norm() / (b.double().norm() + 1e-9)) for a, b in zip(got, expected)]
print(f"each output should be within {limit:.1%} of the model's; their relative errors are {{errors}}")
raise SystemExit(0 if all(error <= {limit} for error in errors) else {verdict!r})
"""
_ROUND_TRIP = """try:
    lower(model, inputs).get_etrecord().save(file := io.BytesIO())
    parse_etrecord(file)
except Exception as error:
    print(f"the record should save and parse; it raised {{error!r}}, from {{error.__cause__!r}}")
    raise SystemExit({verdict!r})
"""


def is_wrong_result(finding: Finding) -> bool:
    return finding.evidence.fact == facts.WrongValue(misattributed=False)


def check_of_outputs(method: Method, imports: Imports, limit: float) -> str | None:
    """Python that exits with 1 while an output of the wheel's runtime is further than ``limit`` from the model's."""
    if any(i.kept_results or i.op.startswith("aten::copy_") for i in method.instructions):
        return None  # the runtime starts its state at zero, so the two would differ even when it is mended
    imports.lines |= {"from executorch.runtime import Runtime", "from torch.utils._pytree import tree_leaves"}
    return _OF_OUTPUTS.format(verdict=VERDICT, limit=limit)


def check_text(method: Method, finding: Finding, imports: Imports) -> str | None:
    """Python that exits with 1 while the finding stands, if the program and its record can show that."""
    evidence, program = finding.evidence, method.program
    if finding.rule == "round-trip" and finding.method is None:
        imports.lines |= {"import io", "from executorch.devtools import parse_etrecord"}
        return _ROUND_TRIP.format(verdict=VERDICT)
    if program is None:
        return None
    instruction = None if finding.instruction is None else program.instructions[finding.instruction]
    expected = _acceptable_operators(method, evidence.source)
    if evidence.node is not None:
        alignment = align(method)
        op = alignment.after.by_name[evidence.node].op
        alike = (alignment.counterpart(other) for other in alignment.after.operators if other.op == op)
        expected |= {other.stored_label for other in alike if other}
        imports.modules.update(LIBRARIES.get(op.partition(".")[0], ()))
        if method.passes_only:
            subject, lookup = op, _OF_TRANSFORMED_NODES.format(name=op)
        elif instruction is None:
            return None
        elif instruction.kind == "kernel":
            subject, lookup = instruction.op, _OF_KERNELS.format(name=instruction.op.partition(".")[0])
        else:
            imports.lines.add("from executorch.exir.lowered_backend_module import get_lowered_backend_modules")
            subject, lookup = f"the delegated {op}", _OF_DELEGATED_NODES.format(name=op)
    elif instruction and evidence.delegate_id is not None:
        subject = f"delegate id {evidence.delegate_id}"
        lookup = _OF_AN_ID.format(instruction=instruction.index, key=evidence.delegate_id)
    else:
        return None
    imports.lines.add("from executorch.exir.debug_handle_utils import get_greatest_ancestor_node_identifier")
    subject = subject.replace('"', "'").replace("{", "(").replace("}", ")")
    start = _BEFORE_THE_PASSES if method.passes_only else _EMITTED
    return start + _NAMES + lookup + _COMPARISON.format(expected=sorted(expected), subject=subject, verdict=VERDICT)


def _acceptable_operators(method: Method, source: Node | None) -> set[str]:
    """A mended pass may fuse, and keep the handle of either operator."""
    operators = method.record.graph.operators
    if source is None:
        return {node.stored_label for node in operators}
    reached = {handle for handles in method.record.maps.handles.values() for handle in handles}
    return {source.stored_label, *(node.stored_label for node in operators if node.handle not in reached)}
