"""Turns whatever was given as ``backend=`` into a Backend."""

import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from executorch.exir.backend.partitioner import Partitioner

from pytest_etdebug._util.errors import ETDebugError, describe
from pytest_etdebug._util.quiet import importing
from pytest_etdebug._util.references import is_reference, resolve
from pytest_etdebug.data.case import PRESETS, Backend, as_tuple, preset_name


@dataclass(frozen=True)
class FlowBackend(Backend):
    """An ExecuTorch ``TestFlow``, whose tester quantizes, exports and lowers."""

    flow: Any = None


def _load(module: str) -> Any:
    return importlib.import_module(f"executorch.backends.{module}")


def _xnnpack(name: str, *, dynamic: bool | None = None) -> Backend:
    partitioner = _load("xnnpack.partition.xnnpack_partitioner").XnnpackPartitioner
    if dynamic is None:
        return Backend(name, partitioner=partitioner)
    quantizers = _load("xnnpack.quantizer.xnnpack_quantizer")
    config = quantizers.get_symmetric_quantization_config(is_per_channel=True, is_dynamic=dynamic)
    return Backend(name, partitioner=partitioner, quantizer=lambda: quantizers.XNNPACKQuantizer().set_global(config))


def _vulkan(name: str) -> Backend:
    return Backend(name, partitioner=_load("vulkan.partitioner.vulkan_partitioner").VulkanPartitioner, runner="none")


def _coreml(name: str) -> Backend:
    partitioner, compiler = _load("apple.coreml.partition").CoreMLPartitioner, _load("apple.coreml.compiler")
    # The default target has neither state nor quantization.
    target = importlib.import_module("coremltools").target.iOS18
    specs = compiler.CoreMLBackend.generate_compile_specs(minimum_deployment_target=target)
    return Backend(name, partitioner=lambda: partitioner(compile_specs=specs), runner="none")


_PRESETS: dict[str, Callable[[str], Backend]] = {
    "portable": Backend,
    "xnnpack": _xnnpack,
    "xnnpack-int8-static": partial(_xnnpack, dynamic=False),
    "xnnpack-int8-dynamic": partial(_xnnpack, dynamic=True),
    "vulkan": _vulkan,
    "coreml": _coreml,
}


def as_backend(given: Any) -> Backend:
    if is_reference(given):
        given = resolve(given)
    if isinstance(given, str):
        return _preset(preset_name(given))
    if callable(given) and not isinstance(given, Partitioner):
        given = given()
    if isinstance(given, Backend):
        return given
    flows = sys.modules.get("executorch.backends.test.suite.flow")
    if flows and isinstance(given, flows.TestFlow):
        return FlowBackend(given.name, flow=given)
    members = as_tuple(given)
    if members and all(isinstance(member, Partitioner) for member in members):
        return Backend("+".join(type(member).__name__ for member in members), partitioner=members)
    raise ETDebugError(
        f"backend= takes a preset's name ({', '.join(PRESETS)}), a Partitioner, a list of them, a TestFlow or a "
        f"Backend, not {given!r}"
    )


def _preset(name: str) -> Backend:
    try:
        with importing():
            return _PRESETS[name](name)
    except ImportError as error:
        missing = f"{error.name} is missing" if error.name else describe(error)
        raise ETDebugError(f"the backend {name} is not installed: {missing}") from error


def partitioners(backend: Backend) -> list[Any]:
    """A class or a function is called for each lowering, since many partitioners keep state."""
    made = (given if isinstance(given, Partitioner) else given() for given in as_tuple(backend.partitioner))
    return [partitioner for group in made for partitioner in as_tuple(group)]


def is_delegating(backend: Backend) -> bool:
    if isinstance(backend, FlowBackend):
        return bool(backend.flow.is_delegated)
    return bool(backend.partitioner or backend.lower)
