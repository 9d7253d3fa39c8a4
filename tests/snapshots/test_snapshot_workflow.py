"""Creating, comparing, reviewing and updating snapshots, through real pytest runs."""

import os
import pty
import subprocess

import pytest
from support.project import BIN, Project, clean_environment

from pytest_etdebug.snapshots import file_names

pytestmark = pytest.mark.about_files
SNAPSHOT = "__etdebug__/test_it/test_model.yaml"


def model_test(ops="sin cos", before="", after=""):
    return f"{before}\ndef test_model(etdebug):\n    etdebug.check(ready({ops!r}))\n    {after}\n"


@pytest.fixture
def project(tmp_path):
    """Every runner gives the same snapshot, and this one is the quickest."""
    return Project(tmp_path / "project", runner="none")


@pytest.fixture
def recorded(project, stored):
    project.write_test(model_test())
    project.write(SNAPSHOT, stored.decode())
    return project


def test_lifecycle(project):
    project.write_test(model_test())
    missing = project.pytest()
    assert missing.status == 1
    assert f"the snapshot {SNAPSHOT} does not exist" in missing.text
    assert (list(project.files()), list(project.files("*.pending"))) == ([], [f"{SNAPSHOT}.pending"])

    created = project.pytest("--snapshot-update")
    assert created.status == 0
    assert f"created {SNAPSHOT}: 2 instructions, 0 delegates" in created.text
    assert list(project.files("*")) == [SNAPSHOT]
    assert (project.root / SNAPSHOT).stat().st_mode == (project.root / "tiny.py").stat().st_mode
    assert "created" not in project.pytest("--snapshot-update").text

    project.write_test(model_test("sin exp cos"))
    changed = project.pytest()
    assert changed.status == 1
    assert "exp is new; it runs as aten::exp.out" in changed.text
    assert "pytest_etdebug/" not in changed.text

    updated = project.pytest("--snapshot-update")
    assert f"changed {SNAPSHOT}: exp is new; it runs as aten::exp.out and 1 more" in updated.text
    assert project.pytest().status == 0


def test_syrupys_idiom(project):
    project.write_test("""
        def test_both(etdebug, etdebug_snapshot):
            run = etdebug.run(ready("sin cos"))
            assert run == etdebug_snapshot
            assert etdebug_snapshot == run
            assert run == etdebug_snapshot(name="named")
            etdebug.check(ready("exp"), name="checked")
            with pytest.raises(AssertionError, match="name 'named' twice"):
                etdebug_snapshot(name="named").assert_match(run)
            with pytest.raises(AssertionError, match="compares with a Run"):
                assert run.findings == etdebug_snapshot
    """)
    assert "test_both.yaml does not exist" in project.pytest().text
    assert project.pytest("--snapshot-update").status == 0

    names = [path.rpartition("/")[2] for path in project.files()]
    assert names == ["test_both+2.yaml", "test_both.yaml", "test_both@checked.yaml", "test_both@named.yaml"]


@pytest.mark.slow
def test_one_insertion_in_200_operators_gives_a_short_diff(project):
    project.write_test(model_test("sin cos " * 100))
    assert project.pytest("--snapshot-update").status == 0
    project.write_test(model_test("tanh " + "sin cos " * 100))

    report = project.pytest("--show-capture=no").text.partition("test_model _")[2].partition("\n===")[0]

    assert "tanh is new" in report
    assert len(report.splitlines()) <= 10


def test_accept_and_refuse_without_torch(recorded):
    recorded.write_test(model_test("exp"))
    assert recorded.pytest().status == 1
    original = recorded.files()[SNAPSHOT]
    (recorded.root / SNAPSHOT).write_bytes(original.replace(b"cos", b"tan"))

    refused = recorded.cold("etdebug", "accept")
    assert refused.status == 2
    assert "has changed since its pending file was made" in refused.text
    assert b"tan" in recorded.files()[SNAPSHOT]

    (recorded.root / SNAPSHOT).write_bytes(original)
    accepted = recorded.cold("etdebug", "accept", SNAPSHOT, PYTHONPROFILEIMPORTTIME="1")
    assert accepted.status == 0
    assert "torch" not in accepted.text
    assert list(recorded.files("*")) == [SNAPSHOT]
    assert recorded.pytest().status == 0


