"""A user's project in a temporary folder, with real pytest runs in it."""

import functools
import gc
import importlib
import os
import pkgutil
import re
import runpy
import subprocess
import sys
import tempfile
import textwrap
import traceback
from dataclasses import dataclass
from pathlib import Path

import pytest

import pytest_etdebug
from pytest_etdebug._util.quiet import contained
from pytest_etdebug.commands import warm
from support import shortcuts

BIN = Path(sys.executable).parent
CRASHED = 70

MODEL = """
import torch

class Model(torch.nn.Module):
    def __init__(self, ops="sin cos"):
        super().__init__()
        self.ops = ops.split()

    def forward(self, x):
        for op in self.ops:
            x = x.cumsum(0) if op == "cumsum" else getattr(x, op)()
        return x

X = (torch.linspace(-1, 1, 4),)
"""


@dataclass
class Result:
    status: int
    text: str

    @property
    def outcomes(self):
        last = [line for line in self.text.splitlines() if re.search(r" in [\d.]+s", line)][-1]
        return {word.rstrip("s") if word == "errors" else word: int(n) for n, word in re.findall(r"(\d+) (\w+)", last)}

    @property
    def flat(self):
        """The text without its line wrapping."""
        return " ".join(self.text.split())

    def __repr__(self):
        return f"status {self.status}:\n{self.text}"


def clean_environment(**extra):
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_") and key != "CI"}
    return inherited | {"PYTHONDONTWRITEBYTECODE": "1", "COLUMNS": "80"} | extra


class Project:
    def __init__(self, root, runner="local"):
        self.root, self.runner = root, runner
        self.configure("")
        self.write("tiny.py", MODEL)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    def write_test(self, body, name="test_it.py"):
        """In the body, ``ready("sin cos")`` is that model's program, which all projects share: see ``ready``."""
        header = "import pytest, torch\nfrom tiny import Model, X"
        if "ready(" in body:
            header += "; from support.project import ready"
            for ops in re.findall(r"""ready\(["']([\w ]+)["']\)""", body):
                ready(ops)
        return self.write(name, f"{header}\n{textwrap.dedent(body)}")

    def configure(self, lines):
        self.write("pytest.ini", f"[pytest]\npythonpath = .\netdebug_runner = {self.runner}\n" + textwrap.dedent(lines))

    def files(self, pattern="*.yaml"):
        return {
            str(p.relative_to(self.root)): p.read_bytes() for p in sorted(self.root.glob(f"**/__etdebug__/*/{pattern}"))
        }

    def pytest(self, *arguments, **environment):
        """In a fork of this process, which has paid for the imports already."""
        base = tempfile.mkdtemp(dir=self.root.parent)
        options = ["-W", "ignore::pytest.PytestAssertRewriteWarning", "--basetemp", base]
        options += [f"-pno:{name}" for name in ("hypothesispytest", "anyio", "unraisableexception")]
        return self.forked(lambda: pytest.main([*options, *map(str, arguments)]), environment)

    def etdebug(self, *arguments, **environment):
        from pytest_etdebug.cli import main

        return self.forked(lambda: main([str(argument) for argument in arguments]), environment)

    def python(self, script, *arguments, without=(), **environment):
        """A script, in a fork too, where the packages ``without`` can't be imported."""

        def work():
            sys.argv[:] = map(str, (script, *arguments))
            sys.path.insert(0, str(Path(script).resolve().parent))
            sys.modules.update({name: None for name in sys.modules if name.partition(".")[0] in without})
            try:
                runpy.run_path(str(script), run_name="__main__")
            except Exception:
                traceback.print_exc()
                return 1
            return 0

        return self.forked(work, environment)

    def cold(self, program, *arguments, typed="", **environment):
        """In a new process. If that imports torch, it costs as much as 30 forks."""
        done = subprocess.run(
            [BIN / program, *map(str, arguments)],
            cwd=self.root,
            env=clean_environment(**environment),
            input=typed,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=900,
        )
        return Result(done.returncode, done.stdout)

    def forked(self, work, environment=None):
        warm_up()
        with tempfile.TemporaryFile("w+", encoding="utf-8") as output:
            if (pid := os.fork()) == 0:
                self._be_child(work, environment or {}, output.fileno())
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            output.seek(0)
            return Result(status, output.read())

    def _be_child(self, work, environment, output):
        status = 1
        try:
            gc.freeze()  # a collection would copy every page that it walks
            sys.modules["torch"].set_num_threads(1)
            os.chdir(self.root)
            environment = clean_environment(**environment)
            os.environ.clear()
            os.environ.update(environment)
            sys.dont_write_bytecode = True
            for name in [name for name in sys.modules if name == "conftest" or name.startswith("test_")]:
                del sys.modules[name]
            os.dup2(output, 1)
            os.dup2(output, 2)
            sys.stdout = sys.stderr = open(1, "w", buffering=1, encoding="utf-8", closefd=False)  # noqa: SIM115
            status = int(work())
        except SystemExit as stop:
            if isinstance(stop.code, int | None):
                status = stop.code or 0
            else:
                print(stop.code)
        except BaseException:
            status = CRASHED
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            os._exit(status)


@functools.cache
def ready(ops):
    """``Model(ops)``, lowered. Checking it costs a third, which suits tests that are not about lowering or blame."""
    shortcuts.take()
    from support.pipelines import emitted

    exec(MODEL, tiny := {"__name__": "tiny"})
    with contained():
        return emitted(tiny["Model"](ops), *tiny["X"])


@functools.cache
def warm_up():
    shortcuts.take()
    # Forks write no bytecode, so each would compile these again and rewrite their asserts.
    with contained():
        for module in pkgutil.walk_packages(pytest_etdebug.__path__, "pytest_etdebug."):
            importlib.import_module(module.name)
        for name in ("support.passes", "support.pipelines"):
            importlib.import_module(name)
    warm.warm_up()
