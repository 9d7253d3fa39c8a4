from importlib import import_module
from typing import Any

from pytest_etdebug.backends.preset import Preset, backend_module


def _is_placeholder(logged: int | str) -> bool:
    """Its map has ids of the form output:operator. An operator that is not in it is logged by its output alone."""
    return ":" not in str(logged)


def _coreml() -> dict[str, Any]:
    partitioner = backend_module("apple.coreml.partition").CoreMLPartitioner
    compiler = backend_module("apple.coreml.compiler")
    # The default target has neither state nor quantization.
    target = import_module("coremltools").target.iOS18
    specs = compiler.CoreMLBackend.generate_compile_specs(minimum_deployment_target=target)
    return {"partitioner": lambda: partitioner(compile_specs=specs)}


PRESETS = {
    "coreml": Preset(
        _coreml,
        needs=("coremltools",),
        install="pip install coremltools",
        ids={"ignore_ids": _is_placeholder},
        backend_id="CoreMLBackend",
    )
}
