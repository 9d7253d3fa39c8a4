"""A Run against syrupy's own ``snapshot`` fixture."""

import yaml
from support.models import chain

from pytest_etdebug.reports.run import checked_of
from pytest_etdebug.snapshots import snapshot_yaml
from pytest_etdebug.snapshots.snapshot_content import snapshot_of

TESTS = """
from support.passes import KeepsOnlyVal

@pytest.fixture
def run(etdebug, made=[]):
    made += [] if made else [etdebug.run(Model("sin relu"), X, passes={passes}, runner="none")]
    return made[0]

def test_left(run, snapshot): assert run == snapshot
def test_right(run, snapshot): assert snapshot == run
def test_nested(run, snapshot): snapshot.assert_match({{"runs": [run]}})
"""


def test_it_stores_the_handles_and_is_false_for_a_run_with_an_error(project):
    project.write_test(TESTS.format(passes="[]"))
    assert project.pytest("--snapshot-update").outcomes == {"passed": 3}
    stored = (file := project.root / "__snapshots__/test_it.ambr").read_text()
    assert stored.count("'aten::relu.out'") == 3

    project.write_test(TESTS.format(passes="[KeepsOnlyVal()]"))
    result = project.pytest("--snapshot-update")

    assert (result.outcomes, file.read_text()) == ({"failed": 3}, stored)
    assert result.text.count("origin: KeepsOnlyVal") == 3


def test_as_data_is_the_snapshots_content(etdebug):
    run = etdebug.run(**chain(backend="xnnpack"))

    assert run.as_data() == yaml.safe_load(snapshot_yaml.render(snapshot_of(checked_of(run).capture.methods)))