def test_review_in_a_terminal(project):
    project.write_test("""
        @pytest.mark.parametrize("op", ["cos", "exp", "sin"])
        def test_op(etdebug, op):
            etdebug.check(ready("exp"))
    """)
    assert project.pytest().outcomes == {"failed": 3}
    ours, theirs = pty.openpty()
    os.write(ours, b"what\na\nr\ns\n")
    environment = clean_environment(PYTHONPROFILEIMPORTTIME="1")

    done = subprocess.run(
        [BIN / "etdebug", "review"], cwd=project.root, env=environment, stdin=theirs, capture_output=True, text=True
    )

    os.close(ours), os.close(theirs)
    assert done.returncode == 1
    assert "aten::exp.out" in done.stdout
    assert "1 accepted, 1 rejected, 1 skipped" in done.stdout
    assert "torch" not in done.stderr
    assert [path.rpartition("/")[2] for path in project.files("*")] == [
        "test_op[cos].yaml",
        "test_op[sin].yaml.pending",
    ]


BROKEN_PASS = "def drop(module):\n    [node.meta.pop('debug_handle', None) for node in module.graph.nodes]\n"
WITH_ERROR = f"{BROKEN_PASS}def test_model(etdebug):\n    etdebug.check(Model('exp'), X, passes=[drop])"


@pytest.mark.parametrize(
    "next_test", [model_test(), WITH_ERROR, "def test_model(etdebug): 1 / 0"], ids=["passes", "error", "raises"]
)
@pytest.mark.quick("passes")
def test_pending_file_goes_away(recorded, next_test):
    recorded.write_test(model_test("exp"))
    assert recorded.pytest().status == 1
    assert recorded.files("*.pending")

    recorded.write_test(next_test)
    assert recorded.pytest().status == (next_test != model_test())

    assert list(recorded.files("*")) == [SNAPSHOT]


def preceded_by(statement):
    return f"def test_first():\n    {statement}\n" + model_test("exp")


# Each would change or lose the snapshot with syrupy's own storage.
DANGERS = {
    "failure before the assertion": ("def test_model(etdebug):\n    assert False", []),
    "fixture error": ("@pytest.fixture\ndef bad(): 1 / 0\ndef test_model(bad, etdebug): pass", []),
    "worker crash": (
        "import os\ndef test_model(etdebug):\n    etdebug.check(ready('exp'))\n    os._exit(1)",
        ["-n1"],
    ),
    "-x": (preceded_by("assert False"), ["-x"]),
    "Ctrl-C": (preceded_by("raise KeyboardInterrupt"), []),
    "Ctrl-C after the assertion": (model_test("exp", after="raise KeyboardInterrupt"), []),
    "collection error": ("1 / 0", []),
    "--collect-only": (model_test("exp"), ["--collect-only"]),
    "--setup-only": (model_test("exp"), ["--setup-only"]),
    "importorskip": (model_test("exp", before="pytest.importorskip('absent')"), []),
    "-k not marker": (preceded_by("pass"), ["-k", "not etdebug"]),
    "-m not marker": (preceded_by("pass"), ["-m", "not etdebug"]),
    "node id": (preceded_by("pass"), ["test_it.py::test_first"]),
    "--ignore": (model_test("exp"), ["--ignore=test_it.py"]),
    "skip": (model_test("exp", before="@pytest.mark.skip"), []),
    "xfail": (model_test("exp", before="@pytest.mark.xfail"), []),
    "xfail called later": (model_test("exp", after="pytest.xfail()"), []),
    "run with an error": (WITH_ERROR, []),
}


STATUSES = {
    **dict.fromkeys(("failure before the assertion", "fixture error", "worker crash", "-x", "run with an error"), 1),
    **dict.fromkeys(("Ctrl-C", "Ctrl-C after the assertion", "collection error"), pytest.ExitCode.INTERRUPTED),
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("stored") / "project", runner="none")
    project.write_test(model_test())
    assert project.pytest("--snapshot-update").status == 0
    return project.files()[SNAPSHOT]


