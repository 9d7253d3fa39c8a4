"""The server behind ``etdebug watch``. It never imports the user's code: each run is a fork that does."""

import contextlib
import gc
import json
import os
import sys
import tempfile
import traceback
from collections.abc import Sequence
from pathlib import Path

import pytest


def warm_up() -> None:
    """The first XNNPACK lowering of a process builds tables that take seconds."""
    from pytest_etdebug._util import frameworks  # noqa: F401, I001
    from pytest_etdebug.data.case import Case, Settings
    from pytest_etdebug.pipeline import check_case
    from pytest_etdebug.policy.policy import Policy

    import torch

    torch.set_num_threads(1)  # a fork of a process with OpenMP threads hangs
    with tempfile.TemporaryDirectory(prefix="etdebug-") as folder:
        model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU())
        check_case(
            Case(model, (torch.ones(1, 2),), backend="xnnpack", runner="none"), Settings(), Policy(), Path(folder)
        )
    # This process is ours, and its forks need not walk these objects again.
    gc.freeze()


def _module_files() -> list[str]:
    files = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    return [file for file in files if isinstance(file, str) and os.path.isabs(file)]


def _run_pytest(arguments: Sequence[str], preloaded: set[str]) -> dict[str, object]:
    with tempfile.TemporaryFile("w+", encoding="utf-8") as imported:
        pid = os.fork()
        if pid == 0:
            status = 3
            try:
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                # Plugins that the warm-up imported can't have their asserts rewritten, and need not.
                status = pytest.main(["-W", "ignore::pytest.PytestAssertRewriteWarning", *arguments])
                imported.write("\n".join(set(_module_files()) - preloaded))
                imported.flush()
            except Exception:
                traceback.print_exc()
            finally:
                sys.stdout.flush()
                sys.stderr.flush()
                os._exit(status)
        try:
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        except KeyboardInterrupt:
            os.waitpid(pid, 0)
            raise
        imported.seek(0)
        return {"status": status, "modules": imported.read().splitlines()}


def serve(answers_descriptor: int, arguments: Sequence[str]) -> None:
    with open(answers_descriptor, "w", buffering=1, encoding="utf-8") as answers:
        os.set_inheritable(answers_descriptor, False)
        warm, broken = True, []
        try:
            if sys.platform == "linux":  # elsewhere, torch does not survive a fork
                from pytest_etdebug._util.quiet import silenced

                with silenced():
                    warm_up()
        except Exception as error:
            # The run reports it properly. Here it only means that the next change must restart the server.
            causes = [error, error.__cause__] if error.__cause__ else [error]
            broken = [frame.filename for cause in causes for frame in traceback.extract_tb(cause.__traceback__)]
            broken += [cause.filename for cause in causes if isinstance(cause, SyntaxError) and cause.filename]
            warm = False
        preloaded = {*_module_files(), *filter(os.path.isabs, broken)}
        print(json.dumps({"warm": warm, "modules": sorted(preloaded)}), file=answers)
        while os.read(0, 1):
            print(json.dumps(_run_pytest(arguments, preloaded)), file=answers)


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
        serve(int(sys.argv[1]), sys.argv[2:])
    os._exit(0)  # unloading torch takes a second that nobody is waiting for
