"""The installed versions, read without importing anything heavy."""

import platform
from importlib import metadata

TESTED_PAIRS = (("1.4.1", "2.13.0"), ("1.5.1", "2.13.0"), ("1.6.0", "2.15.0"))
"""Of executorch and torch, as in scripts/matrix.sh."""


def installed(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def versions() -> dict[str, str | None]:
    packages = ("pytest-etdebug", "executorch", "torch")
    return {package: installed(package) for package in packages} | {"python": platform.python_version()}


def untested_pair() -> str | None:
    executorch, torch = (installed(package) or "(not installed)" for package in ("executorch", "torch"))
    if (executorch.partition("+")[0], torch.partition("+")[0]) in TESTED_PAIRS:
        return None
    tested = ", ".join(f"{ours} with {theirs}" for ours, theirs in TESTED_PAIRS)
    return f"executorch {executorch} with torch {torch} is an untested pair (tested: {tested})"
