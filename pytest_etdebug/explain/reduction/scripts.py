"""The text of a reduced script, and of the test that stands in where no script can show the fault."""

import os
import subprocess
import sys
import textwrap

from pytest_etdebug._util.versions import versions
from pytest_etdebug.data.results import Cause
from pytest_etdebug.explain.reduction.script_checks import VERDICT, is_wrong_result
from pytest_etdebug.explain.reduction.spelling import Imports

_RUN_WITHOUT_US = "import sys; sys.modules['pytest_etdebug'] = None; exec(compile(sys.stdin.read(), 'script', 'exec'))"
_SECONDS_FOR_A_SCRIPT = 600


def script(cause: Cause, imports: Imports, *blocks: str) -> str:
    return _file(
        cause, "Run this script: it exits with 1 while the bug is there, and with 0 once it is mended.", imports, blocks
    )


def test(cause: Cause, why: str, imports: Imports, blocks: list[str], call: str) -> str:
    function = f"def test_reduced(etdebug):\n    etdebug.{call}\n"
    return _file(cause, f"This is a pytest test and no standalone script, since {why}.", imports, (*blocks, function))


def why_it_fails_to_show_the_bug(text: str) -> str | None:
    """Runs it in a new process, in which this package can't be imported."""
    environment = os.environ | {"PYTHONIOENCODING": "utf-8"}
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-c", _RUN_WITHOUT_US],
            input=text.encode(),
            capture_output=True,
            env=environment,
            timeout=_SECONDS_FOR_A_SCRIPT,
        )
    except subprocess.TimeoutExpired:
        return f"the script did not end within {_SECONDS_FOR_A_SCRIPT} s"
    lines = done.stderr.decode(errors="replace").strip().splitlines()
    if done.returncode == 1 and VERDICT in lines:
        return None
    if done.returncode == 0:
        return "the fault is too small for a script, or shows only to this plugin's rules"
    return f"the script does not run without pytest-etdebug ({(lines or ['no output'])[-1][:200]})"


def _file(cause: Cause, how_to_run: str, imports: Imports, blocks: tuple[str, ...]) -> str:
    lead = cause.lead
    effect = "The profiler and the debugger then show nothing, or the wrong operator, for these events."
    title = f"A debug-handle fault: {lead.rule}."
    if is_wrong_result(lead):
        title, effect = "The lowered program gives a wrong result.", "Its debug handles may be right."
    paragraphs = [
        f"{cause.summary}." if lead.origin else title,
        f"In this model, {lead.evidence.problem.splitlines()[0].removesuffix('.')}. {effect}",
        " ".join(filter(None, [lead.origin and f"The damage is done in {lead.origin}.", how_to_run])),
        "Versions: " + ", ".join(f"{name} {number}" for name, number in versions().items() if name != "pytest-etdebug"),
    ]
    docstring = "\n\n".join(
        textwrap.fill(text, 116, break_on_hyphens=False, break_long_words=False) for text in paragraphs
    )
    docstring = docstring.replace("\\", "/").replace('"', "'")
    return f'"""{docstring}\n"""\n\n{imports.text()}\n\n\n' + "\n\n\n".join(blocks)
