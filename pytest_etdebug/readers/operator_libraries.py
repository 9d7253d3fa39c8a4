"""Makes a record's operators known before it is parsed. The parser would drop an unknown one's handle, silently."""

import functools
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

import torch

from pytest_etdebug._util.errors import ETDebugError, describe
from pytest_etdebug._util.files import shown
from pytest_etdebug._util.import_strings import import_module
from pytest_etdebug._util.quiet import importing
from pytest_etdebug._util.wording import some
from pytest_etdebug.readers import internals

_OPERATOR = re.compile(
    rb'"(?:target|as_operator)\\*": \\*"(?:executorch\.exir\.dialects\.\w+\.ops|torch\.ops)\.([\w.]+)'
)
LIBRARIES = {
    "quantized_decomposed": (internals.QUANTIZED_OPERATORS, "executorch.kernels.quantized"),
    "torchao": ("torchao.quantization",),
    "llama": ("executorch.extension.llm.custom_ops.custom_ops",),
    "preprocess": ("executorch.extension.llm.custom_ops.op_tile_crop_aot",),
    "et_vk": ("executorch.backends.vulkan.custom_ops_lib",),
    "cadence": ("executorch.backends.cadence.aot.ops_registrations",),
    "cortex_m": ("executorch.backends.cortex_m.ops.operators",),
    "channels_last": ("executorch.backends.transforms.channels_last_ops",),
}


def load_operators_of(record: Path | None, imports: Sequence[str]) -> None:
    """``imports`` are the user's own modules and shared libraries."""
    for name in imports:
        try:
            torch.ops.load_library(name) if name.endswith((".so", ".dylib", ".dll")) else import_module(name)
        except OSError as error:
            raise ETDebugError(f"can't load {name}: {describe(error)}") from error
    if record is None:
        return
    with zipfile.ZipFile(record) as archive:
        graphs = (name for name in archive.namelist() if not name.endswith(("_state_dict", "_constants", "puts")))
        names = sorted({name.decode() for graph in graphs for name in _OPERATOR.findall(archive.read(graph))})
    failures = []
    for namespace in {name.partition(".")[0] for name in names if not _is_known(name)}:
        for module in LIBRARIES.get(namespace, ()):
            try:
                with importing():
                    import_module(module)
            except ETDebugError as error:
                failures.append(f" ({error})")
    if missing := [name for name in names if not _is_known(name)]:
        raise ETDebugError(
            f"the record {shown(record)} uses the unknown operator {some(missing)}{''.join(failures[:1])}. Name the "
            "module or library that defines it, with --import or, for etdebug.load, imports=."
        )


def _is_known(name: str) -> bool:
    try:
        functools.reduce(getattr, name.split("."), torch.ops)
    except (AttributeError, RuntimeError):
        return False
    return True
