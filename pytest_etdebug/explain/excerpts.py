"""A damaged node and its neighbours, before and after the step that damaged it."""

from pathlib import Path

from pytest_etdebug._util.wording import columns
from pytest_etdebug.data.graph import Node
from pytest_etdebug.explain.damage import Damage, changed_weights

_LONGEST_CODE = 100


def excerpt(damage: Damage, source: Node | None) -> str:
    """``source`` is the operator of the model that the message names."""
    alignment, node = damage.alignment, damage.fault.node
    operands, users = (
        [other for other in neighbours[node.name] if other.kind == "operator"]
        for neighbours in (alignment.after.operands, alignment.after.users)
    )
    later = [*operands[:1], node, *users[:1]]
    earlier = [(damage.fault.stands_for if n is node else alignment.counterpart(n)) for n in later]
    if source and all(not old or old.handle != source.handle for old in earlier):
        earlier[later.index(node)] = alignment.before.named(source.handle or 0) or earlier[later.index(node)]
    kept = [(old, new) for old, new in zip(earlier, later, strict=True) if old and _look(old) == _look(new)]
    before = [_row(old, " " if any(old is pair[0] for pair in kept) else "-") for old in dict.fromkeys(earlier) if old]
    after = [_row(new, " " if any(new is pair[1] for pair in kept) else "+") for new in later]
    lines = columns([*before, *after])
    if weights := changed_weights(damage.step, node.handle):
        lines.append(f"with other values in {', '.join(weights)}")
    return "\n".join([f"before {damage.step.name}:", *lines[: len(before)], "after:", *lines[len(before) :]])


def _look(node: Node) -> object:
    return node.op_name, node.params, node.keywords, node.handle


def _row(node: Node, mark: str) -> list[str]:
    line, module = node.principal.source_line, node.principal.module
    place = f"{Path(line.file).name}:{line.line}" if line and not line.is_torchs else module and f"in {module}"
    code = node.code if len(node.code) <= _LONGEST_CODE else f"{node.code[: _LONGEST_CODE - 3]}..."
    return [f"{mark} handle={node.handle}", f"from_node={node.source or None}", place, code]
