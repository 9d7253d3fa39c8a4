"""Hears why partitioners leave operators to kernels."""

import sys
import threading
from collections import defaultdict
from typing import Any

import torch
from executorch.exir.backend import utils

from pytest_etdebug.data.trace import Reasons
from pytest_etdebug.observer.patches import Patches
from pytest_etdebug.readers.graphs import ancestor_of, op_name

_REPORTERS = (
    (utils.__name__, "WhyNoPartition", "__call__"),
    (utils.__name__, "WhyNoPartitionReporter", "report_reject"),
    ("executorch.backends.vulkan.partitioner.vulkan_partitioner", "VulkanSupportedOperators", "log_skip"),
)


class PartitionReasons(threading.local):
    def __init__(self) -> None:
        self._heard: dict[tuple[str, str], dict[str, None]] | None = None

    def start(self, patches: Patches) -> None:
        """Wraps the reporters anew at each ``to_backend``, since a partitioner may be imported at any time.

        If ExecuTorch lacks a reporter, only that partitioner's reasons are lost.
        """
        self._heard = defaultdict(dict)
        for module, kind, method in _REPORTERS:
            if method in getattr(owner := getattr(sys.modules.get(module), kind, None), "__dict__", ()):
                patches.wrap(owner, method, self._hear)

    def stop(self) -> Reasons:
        heard, self._heard = self._heard or {}, None
        return {key: "; ".join(reasons) for key, reasons in heard.items()}

    def _hear(self, reporter: Any, node: Any = None, reason: Any = "", *args: Any, **kwargs: Any) -> None:
        if self._heard is not None and isinstance(node, torch.fx.Node) and ancestor_of(node) and reason:
            self._heard[ancestor_of(node), op_name(node.target)][" ".join(str(reason).split()).rstrip(".")] = None
