"""``etdebug check``."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_etdebug._util.wording import plural
from pytest_etdebug.commands.show import load
from pytest_etdebug.data.case import GivenFiles
from pytest_etdebug.policy.policy import Policy
from pytest_etdebug.reports.data import case_data
from pytest_etdebug.reports.escaping import one_line, with_plain_names
from pytest_etdebug.reports.findings_text import causes_text, notes_text, percent
from pytest_etdebug.reports.terminal import Printer, make_console
from pytest_etdebug.rules.registry import rule_ids


def check(record: Path, *, allow: Sequence[str], strict: bool, verbose: bool, **options: Any) -> int:
    policy = Policy(rule_ids(allow), strict)
    checked = load(GivenFiles.of(record, **options), policy)
    console = make_console()
    printer, errors = Printer(console), list(filter(policy.fails, checked.findings))
    others = [replace(f, message=with_plain_names(f.message, checked)) for f in checked.findings if not policy.fails(f)]
    for text in (
        causes_text(with_plain_names(case_data(checked)["causes"], checked), everything=verbose, width=console.width),
        notes_text(others, everything=verbose, width=console.width),
    ):
        if text:
            printer.line(f"{text}\n")
    for rule, reason in checked.unchecked.items():
        printer.line(one_line(f"not applied: {rule} ({reason})"))
    shares = ", ".join(f"{kind} {percent(share)}" for kind, share in vars(checked.coverage).items())
    events = sum(len(method.logged or ()) for method in checked.capture.methods if not method.synthetic)
    scope = plural(events, "event") if events else "the record and the .pte" if options["pte"] else "the record alone"
    printer.line(f"{plural(len(errors), 'error')} in {scope}; {shares}", "bold")
    return 1 if errors else 0
