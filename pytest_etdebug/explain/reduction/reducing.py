"""From a failing check to a small script for each of its causes."""

import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug._util.files import shown, write_atomically
from pytest_etdebug.data.case import Case
from pytest_etdebug.data.checked import Checked
from pytest_etdebug.data.results import Cause
from pytest_etdebug.snapshots.file_names import readable


@dataclass(frozen=True)
class Reducing:
    folder: Path
    shared: Path
    """A folder that all processes of this run see, and no other run."""
    attempt: Callable[[bool, Case], Checked]
    """Checks a candidate: only its passes, or its whole lowering."""
    seconds: float
    say: Callable[[str], None]

    def scripts_for(self, checked: Checked) -> Iterator[str]:
        """A line for each failing cause. Whichever test meets a cause first reduces it for all."""
        for cause in checked.failing_causes:
            stem = _stem(cause, checked.capture.backend)
            marker = self.shared / f"etdebug-reduced-{stem}"
            try:
                marker.touch(exist_ok=False)
            except FileExistsError:
                yield (
                    marker.read_text(encoding="utf-8")
                    or f"another test is reducing it to {shown(self.folder / stem)}.py"
                )
                continue
            try:
                line = self._reduce(checked, cause, stem)
            except Exception as error:  # the cause stands, and so does the verdict, whatever went wrong here
                marker.unlink()  # another test's model may reduce
                why = error if isinstance(error, ETDebugError) else f"the reducer failed:\n{traceback.format_exc()}"
                yield f"not reduced: {why}"
            else:
                marker.write_text(line, encoding="utf-8")
                yield line

    def _reduce(self, checked: Checked, cause: Cause, stem: str) -> str:
        from pytest_etdebug.explain.reduction.reducer import reduced

        passes_only = any(method.passes_only for method in checked.capture.methods)
        result = reduced(checked, cause, partial(self.attempt, passes_only), self.seconds, self.say)
        path = self.folder / f"{'test_' * bool(result.no_script_because)}{stem}.py"
        write_atomically(path, result.text)
        if result.no_script_because:
            return (
                f"no standalone script, since {result.no_script_because}; reduced test ({result.size}): {shown(path)}"
            )
        return f"reduced script ({result.size}): {shown(path)}"


def _stem(cause: Cause, backend: str) -> str:
    """Without an origin, only the backend and the operator can tell two bugs of one rule apart."""
    name, source = cause.name, cause.lead.evidence.source
    if not cause.lead.culprit:
        name += f" {backend} {source.op_name if source else ''}"
    return readable(name).replace("-", "_").replace(".", "_").strip("_").lower()
