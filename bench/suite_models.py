"""The suite's models and generated ones, for measurements that run them outside pytest."""

from pytest_etdebug.case_files import building, case_reader
from pytest_etdebug.pytest_plugin.collectors import BUILT_IN_CASES
from pytest_etdebug.suite.generated.model_source import made_from, source_of


def suite_and_generated(count):
    """Each model's name, the model, and its inputs."""
    for spec in case_reader.read(BUILT_IN_CASES):
        arguments = building.check_arguments(spec, "portable")
        inputs = arguments["inputs"]
        yield spec.keys.name, arguments["model"], inputs if isinstance(inputs, tuple) else (inputs,)
    for name in (f"random-0-{number}" for number in range(count)):
        yield name, *made_from(source_of(name), name)
