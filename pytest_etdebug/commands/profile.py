"""``etdebug profile``: runs an export script, and gives the time and error of each program that it emits, by layer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug._util.files import shown, write_atomically
from pytest_etdebug.commands.audit import audit_script
from pytest_etdebug.data.checked import Checked
from pytest_etdebug.data.layers import layers_of
from pytest_etdebug.harness.ledger import Ledger
from pytest_etdebug.harness.options import Options
from pytest_etdebug.policy.baseline import Outcome
from pytest_etdebug.reports import layer_files, summary
from pytest_etdebug.reports.closing import FinalSummary
from pytest_etdebug.reports.escaping import one_line
from pytest_etdebug.reports.kept_profiles import KeptFolder, Profiled, by_method
from pytest_etdebug.reports.layer_table import layer_tables
from pytest_etdebug.reports.layer_text import method_lines


def profile(arguments: Mapping[str, Any]) -> int:
    """The script's own status if it failed, and otherwise 1 for findings or for a program that was not timed."""
    if arguments["repeat"] < 1:
        raise ETDebugError(f"--repeat takes a number of calls, 1 or more, not {arguments['repeat']}")
    # The script may change the working directory.
    keep, *paths = (arguments[name] and arguments[name].expanduser().absolute() for name in ("keep", "csv", "trace"))
    session = _Session(keep and KeptFolder(keep), *paths)
    begin = session.keep.begin if session.keep else None
    return audit_script(arguments, session.finish, session.add, begin, repeat=arguments["repeat"])


@dataclass
class _Session:
    keep: KeptFolder | None
    csv: Path | None
    trace: Path | None
    programs: list[Profiled] = field(default_factory=list)
    events: list[layer_files.TraceEvent] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    untimed: list[str] = field(default_factory=list)
    not_kept: str | None = None

    def add(self, checked: Checked) -> None:
        place, number = checked.lowered.emitted_at or "", len(self.programs) + 1
        self.programs.append(Profiled(emitted_at=place, tables=layer_tables(checked)))
        for method in checked.capture.methods:
            if method.synthetic:
                why = checked.capture.not_run_because or "its runner is none"
                self.untimed.append(f"{method.name} of program {number} was not timed: {why}.")
            elif self.trace:
                process = 1 + sum(event["name"] == "process_name" for event in self.events)
                self.events += layer_files.trace_events(method, layers_of(method), process, f"{method.name} ({place})")
        try:
            if self.keep and not self.not_kept:
                self.commands += self.keep.add(self.programs, checked.artifacts.files)
        except (ETDebugError, OSError) as error:  # it must not reach the script
            self.not_kept = f"can't keep program {number}: {error}"

    def finish(self, closing: FinalSummary, options: Options, ledger: Ledger, scripts_status: int) -> None:
        for number, program in enumerate(self.programs, 1):
            for method, tables in by_method(program).items():
                title = one_line(f"program {number}, emitted at {program['emitted_at']}, method {method}")
                closing.add([title, *method_lines(tables, everything=options.verbose)])
        if any(row["warning"] for p in self.programs for table in p["tables"] for row in table["rows"]):
            closing.add(["! marks a row that a rule has failed on, so its figures may be another operator's."])
        for message in dict.fromkeys(ledger.failures):
            closing.add([message], fails=True)
        if self.untimed and options.runner != "none":
            closing.add([*self.untimed, "To time it, give a --runner that can run it."], fails=True)
        closing.add(summary.unchecked_lines(ledger.cases, everything=options.verbose))
        if options.baseline:  # the script's passes were not checked, so none of its entries counts as mended
            closing.add_baseline(options.baseline, Outcome([ledger.met()], []), updating=options.baseline_update)
        failure = self.not_kept or _failure(ledger, scripts_status)
        closing.add([f"FAILED: {failure}."] if self.not_kept or not ledger.cases else [], fails=bool(failure))
        self._write(closing, failure)

    def _write(self, closing: FinalSummary, failure: str | None) -> None:
        lines, tables = list(self.commands), [program["tables"] for program in self.programs]
        writers: list[tuple[str, Path, Callable[[], None]]] = []
        if self.csv and tables:
            writers.append(("CSV", self.csv, partial(write_atomically, self.csv, layer_files.csv_text(tables))))
        if self.trace and tables:
            writers.append(
                ("trace", self.trace, partial(write_atomically, self.trace, layer_files.trace_text(self.events)))
            )
        if self.keep:
            kind = "marked as failed" if failure else "for etdebug diff"
            writers.append((kind, self.keep.index, partial(self.keep.finish, failure)))
        for kind, path, write in writers:
            try:
                write()
                lines.append(f"{kind}: {shown(path)}")
            except ETDebugError as error:
                closing.add([f"FAILED: {error}"], fails=True)
        closing.add(lines)


def _failure(ledger: Ledger, scripts_status: int) -> str | None:
    """Why the profile may lack a program."""
    if scripts_status:
        return "the script failed" if ledger.cases else "the script failed before it emitted a program"
    if not ledger.cases:
        return "the script emitted no program: no call of to_executorch() returned one"
    return "a program could not be checked" if any(case["error"] for case in ledger.cases) else None
