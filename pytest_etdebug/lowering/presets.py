"""The backends that go by a name. Nothing is imported until one is used."""

import importlib
import importlib.util
import json
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from pytest_etdebug._util.errors import ETDebugError, describe, unknown
from pytest_etdebug._util.quiet import importing
from pytest_etdebug.data.case import Backend


@dataclass(frozen=True)
class Preset:
    arguments: Callable[[], dict[str, Any]]
    """Those of ``Backend`` that say how to lower."""
    runs_locally: bool = False
    needs: tuple[str, ...] = ()
    """Top-level modules that ExecuTorch does not install."""
    install: str = ""
    python: tuple[int, int] = (3, 11)
    ids: Mapping[str, Any] = field(default_factory=dict)
    """The arguments of ``Backend`` that say how its runtime logs ids."""


def _load(module: str) -> Any:
    return importlib.import_module(f"executorch.backends.{module}")


def _xnnpack(*, dynamic: bool | None = None) -> dict[str, Any]:
    arguments = {"partitioner": _load("xnnpack.partition.xnnpack_partitioner").XnnpackPartitioner}
    if dynamic is None:
        return arguments
    quantizers = _load("xnnpack.quantizer.xnnpack_quantizer")
    config = quantizers.get_symmetric_quantization_config(is_per_channel=True, is_dynamic=dynamic)
    return arguments | {"quantizer": lambda: quantizers.XNNPACKQuantizer().set_global(config)}


def _vulkan_node_id(logged: int | str) -> int | None:
    """A shader is logged as JSON. It has no operator if it only moves data."""
    try:
        return int(json.loads(str(logged))["operator"]["delegate_node_id"])
    except (ValueError, LookupError, TypeError):
        return None


def _is_vulkans_own(logged: int | str) -> bool:
    text = str(logged)
    return text.startswith("ETVK_") or (text.startswith("{") and _vulkan_node_id(text) is None)


def _is_core_mls_placeholder(logged: int | str) -> bool:
    """Its map has ids of the form output:operator. An operator that is not in it is logged by its output alone."""
    return ":" not in str(logged)


def _coreml() -> dict[str, Any]:
    partitioner, compiler = _load("apple.coreml.partition").CoreMLPartitioner, _load("apple.coreml.compiler")
    # The default target has neither state nor quantization.
    target = importlib.import_module("coremltools").target.iOS18
    specs = compiler.CoreMLBackend.generate_compile_specs(minimum_deployment_target=target)
    return {"partitioner": lambda: partitioner(compile_specs=specs)}


def _tosa() -> dict[str, Any]:
    spec = _load("arm.tosa.compile_spec").TosaCompileSpec
    partitioner = _load("arm.tosa.partitioner").TOSAPartitioner
    return {"partitioner": lambda: partitioner(spec("TOSA-1.0+FP")), "compile_config": _unverified()}


def _ethos_u() -> dict[str, Any]:
    ethos, quantizers = _load("arm.ethosu"), _load("arm.quantizer")
    spec, config = partial(ethos.EthosUCompileSpec, "ethos-u85-128"), quantizers.get_symmetric_quantization_config
    return {
        "partitioner": lambda: ethos.EthosUPartitioner(spec()),
        "quantizer": lambda: quantizers.EthosUQuantizer(spec()).set_global(config()),
        "compile_config": _unverified(),
    }


def _unverified() -> Any:
    """As Arm's own compiler script lowers."""
    return importlib.import_module("executorch.exir").EdgeCompileConfig(_check_ir_validity=False)


def _cortex_m() -> dict[str, Any]:
    return {"flow": _load("test.suite.flows.cortex_m").CORTEX_M_TEST_FLOW, "delegates": False}


def _cadence() -> dict[str, Any]:
    compiler = _load("cadence.aot.compiler")

    def lower(model: Any, inputs: tuple[Any, ...]) -> Any:
        # ExecuTorch's verifier extends these lists with themselves, so that each lowering would take twice as long.
        lists = [(own, list(own)) for name, own in vars(compiler).items() if name.startswith("TO_EDGE_")]
        try:
            return compiler.export_to_executorch_gen_etrecord(model, inputs)
        finally:
            for own, before in lists:
                own[:] = before

    return {"lower_module": lower, "delegates": False}


