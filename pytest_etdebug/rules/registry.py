"""Finds the checks: every function in this package that ``checks`` declares. The rules are those that they name."""

import importlib
import inspect
import pkgutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from pytest_etdebug import rules
from pytest_etdebug._util.errors import ETDebugError, unknown
from pytest_etdebug.defects.all_defects import DEFECTS
from pytest_etdebug.rules.findings import Check
from pytest_etdebug.rules.needs import OF_A_RUN

# A cause comes before its effects. Modules that are not named here follow.
_FIRST = (
    "round_trip",
    "handles",
    "dump",
    "delegate_maps",
    "logged_ids",
    "record_graph",
    "delegates",
    "views",
    "values",
)


def find_checks() -> dict[Check, Mapping[str, inspect.Parameter]]:
    """Each check, with the parameters that name what it needs."""
    names = dict.fromkeys((*_FIRST, *(module.name for module in pkgutil.iter_modules(rules.__path__))))
    modules = (
        importlib.import_module(f"{__package__}.{name}") for name in names if name not in ("registry", "verdict")
    )
    found = (member for module in modules for member in vars(module).values() if isinstance(member, Check))
    return {check: inspect.signature(check.function).parameters for check in found}


CHECKS = find_checks()


@dataclass(frozen=True)
class Rule:
    id: str
    needs_a_run: bool


def _rule(name: str) -> Rule:
    own = (needs for check, needs in CHECKS.items() if name in check.rules)
    return Rule(name, any(need in OF_A_RUN and needs[need].default is not None for needs in own for need in needs))


RULES = {name: _rule(name) for check in CHECKS for name in check.rules}


def rule_ids(names: Iterable[object]) -> frozenset[str]:
    """Turns names of rules and known defects, as users type them, into ids."""
    ids = [*RULES, *DEFECTS]
    spelled = {str(name).strip().lower().replace("_", "-"): name for name in names}
    for rule, name in spelled.items():
        if rule not in ids:
            raise ETDebugError(unknown("rule", name, ids))
    return frozenset(spelled)
