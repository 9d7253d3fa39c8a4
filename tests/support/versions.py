from importlib.metadata import version

from packaging.version import Version

BEFORE_1_6 = Version(version("executorch")).release < (1, 6)
