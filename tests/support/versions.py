from importlib.metadata import version

from packaging.version import Version

_RELEASE = Version(version("executorch")).release
CAN_TRACE = _RELEASE >= (1, 5)
BEFORE_1_6 = _RELEASE < (1, 6)
