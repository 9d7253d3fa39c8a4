import os
from importlib import import_module
from pathlib import Path
from typing import Any

from pytest_etdebug.backends.preset import Preset, backend_module


def _openvino() -> dict[str, Any]:
    # The wheel's runtime opens this library by name, which the loader does not find inside the package.
    package = Path(import_module("openvino").__file__ or "").parent
    for library in sorted(package.glob("libs/libopenvino_c.so*"))[:1]:
        os.environ.setdefault("OPENVINO_LIB_PATH", str(library))
    # On a CPU with bfloat16 it would compute in that, which the tolerance of float32 does not allow.
    os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX2")
    partitioner = backend_module("openvino.partitioner").OpenvinoPartitioner
    spec = import_module("executorch.exir.backend.compile_spec_schema").CompileSpec
    return {"partitioner": lambda: partitioner([spec("device", b"CPU")])}


_INSTALL = "pip install 'executorch[openvino]' nncf==3.1.0"
PRESETS = {"openvino": Preset(_openvino, runs_locally=True, needs=("openvino", "nncf"), install=_INSTALL)}
