"""source → Lowered → Capture → Findings → policy → explanation. Torch is imported on first use."""

import contextlib
import functools
import tempfile
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_etdebug._util.errors import ETDebugError, describe
from pytest_etdebug._util.quiet import contained, fewer_collections, silenced
from pytest_etdebug._util.references import later_imports
from pytest_etdebug.data.case import Case, GivenFiles, Settings
from pytest_etdebug.data.checked import Checked
from pytest_etdebug.data.lowered import Lowered
from pytest_etdebug.explain.causes import causes_of
from pytest_etdebug.explain.origins import with_origins
from pytest_etdebug.policy.policy import Policy
from pytest_etdebug.readers.screening import screen_given_files
from pytest_etdebug.rules.verdict import judge

if TYPE_CHECKING:
    from pytest_etdebug.lowering.observer import Emission


Work = Callable[[Settings, Policy, Path], Checked]
Perform = Callable[[Work], Checked | None]
OnOutcome = Callable[[Checked | str, str], None]
"""Takes a program's result, or why it could not be checked, and the line that emitted it."""


def check(lowered: Lowered, settings: Settings, policy: Policy, folder: Path) -> Checked:
    from pytest_etdebug.inspection.capture import capture

    captured, artifacts = capture(lowered, settings, folder)
    settings.on_stage("applying the rules")
    findings, coverage = judge(captured)
    findings = policy.applied_to(findings)
    findings, losses = with_origins(findings, lowered, captured, policy, list_passes=settings.list_passes)
    causes = causes_of(finding for finding in findings if policy.fails(finding) or finding.accepted)
    return Checked(lowered, captured, artifacts, tuple(findings), coverage, causes, losses)


def check_case(case: Case, settings: Settings, policy: Policy, folder: Path) -> Checked:
    with working(settings):
        from pytest_etdebug.sources.cases import lower_case

        return check(lower_case(case, settings, folder), settings, policy, folder)


def check_passes(case: Case, settings: Settings, policy: Policy, folder: Path) -> Checked:
    with working(settings):
        from pytest_etdebug.sources.passes import apply_passes

        return check(apply_passes(case, settings), settings, policy, folder)


def check_files(given: GivenFiles, settings: Settings, policy: Policy, folder: Path) -> Checked:
    screen_given_files(given)
    with working(settings):
        from pytest_etdebug.sources.files import from_files

        return check(from_files(given, folder), settings, policy, folder)


def check_observed(emission: "Emission", settings: Settings, policy: Policy, folder: Path) -> Checked:
    with working(settings):
        from pytest_etdebug.sources.observed import from_emission

        return check(from_emission(emission, settings), settings, policy, folder)


def check_generated(
    name: str, backend: str, on_source: Callable[[str], None], settings: Settings, policy: Policy, folder: Path
) -> Checked:
    with working(settings):
        from pytest_etdebug.sources.generated.lowering import lower_generated

        return check(lower_generated(name, backend, on_source, settings, folder), settings, policy, folder)


def attempts(settings: Settings, *, strict: bool) -> Callable[[bool, Case], Checked]:
    """How a reduction checks its candidates: quietly, and with nothing allowed or accepted."""

    def attempt(passes_only: bool, case: Case) -> Checked:
        work = check_passes if passes_only else check_case
        with tempfile.TemporaryDirectory(prefix="etdebug-") as folder, silenced():
            return work(case, replace(settings, list_passes=False), Policy(strict=strict), Path(folder))

    return attempt


def audit(emission: "Emission", perform: Perform, on_outcome: OnOutcome) -> None:
    """A failure of ours becomes the outcome, and never reaches the code that emitted the program."""
    try:
        outcome: Checked | str | None = perform(functools.partial(check_observed, emission))
    except ETDebugError as error:
        outcome = str(error)
    except Exception:
        outcome = f"pytest-etdebug itself failed:\n{traceback.format_exc()}"
    if outcome is not None:
        on_outcome(outcome, emission.emitted_at)


def auditing(perform: Perform, on_outcome: OnOutcome) -> contextlib.AbstractContextManager[None]:
    from pytest_etdebug._util import frameworks  # noqa: F401
    from pytest_etdebug.lowering.observer import observing

    return observing(lambda emission: audit(emission, perform, on_outcome))


@contextlib.contextmanager
def working(settings: Settings) -> Iterator[None]:
    """Whatever we do to the process while we work is undone afterwards."""
    settings.on_stage("importing")
    from pytest_etdebug._util import frameworks  # noqa: F401
    from pytest_etdebug.lowering.export import own_random_state

    try:
        with fewer_collections(), contained(), own_random_state(), later_imports():
            yield
    except OSError as error:
        raise ETDebugError(f"can't use the working files: {describe(error)}") from error
