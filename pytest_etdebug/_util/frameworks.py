"""Importing this module imports torch and ExecuTorch, quietly."""

from pytest_etdebug._util.errors import ETDebugError, describe
from pytest_etdebug._util.quiet import importing

try:
    with importing():
        import executorch.devtools
        import executorch.exir
        import executorch.runtime  # noqa: F401
        import torch  # noqa: F401
except ImportError as error:
    raise ETDebugError(f"can't import torch and ExecuTorch: {describe(error)}") from error