@pytest.mark.parametrize("danger", DANGERS)
@pytest.mark.quick(*DANGERS.keys() - {"worker crash"})
def test_nothing_is_lost(project, stored, danger):
    test, arguments = DANGERS[danger]
    project.write(SNAPSHOT, stored.decode())
    project.write_test(test)
    project.write("test_other.py", "def test_green(): pass")

    result = project.pytest("--snapshot-update", "--etdebug-prune", *arguments)

    assert result.status == STATUSES.get(danger, pytest.ExitCode.OK)
    assert project.files("*") == {SNAPSHOT: stored}


def test_snapshots_of_an_uncollected_case_file_are_kept(recorded):
    recorded.write("it.etdebug.yaml", "cases: [{name: a, model: 'tiny:Model', inputs: {shape: 4}}]")
    assert recorded.pytest("--etdebug", "--snapshot-update").status == 0
    before = recorded.files()

    result = recorded.pytest("--snapshot-update", "--etdebug-prune")

    assert (len(before), recorded.files()) == (2, before)
    assert "it.etdebug.yaml was not collected" in result.text


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
@pytest.mark.quick("-n0")
def test_orphans_are_listed_and_pruned_only_on_request(project, stored, workers):
    orphans = ["__etdebug__/test_it/test_renamed.yaml", "__etdebug__/test_deleted/test_a.yaml"]
    for path in (SNAPSHOT, *orphans):
        project.write(path, stored.decode())
    project.write("__etdebug__/test_it/notes.yaml", "not: ours")
    project.write_test(model_test())

    if workers == "-n0":
        listed = project.pytest("--snapshot-update")
        assert all(f"orphan {path}" in listed.text for path in orphans)
        project.write("test_red.py", "def test_red(): assert False")
        assert "nothing was pruned: the run was not green" in project.pytest("--etdebug-prune").text
        assert "did not run" in project.pytest("--etdebug-prune", "-k", "model").text
        assert len(project.files()) == 4
        (project.root / "test_red.py").unlink()
    pruned = project.pytest("--etdebug-prune", workers)

    assert pruned.status == 0
    assert list(project.files()) == ["__etdebug__/test_it/notes.yaml", SNAPSHOT]
    assert "it is not a snapshot that this version can read" in pruned.text
    assert not (project.root / "__etdebug__/test_deleted").exists()


def test_syrupys_own_snapshots_are_left_to_it(project):
    plain = (
        "def test_plain(snapshot):\n    assert [1] == snapshot\ndef test_gone(snapshot):\n    assert 2 == snapshot\n"
    )

    def story(name, extra, *options):
        project.write_test(plain + extra, name)
        assert project.pytest(name, "--snapshot-update", *options).status == 0
        project.write_test(plain.partition("def test_gone")[0] + extra, name)
        unused, cleaned = (project.pytest(name, *options, *more) for more in ([], ["--snapshot-update"]))
        content = (project.root / "__snapshots__" / name).with_suffix(".ambr").read_text()
        return unused.status, "1 snapshot unused" in unused.text, "1 unused snapshot deleted" in cleaned.text, content

    assert story("test_with.py", model_test()) == story("test_without.py", "", "-p", "no:etdebug")


def test_awkward_ids_get_their_own_files(project):
    project.write_test("""
        @pytest.fixture
        def run(etdebug, made=[]):
            return made[0] if made else made.append(etdebug.run(ready("sin cos"))) or made[0]

        @pytest.mark.parametrize("id", ["a/b", "ab", "AB", "a_b", "../../up", "é", "x" * 400, "x" * 401])
        def test_id(run, etdebug_snapshot, id):
            assert run == etdebug_snapshot
    """)
    assert project.pytest("--snapshot-update").outcomes == {"passed": 8}

    assert len({path.casefold() for path in project.files()}) == len(list(project.root.parent.rglob("*.yaml"))) == 8
    assert "orphan" not in project.pytest().text


