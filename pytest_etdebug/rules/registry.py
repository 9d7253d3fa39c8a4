"""The table of rules. A new rule is a row here, and a function from a method and its alignment to findings."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from pytest_etdebug._util.errors import ETDebugError, unknown
from pytest_etdebug.data.capture import Method
from pytest_etdebug.data.results import Finding
from pytest_etdebug.defects.registry import DEFECTS
from pytest_etdebug.rules import (
    delegate_maps,
    delegates,
    dump,
    handles,
    numeric_gap,
    readings,
    record_graph,
    round_trip,
    values,
    views,
)
from pytest_etdebug.rules.alignment import Alignment

Check = Callable[[Method, Alignment], Iterable[Finding]]


@dataclass(frozen=True)
class Rule:
    id: str
    meaning: str
    checks: tuple[Check, ...]
    """Those that can give it. One that several rules list runs once."""
    needs_a_run: bool = False


_ROWS = (
    Rule(
        "round-trip",
        "The record can't be saved or parsed, or it differs afterwards.",
        (round_trip.check,),
    ),
    Rule("missing-handle", "An operator has no handle.", (handles.check, dump.check, delegate_maps.check)),
    Rule("dangling-handle", "A handle names no node of the record's graph.", (handles.check, delegate_maps.check)),
    Rule(
        "wrong-node",
        "A handle names another operator than the one that it belongs to.",
        (handles.check, record_graph.check, dump.check, delegates.check, delegate_maps.check),
    ),
    Rule(
        "foreign-handle",
        "A delegate, or an id in its map, claims a handle from outside its partition.",
        (delegates.check, delegate_maps.check),
    ),
    Rule(
        "lost-source",
        "An operator's source line or module is in the exported program, and not in the record's graph.",
        (record_graph.check,),
    ),
    Rule("num-outs", "A delegate's recorded number of outputs is not its real one.", (delegates.check,)),
    Rule("unmapped-id", "The runtime logged a delegate id that the map lacks.", (delegate_maps.check,), True),
    Rule("silent-id", "The runtime never logged a mapped delegate id.", (delegate_maps.check,), True),
    Rule("parity", "The Inspector gives different answers for the record object and for its file.", (views.check,)),
    Rule(
        "resolution",
        "The Inspector's events, times, tensors or tables are not what the dump and the record's maps say.",
        (views.check, readings.check),
    ),
    Rule("value", "A tensor is not the value of the operator that its handle names.", (values.check,), True),
    Rule(
        "numeric-gap",
        "calculate_numeric_gap omits a row, pairs the wrong tensors, or loses its way to the exported program.",
        (numeric_gap.check,),
        True,
    ),
    Rule("runtime", "The runner failed, or can't run this program.", (dump.check_runner,)),
)
RULES = {rule.id: rule for rule in _ROWS}
CHECKS = tuple(dict.fromkeys(check for rule in _ROWS for check in rule.checks))


def rule_ids(names: Iterable[object]) -> frozenset[str]:
    """Of rules and known defects, as people spell them."""
    ids = [*RULES, *DEFECTS]
    spelled = {str(name).strip().lower().replace("_", "-"): name for name in names}
    for rule, name in spelled.items():
        if rule not in ids:
            raise ETDebugError(unknown("rule", name, ids))
    return frozenset(spelled)


def unapplied_ids(*, strict: bool, runner: object) -> set[str]:
    """Those that can't fail under these options, so that their absence from a run mends nothing."""
    return {rule.id for rule in _ROWS if rule.needs_a_run and runner == "none"} | (set() if strict else set(DEFECTS))
