"""A user's project in a temporary folder, with real pytest runs in it."""

import functools
import os
import re
import subprocess
import sys
import tempfile
import textwrap
import traceback
from dataclasses import dataclass
from pathlib import Path

import pytest

from pytest_etdebug.commands import warm

BIN = Path(sys.executable).parent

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
        return self.write(name, "import pytest, torch\nfrom tiny import Model, X\n" + textwrap.dedent(body))

    def configure(self, lines):
        self.write("pytest.ini", f"[pytest]\npythonpath = .\netdebug_runner = {self.runner}\n" + textwrap.dedent(lines))

    def files(self, pattern="*.yaml"):
        return {
            str(p.relative_to(self.root)): p.read_bytes() for p in sorted(self.root.glob(f"**/__etdebug__/*/{pattern}"))
        }

    def pytest(self, *arguments, **environment):
        """In a fork of this process, which has paid for the imports already."""
        base = tempfile.mkdtemp(dir=self.root.parent)
        options = ["-W", "ignore::pytest.PytestAssertRewriteWarning", "--basetemp", base, "-p", "no:hypothesispytest"]
        return self.forked(lambda: pytest.main([*options, *map(str, arguments)]), environment)

    def etdebug(self, *arguments, **environment):
        from pytest_etdebug.cli import main

        return self.forked(lambda: main([str(argument) for argument in arguments]), environment)

    def cold(self, program, *arguments, typed="", **environment):
        """In a new process."""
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
        status = 70
        try:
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
        except BaseException:
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            os._exit(status)


@functools.cache
def warm_up():
    # Forks write no bytecode, so each would compile these again and rewrite their asserts.
    from pytest_etdebug.session import closing, fixtures, item_checks, syrupy_bridge  # noqa: F401

    warm.warm_up()