def _openvino() -> dict[str, Any]:
    # The wheel's runtime opens this library by name, which the loader does not find inside the package.
    package = Path(importlib.import_module("openvino").__file__ or "").parent
    for library in sorted(package.glob("libs/libopenvino_c.so*"))[:1]:
        os.environ.setdefault("OPENVINO_LIB_PATH", str(library))
    # On a CPU with bfloat16 it would compute in that, which the tolerance of float32 does not allow.
    os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX2")
    partitioner = _load("openvino.partitioner").OpenvinoPartitioner
    spec = importlib.import_module("executorch.exir.backend.compile_spec_schema").CompileSpec
    return {"partitioner": lambda: partitioner([spec("device", b"CPU")])}


_VULKAN_IDS = {"delegate_id": _vulkan_node_id, "ignore_ids": _is_vulkans_own}
_ARM: dict[str, Any] = {"needs": ("tosa_serializer", "ethosu"), "install": "pip install 'executorch[ethos-u]'"}
PRESETS = {
    "portable": Preset(dict, runs_locally=True),
    "xnnpack": Preset(_xnnpack, runs_locally=True),
    "xnnpack-int8-static": Preset(partial(_xnnpack, dynamic=False), runs_locally=True),
    "xnnpack-int8-dynamic": Preset(partial(_xnnpack, dynamic=True), runs_locally=True),
    "vulkan": Preset(
        lambda: {"partitioner": _load("vulkan.partitioner.vulkan_partitioner").VulkanPartitioner}, ids=_VULKAN_IDS
    ),
    "webgpu": Preset(lambda: {"partitioner": _load("webgpu.partitioner.partitioner").WebGPUPartitioner}),
    "coreml": Preset(
        _coreml, needs=("coremltools",), install="pip install coremltools", ids={"ignore_ids": _is_core_mls_placeholder}
    ),
    "tosa": Preset(_tosa, **_ARM),
    "ethos-u": Preset(_ethos_u, **_ARM),
    "cortex-m": Preset(_cortex_m, **_ARM),
    "cadence": Preset(_cadence, python=(3, 12)),
    "openvino": Preset(
        _openvino,
        runs_locally=True,
        needs=("openvino", "nncf"),
        install="pip install 'executorch[openvino]' nncf==3.1.0",
    ),
}
_PRESET_BY_BACKEND_ID = {"VulkanBackend": "vulkan", "CoreMLBackend": "coreml"}


def preset_name(name: str) -> str:
    spelled = name.strip().lower().replace("_", "-")
    if spelled not in PRESETS:
        raise ETDebugError(unknown("backend", name, PRESETS) + " For your own, give module:attribute.")
    return spelled


def why_unavailable(name: str) -> str | None:
    preset = PRESETS[name]
    if sys.version_info < preset.python:
        return f"the backend {name} needs Python {'.'.join(map(str, preset.python))} or later"
    for module in preset.needs:
        if not (sys.modules[module] if module in sys.modules else importlib.util.find_spec(module)):
            return f"the backend {name} is not installed: {module} is missing. Run: {preset.install}"
    return None


def arguments_of(name: str) -> dict[str, Any]:
    preset = PRESETS[name]
    if reason := why_unavailable(name):
        raise ETDebugError(reason)
    try:
        with importing():
            return preset.arguments() | dict(preset.ids) | {"runner": None if preset.runs_locally else "none"}
    except ImportError as error:
        advice = f". Run: {preset.install}" if preset.install else ""
        raise ETDebugError(f"the backend {name} is not installed: {describe(error)}{advice}") from error


def backend_for(backend_ids: set[str]) -> Backend:
    """For a program that was lowered elsewhere: its name, and how its runtime logs ids."""
    known = [PRESETS[_PRESET_BY_BACKEND_ID[name]].ids for name in backend_ids if name in _PRESET_BY_BACKEND_ID]
    return Backend("+".join(sorted(backend_ids)) or "portable", **(known[0] if len(known) == 1 else {}))