def test_a_file_as_people_save_it_still_matches_and_is_left_alone(recorded):
    text = recorded.files()[SNAPSHOT].decode().replace("\n  ", "\n      ").replace("\n", "  # checked\r\n")
    (recorded.root / SNAPSHOT).write_bytes(content := text.encode("utf-8-sig"))

    assert recorded.pytest().status == recorded.pytest("--snapshot-update").status == 0
    assert recorded.files() == {SNAPSHOT: content}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (
            lambda data: data + b"<<<<<<< HEAD\n=======\n>>>>>>> topic\n",
            "test_model.yaml:6: the file holds merge-conflict markers",
        ),
        (lambda data: data[:60], "not valid YAML"),
        (lambda data: data + b"\xff\xfe", "not valid UTF-8"),
        (lambda data: b"", "the file is empty"),
    ],
    ids=["conflict", "truncated", "encoding", "empty"],
)
@pytest.mark.quick("conflict")
def test_damage_is_named_and_repaired(project, stored, damage, cause):
    project.write_test(model_test())
    project.write(SNAPSHOT, "").write_bytes(damage(stored))

    assert cause in project.pytest().text
    assert f"repaired {SNAPSHOT}" in project.pytest("--snapshot-update").text
    assert project.files("*") == {SNAPSHOT: stored}


@pytest.mark.parametrize("content", ["format: 2\nanything: new\n", "<<<<<<< HEAD\nformat: 1\n=======\nformat: 2\n"])
def test_a_newer_format_is_never_overwritten(project, content):
    project.write_test(model_test())
    project.write(SNAPSHOT, content)

    result = project.pytest("--snapshot-update", "--etdebug-prune")

    assert result.status == 1
    assert "newer format 2" in result.text
    assert project.files("*") == {SNAPSHOT: content.encode()}


@pytest.mark.parametrize(("call", "code"), [("fsync", "ENOSPC"), ("replace", "EROFS")])
def test_a_failed_write_fails_the_test_and_leaves_the_old_file(recorded, call, code):
    before = recorded.files("*")
    recorded.write_test(model_test("exp"))
    recorded.write(
        "conftest.py",
        f"""
        import errno, os
        def refuse(*arguments):
            raise OSError(errno.{code}, os.strerror(errno.{code}))
        os.{call} = refuse
        """,
    )

    assert "exp is new" in recorded.pytest("-p", "no:cacheprovider").text
    result = recorded.pytest("--snapshot-update", "-p", "no:cacheprovider")

    assert result.status == 1
    assert f"can't write {SNAPSHOT}" in result.text
    assert recorded.files("*") == before


@pytest.mark.slow
def test_snapshots_are_the_same_across_folders_hash_seeds_and_workers(tmp_path, can_trace):
    found = []
    for folder, seed, workers in (("here", "1", "-n0"), ("some/where else", "2", "-n2")):
        project = Project(tmp_path / folder, runner="local" if can_trace else "none")
        project.write(
            "it.etdebug.yaml",
            """
            defaults: {backends: [portable, xnnpack]}
            cases:
              - {name: gated, model: "pytest_etdebug.suite.models:Gated", inputs: {shape: [2, 8]}}
              - {name: forked, model: "pytest_etdebug.suite.models:TwoOutputs", inputs: {shape: [2, 8]}}
            """,
        )
        assert project.cold("pytest", "--etdebug", "--snapshot-update", workers, PYTHONHASHSEED=seed).status == 0
        found.append(project.files())

    assert len(found[0]) == 4
    assert found[0] == found[1]


