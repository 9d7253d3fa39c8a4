"""A name from a user's model stays text in every terminal output."""

import pytest

from pytest_etdebug.reports.escaping import one_line, printable
from pytest_etdebug.reports.findings_text import changes_text

LOWERING = r"""
import torch
from executorch.exir import to_edge
from support.passes import KeepsOnlyVal
from tiny import Model, X

model = torch.nn.Sequential()
model.add_module("module\nSTART\x1b[2J", Model("sin relu"))
Lossy = type("Pass\nSTART\rSTART", (KeepsOnlyVal,), {})
METHODS = {"method\nSTART\u2028START": torch.export.export(model, X), "other": torch.export.export(Model(), X)}

if __name__ == "__main__":
    to_edge(METHODS).transform({next(iter(METHODS)): [Lossy()]}).to_executorch()
"""
TESTS = r"""
from lowering import METHODS, Lossy
from pytest_etdebug import Backend

def test_lossy(etdebug):
    name, program = next(iter(METHODS.items()))
    etdebug.check({name: program}, passes=[Lossy()], backend=Backend("backend\nSTART\x1b[2J[red]"))

def test_kept(etdebug):
    # ExecuTorch can't parse a record in which a module's name has a newline.
    etdebug.check({"method\nSTART\x1b[2J": Model("sin relu")}, X, passes=[Lossy()])

def test_crashing(etdebug):
    crashing = type("Crash\nSTART", (Lossy,), {"edit": None})
    etdebug.check_passes(Model(), X, [crashing()])
"""


def assert_plain(result, *names):
    lines = result.text.splitlines()
    assert [line for line in lines if line.removeprefix("E ").lstrip().startswith("START")] == []
    assert "\x1b" not in result.text
    assert [name for name in names if rf"{name}\nSTART" not in result.text] == [], result


@pytest.fixture
def odd(project):
    project.write("lowering.py", LOWERING)
    return project


@pytest.mark.needs_tracing
def test_under_pytest_and_from_the_kept_files(odd):
    odd.write_test(TESTS)

    result = odd.pytest("--etdebug", "-v", "--etdebug-artifacts=kept", "--tb=short")

    assert result.outcomes == {"failed": 3}
    assert_plain(result, "module", "Pass", "backend")
    assert r"\x1b[2J[red]" in result.text
    [record], [dump], [pte] = (
        list(odd.root.glob(f"kept/*test_kept*/*.{kind}")) for kind in ("etrecord", "etdump", "pte")
    )
    for command in (["show", "-v"], ["show", "--handle=1"], ["show", "--graph=edge"], ["check"]):
        assert_plain(odd.etdebug(*command, record, "--etdump", dump, "--pte", pte), "method")


@pytest.mark.parametrize("command", [["audit", "--verbose"], ["profile", "--repeat=2"]], ids=lambda command: command[0])
def test_for_a_script(odd, command):
    assert_plain(odd.etdebug(*command, "lowering.py"), "module", "method")


def test_in_a_snapshots_changes():
    assert changes_text(["a\nb is new"], everything=True, how_to_see_all="") == r"  a\nb is new"


def test_what_ci_takes_for_a_command_never_starts_a_line():
    assert printable("see aten::relu of\n  ::error::x") == "see aten::relu of\n  \\x3a:error::x"
    assert one_line("a\n\x85\u2029\u202e") == r"a\n\x85\u2029\u202e"
