from functools import partial
from importlib import import_module
from typing import Any

from pytest_etdebug.backends.preset import Preset, backend_module


def _tosa() -> dict[str, Any]:
    spec = backend_module("arm.tosa.compile_spec").TosaCompileSpec
    partitioner = backend_module("arm.tosa.partitioner").TOSAPartitioner
    return {"partitioner": lambda: partitioner(spec("TOSA-1.0+FP")), "compile_config": _unverified()}


def _ethos_u() -> dict[str, Any]:
    ethos, quantizers = backend_module("arm.ethosu"), backend_module("arm.quantizer")
    spec, config = partial(ethos.EthosUCompileSpec, "ethos-u85-128"), quantizers.get_symmetric_quantization_config
    return {
        "partitioner": lambda: ethos.EthosUPartitioner(spec()),
        "quantizer": lambda: quantizers.EthosUQuantizer(spec()).set_global(config()),
        "compile_config": _unverified(),
    }


def _unverified() -> Any:
    """As Arm's own compiler script lowers."""
    return import_module("executorch.exir").EdgeCompileConfig(_check_ir_validity=False)


def _cortex_m() -> dict[str, Any]:
    return {"flow": backend_module("test.suite.flows.cortex_m").CORTEX_M_TEST_FLOW, "delegates": False}


_arm = partial(Preset, needs=("tosa_serializer", "ethosu"), install="pip install 'executorch[ethos-u]'")
PRESETS = {
    "tosa": _arm(_tosa, backend_id="TOSABackend"),
    "ethos-u": _arm(_ethos_u, backend_id="EthosUBackend"),
    "cortex-m": _arm(_cortex_m),
}
