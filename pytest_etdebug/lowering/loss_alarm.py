"""A cheap look at a lowering, to tell whether watching it properly would find anything."""

import contextlib
import logging
import operator
from collections.abc import Iterator

import torch

PASS_LOGGERS = ("executorch.exir.pass_manager", "torch.fx.passes.infra.pass_manager")


class LossAlarm(logging.Filter):
    """Notices cheaply, from the pass managers' debug log, whether any pass left an operator without a handle."""

    def __init__(self) -> None:
        super().__init__()
        self.raised = False
        self._levels: dict[str, int] = {}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for logger in map(logging.getLogger, PASS_LOGGERS):
                self._levels[logger.name] = logger.getEffectiveLevel()
                stack.callback(logger.setLevel, logger.level)
                stack.callback(logger.removeFilter, self)
                logger.setLevel(logging.DEBUG)
                logger.addFilter(self)
            yield

    def filter(self, record: logging.LogRecord) -> bool:
        graph = record.args[-1] if isinstance(record.args, tuple) and record.args else None
        if isinstance(graph, torch.fx.Graph):
            nodes = (node for node in graph.nodes if node.op == "call_function" and node.target is not operator.getitem)
            handled = {bool(node.meta.get("debug_handle")) for node in nodes}
            placeholders = graph.find_nodes(op="placeholder")
            # A graph with no handle at all is a pattern, unless it is a partition that has lost its last one.
            self.raised |= False in handled and (True in handled or any("from_node" in n.meta for n in placeholders))
        return record.levelno >= self._levels[record.name]
