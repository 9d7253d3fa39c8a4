"""``etdebug watch``."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest
from support.project import BIN, clean_environment
from support.waiting import is_running, wait_until

TEST = """
import ops, preloaded
def test_model({fixtures}):
    print("SAW", ops.OPS, preloaded.VERSION)
"""
CHECK = '    etdebug.check(Model(ops.OPS), X, backend="xnnpack", snapshot=False)'
# Watching does not depend on what the warm-up imports, and importing it twice takes most of the test's time.
WITHOUT_TORCH = """
import sys, unittest.mock
for name in ("torch", "pytest_etdebug._util.frameworks", "pytest_etdebug.pipeline"):
    sys.modules[name] = unittest.mock.MagicMock()
"""


def processes_in(folder):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # another user's, or one that has just ended
            if os.readlink(entry / "cwd") == str(folder) and is_running(entry.name):
                found.append(entry.name)
    return found


@pytest.mark.parametrize("with_torch", [False, True])
@pytest.mark.quick("False")
def test_watch(project, tmp_path, with_torch):
    # Imported when Python starts, and from outside the project, as an editable ExecuTorch checkout would be.
    preloaded = project.write("../checkout/preloaded.py", "VERSION = 1")
    project.write("../checkout/sitecustomize.py", "import preloaded" + ("" if with_torch else WITHOUT_TORCH))
    test = TEST.format(fixtures="etdebug" * with_torch)
    project.write("test_it.py", f"from tiny import Model, X{test}{CHECK}" if with_torch else test)
    ops = project.write("ops.py", "OPS = 'sin'")
    log = tmp_path / "log"
    path = os.pathsep.join(filter(None, [str(preloaded.parent), os.environ.get("PYTHONPATH")]))
    environment = clean_environment(PYTHONPATH=path, PYTHONDONTWRITEBYTECODE="")

    def after(edit):
        start = len(log.read_text())
        edit()
        wait_until(lambda: "waiting for changes" in log.read_text()[start:])
        return log.read_text()[start:]

    def edit_within_the_second():
        stamp = ops.stat().st_mtime_ns
        ops.with_suffix(".new").write_text("OPS = 'cos'")
        os.utime(ops.with_suffix(".new"), ns=(stamp, stamp))
        ops.with_suffix(".new").replace(ops)

    with log.open("w") as output:
        process = subprocess.Popen(
            [BIN / "etdebug", "watch", "-qs"], cwd=project.root, env=environment, stdout=output, stderr=output
        )
    try:
        assert "watch: passed" in after(lambda: None)
        warm = after(edit_within_the_second)
        assert "SAW cos 1" in warm
        assert "restarting" not in warm
        assert "SyntaxError" in after(lambda: ops.write_text("OPS = "))
        assert "watch: crashed" in after(lambda: ops.write_text("import os; os.kill(os.getpid(), 9)"))
        assert "watch: passed" in after(lambda: ops.write_text("OPS = 'exp'"))
        outside = project.write("../outside/more/test_more.py", "def test_more(): print('MORE')").parent
        assert "MORE" in after(lambda: outside.rename(project.root / "more"))
        assert "MORE" not in after(lambda: (project.root / "more").rename(outside))
        restarted = after(lambda: preloaded.write_text("VERSION = 2"))
        assert "restarting" in restarted
        assert "SAW exp 2" in restarted

        ops.write_text("import time; open('started', 'w'); time.sleep(600)")
        wait_until((project.root / "started").exists)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
        wait_until(lambda: not processes_in(project.root), seconds=20)
    finally:
        process.kill()
