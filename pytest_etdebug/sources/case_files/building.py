"""Imports a case's model and generates its inputs, both under the case's seed."""

import contextlib
import inspect
import random
from collections.abc import Iterator
from typing import Any

from pytest_etdebug._util import frameworks  # noqa: F401  (imports torch quietly)

# isort: split
import numpy
import torch

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug._util.quiet import contained
from pytest_etdebug._util.references import resolve
from pytest_etdebug._util.yaml_files import YAMLError
from pytest_etdebug.lowering.export import own_random_state, stage
from pytest_etdebug.sources.case_files.specs import CaseSpec, DimSpec, Reference, TensorSpec


def check_arguments(spec: CaseSpec, backend: str | Reference) -> dict[str, Any]:
    """The arguments of ``etdebug.check``."""
    with contained(), own_random_state():
        return _Builder(spec).arguments(backend)


class _Builder:
    def __init__(self, spec: CaseSpec) -> None:
        self._spec = spec
        self._generator = torch.Generator().manual_seed(spec.seed)
        self._dimensions: dict[str, Any] = {}

    def arguments(self, backend: str | Reference) -> dict[str, Any]:
        spec = self._spec
        for seed in (torch.manual_seed, random.seed, numpy.random.seed):
            seed(spec.seed)
        model, own_inputs = self._model()
        passes = [(reference, self._import(reference)) for reference in spec.passes]
        return {
            "model": model,
            "inputs": own_inputs if spec.inputs is None else self._made(spec.inputs),
            "kwargs": self._made(spec.kwargs),
            "dynamic_shapes": self._made(spec.dynamic_shapes),
            "backend": self._import(backend) if isinstance(backend, Reference) else backend,
            "passes": [self._call(reference, p) if isinstance(p, type) else p for reference, p in passes],
            "runner": self._made(spec.runner),
            "allow": spec.allow,
            "rtol": spec.rtol,
            "atol": spec.atol,
            "snapshot": spec.snapshot,
        }

    @contextlib.contextmanager
    def _at(self, line: int, doing: str) -> Iterator[None]:
        try:
            with stage(doing):
                yield
        except ETDebugError as error:
            raise YAMLError(self._spec.path, line, str(error)) from error

    def _import(self, reference: Reference) -> Any:
        with self._at(reference.line, "importing"):
            return resolve(reference.text)

    def _call(self, reference: Reference, function: Any, arguments: Any = ()) -> Any:
        with self._at(reference.line, f"calling {reference.text}"):
            return function(**arguments) if isinstance(arguments, dict) else function(*arguments)

    def _model(self) -> tuple[Any, Any]:
        spec = self._spec
        model = self._import(spec.model)
        if callable(model) and not isinstance(model, torch.nn.Module | torch.export.ExportedProgram):
            model = self._call(spec.model, model, spec.args)
        elif spec.args:
            raise YAMLError(spec.path, spec.model.line, f"args are given, and {spec.model.text} is already made")
        return model if isinstance(model, tuple) and len(model) == 2 else (model, ())

    def _made(self, value: Any) -> Any:
        if isinstance(value, Reference):
            found = self._import(value)
            return self._call(value, found) if inspect.isfunction(found) else found
        if isinstance(value, TensorSpec):
            with self._at(value.line, "generating the tensor"):
                return self._tensor(value)
        if isinstance(value, DimSpec):
            with self._at(self._spec.line, "reading dynamic_shapes"):
                return self._dimension(value)
        if isinstance(value, dict):
            return {key: self._made(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return (tuple if isinstance(value, tuple) else list)(map(self._made, value))
        return value

    def _tensor(self, spec: TensorSpec) -> Any:
        dtype, generator = getattr(torch, spec.dtype), self._generator
        if spec.values is not None:
            tensor = torch.tensor(spec.values, dtype=dtype).reshape(spec.shape)
        elif spec.fill is not None:
            tensor = torch.full(spec.shape, spec.fill, dtype=dtype)
        elif not dtype.is_floating_point and not dtype.is_complex:
            low = int(spec.low or 0)
            high = low + 2 if spec.high is None else int(spec.high)
            tensor = torch.randint(low, high, spec.shape, generator=generator, dtype=dtype)
        elif spec.low is None and spec.high is None:
            tensor = torch.randn(spec.shape, generator=generator, dtype=dtype)
        else:
            start = spec.low or 0.0
            end = start + 1 if spec.high is None else spec.high
            tensor = torch.empty(spec.shape, dtype=dtype).uniform_(start, end, generator=generator)
        return tensor.contiguous(memory_format=torch.channels_last) if spec.channels_last else tensor

    def _dimension(self, spec: DimSpec) -> Any:
        if spec == DimSpec():
            return torch.export.Dim.AUTO
        name = spec.name or f"dim{len(self._dimensions)}"
        if name not in self._dimensions:
            self._dimensions[name] = torch.export.Dim(name, min=spec.min, max=spec.max)
        return self._dimensions[name]
