import functools
import gc
import sys
from importlib.metadata import version

import pytest
from hypothesis import HealthCheck, settings
from support import shortcuts
from support.project import Project

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=300)


@functools.cache
def wheel_can_trace():
    return not version("executorch").startswith("1.4.")


def pytest_configure(config):
    settings.load_profile("thorough" if config.getoption("slow") else "seeded")
    # On a wheel that can't trace, all that needs only lowering is still tested.
    if not wheel_can_trace():
        config.option.etdebug_runner = "none"


def pytest_collection_finish():
    if "torch" in sys.modules:
        shortcuts.take()
    gc.freeze()  # the imports' objects need never be walked again


def pytest_runtest_setup(item):
    if item.get_closest_marker("needs_tracing") and not wheel_can_trace():
        pytest.skip("this ExecuTorch wheel can't trace")


@pytest.fixture(scope="session")
def can_trace():
    return wheel_can_trace()


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project", runner="local" if wheel_can_trace() else "none")
