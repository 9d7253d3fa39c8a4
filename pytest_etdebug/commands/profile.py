"""``etdebug profile``: runs an export script, and gives the time and error of each program that it emits, by layer."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug._util.files import shown, write_atomically
from pytest_etdebug.checking.ledger import Ledger
from pytest_etdebug.checking.options import Options
from pytest_etdebug.commands.audit import audit_script
from pytest_etdebug.data.checked import Checked
from pytest_etdebug.data.layers import layers_of
from pytest_etdebug.reports import artifacts, kept_profiles, layer_files, summary
from pytest_etdebug.reports.closing import FinalSummary
from pytest_etdebug.reports.kept_profiles import Profiled
from pytest_etdebug.reports.layer_text import table_lines
from pytest_etdebug.reports.layers import layer_tables
from pytest_etdebug.reports.names import one_line


def profile(arguments: Mapping[str, Any]) -> int:
    """The script's own status if it failed, and otherwise 1 for findings or for a program that was not timed."""
    if arguments["repeat"] < 1:
        raise ETDebugError(f"--repeat takes a number of calls, 1 or more, not {arguments['repeat']}")
    # The script may change the working directory.
    paths = (arguments[name] and arguments[name].expanduser().absolute() for name in ("keep", "csv", "trace"))
    session = _Session(*paths)
    if session.keep and session.keep.exists() and not session.keep.is_dir():
        raise ETDebugError(f"--keep takes a folder, and {shown(session.keep)} is a file")
    return audit_script(arguments, session.finish, session.add, repeat=arguments["repeat"])


@dataclass
class _Session:
    keep: Path | None
    csv: Path | None
    trace: Path | None
    programs: list[Profiled] = field(default_factory=list)
    events: list[layer_files.TraceEvent] = field(default_factory=list)
    commands: list[str] = field(default_factory=list)
    untimed: list[str] = field(default_factory=list)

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
        if self.keep:
            files = checked.artifacts.files
            timed = {name: path.with_suffix(".timed.etdump") for name, path in files.dumps.items()}
            folder = self.keep / f"program-{number}"
            artifacts.keep(files, folder)
            timed_files = replace(files, dumps={n: p for n, p in timed.items() if p.exists()}, debug_buffers={})
            self.commands += artifacts.keep(timed_files, folder)

    def finish(self, closing: FinalSummary, options: Options, ledger: Ledger, scripts_status: int) -> None:
        for number, program in enumerate(self.programs, 1):
            for table in program["tables"]:
                title = one_line(f"program {number}, emitted at {program['emitted_at']}, method {table['method']}")
                closing.add([title, *table_lines(table, everything=options.verbose)])
        if any(row["warning"] for p in self.programs for table in p["tables"] for row in table["rows"]):
            closing.add(["! marks a row that a rule has failed on, so its figures may be another operator's."])
        for failure in dict.fromkeys(ledger.failures):
            closing.add([failure], fails=True)
        if self.untimed and options.runner != "none":
            closing.add([*self.untimed, "To time it, give a --runner that can run it."], fails=True)
        closing.add(summary.unchecked_lines(ledger.cases, everything=options.verbose))
        if not ledger.cases:
            closing.add(["FAILED: the script emitted no program: it never called to_executorch()."], fails=True)
        if self.programs:
            self._write(closing)

    def _write(self, closing: FinalSummary) -> None:
        texts = {
            "CSV": (self.csv, layer_files.csv_text([program["tables"] for program in self.programs])),
            "trace": (self.trace, layer_files.trace_text(self.events)),
            "for etdebug diff": (self.keep and self.keep / kept_profiles.NAME, kept_profiles.text(self.programs)),
        }
        lines = list(self.commands)
        closing.has_failed |= any(line.startswith("can't keep") for line in lines)
        for kind, (path, text) in texts.items():
            try:
                if path:
                    write_atomically(path, text)
                    lines.append(f"{kind}: {shown(path)}")
            except ETDebugError as error:
                closing.add([f"FAILED: {error}"], fails=True)
        closing.add(lines)
