"""Reading case files as people type them."""

import json
import resource
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from pytest_etdebug import ETDebugError
from pytest_etdebug.case_files import case_reader, case_schema, inputs
from pytest_etdebug.pytest_plugin.collectors import BUILT_IN_CASES

SCHEMA = json.loads(Path(case_schema.__file__).with_name("case-file.schema.json").read_text())
CLEAN = """\
cases:
  - name: größe
    model: models:MLP
    args: {hidden: 8}
    inputs:
      - {shape: [4], dtype: float32}
    backends: [xnnpack]
    allow: [value]
    rtol: 0.001
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("cases") / "it.etdebug.yaml"

    def read(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return [case.keys for case in case_reader.read(path)]

    return read


SPELLINGS = {
    "BOM": CLEAN.encode("utf-8-sig"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a BOM": CLEAN.encode("utf-16-be"),
    "comments": "# cases\n" + CLEAN.replace("\n", "  # why\n"),
    "document markers": f"%YAML 1.1\n---\n{CLEAN}...\n---\n",
    "anchors": "x-base: &base {model: 'models:MLP'}\n" + CLEAN.replace("model: models:MLP", "<<: *base"),
    "defaults": "defaults: {model: 'models:MLP'}\n" + CLEAN.replace("    model: models:MLP\n", ""),
    "torch.float32": CLEAN.replace("float32", "torch.float32"),
    "Float32": CLEAN.replace("float32", "Float32"),
    "backend in capitals": CLEAN.replace("xnnpack", "XNNPACK"),
    "singular key": CLEAN.replace("backends", "backend"),
    "one value for a list": CLEAN.replace("[", "").replace("]", "").replace("- {", "{"),
    "quoted number": CLEAN.replace("0.001", '"0.001"'),
    "exponent": CLEAN.replace("0.001", "1e-3"),
    "decomposed umlaut": CLEAN.replace("ö", "o\u0308"),
    "empty key": CLEAN + "    passes:\n",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_same_result_as_a_clean_file(read, spelling):
    assert read(SPELLINGS[spelling]) == read(CLEAN)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("inputs", "inptus", r":5: unknown key 'inptus'\. Did you mean 'inputs'\?"),
        ("shape", "shpae", r":6: unknown key 'shpae'\. Did you mean 'shape'\?"),
        ("cases", "case", r":1: unknown key 'case'\. Did you mean 'cases'\?"),
        ("allow", "args", r":8: the key 'args' is repeated; it first stands on line 4"),
        (
            "rtol: 0.001",
            "rtol: 0\n  - {name: größe, model: 'a:b'}",
            r":10: the case name 'größe' is repeated; .* line 2",
        ),
        ("cases:", "```yaml\ncases:", r":1: a Markdown fence"),
        ("    args", "\targs", r":4: a tab is used"),
        ("float32", "flaot32", r":6: unknown dtype 'flaot32'\. Did you mean 'float32'\?"),
        ("xnnpack", "xnpack", r":7: unknown backend 'xnpack'\. Did you mean 'xnnpack'\?"),
        ("[xnnpack]", "[]", r":7: backends is empty"),
        ("[value]", "[values]", r":8: unknown rule 'values'\. Did you mean 'value'\?"),
        ("models:MLP", "models.MLP", r":3: model must be module:attribute"),
        ("    model: models:MLP\n", "", r":2: this case has no model"),
        ("[4]", "[-4]", r":6: an item of shape must be zero or more"),
        ("[4]", "[100000, 100000]", r":6: .* over the limit of 268,435,456 elements"),
        ("[4]", "[4], values: [1, 2]", r":6: 2 values don't fill the shape \[4\]"),
        ("{hidden: 8}", "!!python/object/apply:print [1]", r":4: the tag .* is not allowed"),
        ("{hidden: 8}", "&a [*a]", r":4: the alias \*a refers to itself"),
        ("{hidden: 8}", "*a", r":4: the alias \*a has no anchor above it"),
        ("{hidden: 8}", "{[a]: 1}", r":4: a key must be a word or a number"),
        ("{hidden: 8}", "{<<: 1}", r":4: << takes a mapping"),
        ("rtol: 0.001", "max_error: 0", r":9: max_error must be above zero, not 0"),
        ("rtol: 0.001", "xfail: {vulkan: why}", r":9: unknown backend of this case 'vulkan'"),
        ("rtol: 0.001", "runner: {command: [run]}", r":9: CommandRunner needs \{etdump\}"),
        (CLEAN, "# nothing yet\n", r":1: the file has no cases"),
    ],
)
def test_a_mistake_gets_its_line_and_cause(read, old, new, message):
    with pytest.raises(ETDebugError, match=r"it\.etdebug\.yaml" + message):
        read(CLEAN.replace(old, new))


def test_another_encoding_is_named(read):
    with pytest.raises(ETDebugError, match=":2: the file is not valid UTF-8"):
        read(CLEAN.encode("latin-1"))


ALIASES = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(20))
DEEP_ALIASES = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(400))


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        ("#" * 2**21, "limit of 1 MiB"),
        ("[" * 500_000, "limit of 50 levels"),
        (DEEP_ALIASES, "limit of 50 levels"),
        (ALIASES, "limit of 200,000 values"),
    ],
    ids=["size", "nesting", "nesting through aliases", "aliases"],
)
def test_limits_hold_under_a_cap_on_memory_and_time(tmp_path, content, limit):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (2**29, 2**29))
        resource.setrlimit(resource.RLIMIT_CPU, (10, 10))

    (tmp_path / "big.yaml").write_text(content)
    program = "import pathlib, pytest_etdebug.case_files.case_reader as reader; reader.read(pathlib.Path('big.yaml'))"

    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, preexec_fn=cap, capture_output=True, text=True)

    assert limit in done.stderr.splitlines()[-1]


CASE_KEYS = list(case_schema.CaseKeys.model_fields)
INPUT_KEYS = [field.alias or name for name, field in inputs.InputSpec.model_fields.items()]
KEYS = st.sampled_from([*CASE_KEYS, *INPUT_KEYS, "command", "min", 0, 1.5, None])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["a:b", "auto", "", "xnnpack", "²"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


def reads_or_explains(read, content):
    try:
        return bool(read(content))
    except ETDebugError as error:
        return "it.etdebug.yaml:" in str(error)


@given(st.dictionaries(st.sampled_from(CASE_KEYS), VALUES, max_size=2))
def test_any_values_give_a_result_or_our_error(read, settings):
    assert reads_or_explains(
        read, yaml.safe_dump({"cases": [{"name": "a", "model": "a:b"} | settings]}, sort_keys=False)
    )


@given(
    st.integers(0, len(CLEAN)),
    st.integers(0, 9),
    st.binary(max_size=5) | st.text("[]{}:,-&*!<#?% \n\t0'\"", max_size=6).map(str.encode),
)
def test_any_damage_gives_a_result_or_our_error(read, start, length, inserted):
    assert reads_or_explains(read, CLEAN.encode()[:start] + inserted + CLEAN.encode()[start + length :])


def test_the_schema_is_the_models():
    """`make schema` writes it afresh."""
    assert json.loads(case_schema.schema_text())["$defs"].keys() == SCHEMA["$defs"].keys()
    assert list(SCHEMA["$defs"]["CaseKeys"]["properties"]) == CASE_KEYS
    assert list(SCHEMA["$defs"]["InputSpec"]["properties"]) == INPUT_KEYS


def test_a_default_reason_is_for_the_cases_that_have_its_backend(tmp_path):
    (path := tmp_path / "it.etdebug.yaml").write_text(
        "defaults: {model: 'a:b', xfail: {xnnpack: slow}}\n"
        "cases: [{name: one, backend: portable}, {name: two, backends: [portable, XNNPACK]}]"
    )

    reasons = [case.reason_to("xfail", backend) for case in case_reader.read(path) for backend in case.backends]
    assert reasons == [None, None, "slow"]


def test_a_runners_path_starts_at_the_file(tmp_path):
    (path := tmp_path / "it.etdebug.yaml").write_text("""
        defaults: {model: 'a:b'}
        cases:
          - {name: named, runner: example_runner=./out/run}
          - {name: by_path, runner: ../executor_runner}
          - {name: command, runner: {command: [./run, '{etdump}'], time_unit: cycles}}
    """)

    named, by_path, command = (case.runner() for case in case_reader.read(path))

    assert named == f"example_runner={tmp_path}/out/run"
    assert by_path == f"executor_runner={tmp_path.parent}/executor_runner"
    assert (command.argv[0], command.time_unit) == (f"{tmp_path}/run", "cycles")


def test_the_schema_takes_our_files_and_flags_a_typo():
    validator = jsonschema.Draft202012Validator(SCHEMA)
    files = [BUILT_IN_CASES, *Path(__file__).parents[2].glob("examples/**/*.etdebug.yaml")]

    assert len(files) > 1
    assert all(validator.is_valid(yaml.safe_load(file.read_text())) for file in files)
    assert not validator.is_valid(yaml.safe_load(CLEAN.replace("shape", "shpae")))
