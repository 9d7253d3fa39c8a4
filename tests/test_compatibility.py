"""What was written and stored with a release still works. tests/released holds such files, which never change."""

import json
import shutil
from pathlib import Path

import pytest

RELEASES = sorted((Path(__file__).parent / "released").iterdir())
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


def keys_of(value, prefix=""):
    if isinstance(value, dict):
        return {f"{prefix}{key}" for key in value}.union(*(keys_of(v, f"{prefix}{k}.") for k, v in value.items()))
    return set().union(*(keys_of(member, prefix) for member in value)) if isinstance(value, list) else set()


@each_release
def test_its_examples_case_file_snapshots_and_report(project, release):
    shutil.copytree(release / "project", project.root, dirs_exist_ok=True)
    stored = project.files("*")

    result = project.pytest("--etdebug", "--etdebug-json=report.json", "--snapshot-update", "--etdebug-prune")

    assert result.outcomes.items() >= {"passed": 9, "xfailed": 1}.items()
    assert (result.status, project.files("*")) == (0, stored)
    old, new = (json.loads((folder / "report.json").read_text()) for folder in (release, project.root))
    assert new["format"] == old["format"]
    assert keys_of(new) >= keys_of(old)


@each_release
def test_its_pending_file(project, release):
    shutil.copytree(release / "pending", project.root / "__etdebug__/test_models")
    released = (release / "project/__etdebug__/test_models/test_mlp.yaml").read_bytes()

    assert project.cold("etdebug", "accept").status == 0
    assert project.files("*") == {"__etdebug__/test_models/test_mlp.yaml": released}