CHECK = "etdebug.check(CHANGED, name='a')"
UNITTEST = """
import unittest
class TestIt(unittest.TestCase):
    @pytest.fixture(autouse=True)
    def _fixture(self, etdebug):
        self.etdebug = etdebug
"""
ENDINGS = {
    "skip_after": f"def test_skip_after(etdebug):\n    {CHECK}\n    pytest.skip()",
    "skip_in_teardown": "@pytest.fixture\ndef late():\n    yield\n    pytest.skip()\n"
    f"def test_skip_in_teardown(late, etdebug):\n    {CHECK}",
    "raise_skip": f"def test_raise_skip(etdebug):\n    {CHECK}\n    raise unittest.SkipTest",
    "marked_late": f"def test_marked_late(etdebug, request):\n    {CHECK}\n    request.applymarker(pytest.mark.xfail)",
}
IN_SUBTESTS = {
    "skipped_before": f"    with subtests.test():\n        pytest.skip()\n        {CHECK}",
    "skipped_after": f"    with subtests.test():\n        {CHECK}\n        pytest.skip()",
    "xfailed": f"    with subtests.test():\n        {CHECK}\n        pytest.xfail()",
}
METHODS = {
    "expected": f"    @unittest.expectedFailure\n    def test_expected(self):\n        self.{CHECK}\n        1 / 0",
    "skip": f"    def test_skip(self):\n        self.{CHECK}\n        self.skipTest('no')",
    "sub": "    def test_sub(self):\n        with self.subTest():\n            self.skipTest('no')\n"
    f"            self.{CHECK}",
}
CHANGED = "CHANGED = ready('exp')\n"
has_subtests = pytest.mark.skipif(pytest.version_tuple < (9,), reason="pytest has subtests from version 9")


def test_no_way_to_skip_or_to_expect_a_failure_changes_a_snapshot(project, stored):
    tests = ENDINGS | {
        name: f"def test_{name}(etdebug, subtests):\n{body}"
        for name, body in IN_SUBTESTS.items()
        if pytest.version_tuple >= (9,)
    }
    project.write_test("\n".join([CHANGED, UNITTEST, *METHODS.values(), *tests.values()]))
    for test in (*(f"test_{name}" for name in tests), *(f"TestIt::test_{name}" for name in METHODS)):
        project.write(f"__etdebug__/test_it/{file_names.file_name(test, 'a')}", stored.decode())
    before = project.files("*")

    result = project.pytest("--snapshot-update", "--etdebug-prune")

    assert (result.status, project.files("*")) == (0, before)
    assert "there are no orphans" in result.text


@has_subtests
def test_a_skipped_subtest_does_not_hand_its_snapshot_to_the_next(project):
    test = """
        def test_each(etdebug, subtests):
            for op, program in (("sin", ready("sin cos")), ("exp", ready("exp"))):
                with subtests.test(op):
                    if op == {skipped!r}:
                        pytest.skip()
                    etdebug.check(program)
    """
    project.write_test(test.format(skipped=None))
    assert project.pytest("--snapshot-update").status == 0
    before = project.files("*")
    project.write_test(test.format(skipped="sin"))

    assert project.pytest("--snapshot-update", "--etdebug-prune").status == 0
    assert (len(before), project.files("*")) == (2, before)


def test_a_missing_snapshot_is_not_the_expected_failure(project):
    project.configure(
        "xfail_strict = true\netdebug_suite_snapshots = golden\netdebug_suite_xfail = linear: mended since"
    )
    project.write("it.etdebug.YAML", "cases: {name: linear, model: 'tiny:Model', inputs: {shape: 4}, xfail: mended}")

    result = project.pytest("--etdebug-backend=portable", "-k", "linear")

    assert result.outcomes["failed"] == 2
    assert result.text.count("[XPASS(strict)] mended") >= 2


def test_snapshots_are_counted_and_details_list_every_orphan(recorded, stored):
    for number in range(7):
        recorded.write(f"__etdebug__/test_it/test_gone{number}.yaml", stored.decode())

    short, detailed = recorded.pytest(), recorded.pytest("--snapshot-details")

    assert "etdebug snapshots: 1 passed, 7 unused." in short.text
    assert (short.text.count("orphan __etdebug__"), detailed.text.count("orphan __etdebug__")) == (5, 7)


def test_a_snapshot_that_starts_like_a_dump_is_a_snapshot(project, stored):
    project.write("a.yaml", "# APPROVED by the team\n" + stored.decode())

    assert project.etdebug("diff", "a.yaml", "a.yaml").text == "no differences\n"
