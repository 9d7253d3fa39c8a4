"""Export, lower, record, run and inspect. Importing this package imports torch and ExecuTorch."""

from pytest_etdebug._errors import ETDebugError, describe
from pytest_etdebug._quiet import importing

try:
    with importing():
        import executorch.devtools
        import executorch.exir
        import executorch.runtime  # noqa: F401
        import torch  # noqa: F401
except ImportError as error:
    raise ETDebugError(f"can't import torch and ExecuTorch: {describe(error)}") from error
