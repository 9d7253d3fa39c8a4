"""Imports a case's model and generates its inputs, both under the case's seed."""

import contextlib
import inspect
import random
from collections.abc import Iterator
from typing import Any

import numpy
import torch

from pytest_etdebug._util.errors import ETDebugError
from pytest_etdebug._util.import_strings import resolve
from pytest_etdebug.case_files.case_reader import CaseSpec
from pytest_etdebug.case_files.case_schema import CallKeys
from pytest_etdebug.case_files.inputs import Dimension, InputSpec
from pytest_etdebug.case_files.scalars import ImportString
from pytest_etdebug.data.calls import Call
from pytest_etdebug.lowering.export import stage


def check_arguments(spec: CaseSpec, backend: str | ImportString) -> dict[str, Any]:
    """The arguments of ``etdebug.check``. This seeds the global random generators."""
    return _Builder(spec).arguments(backend)


class _Builder:
    def __init__(self, spec: CaseSpec) -> None:
        self._spec = spec
        self._generator = torch.Generator().manual_seed(spec.keys.seed)
        self._dimensions: dict[str, Any] = {}

    def arguments(self, backend: str | ImportString) -> dict[str, Any]:
        spec, keys = self._spec, self._spec.keys
        reference = self._model("reference")[0] if keys.reference else None
        model, own_inputs = self._model("model")
        passes = [self._pass(reference, position) for position, reference in enumerate(keys.passes)]
        inputs = tuple(keys.inputs) if isinstance(keys.inputs, list) else keys.inputs
        position = spec.backends.index(backend) if backend in spec.backends else None
        return {
            "model": model,
            "inputs": own_inputs if inputs is None else self._made(inputs, "inputs"),
            "kwargs": self._made(keys.kwargs, "kwargs"),
            "dynamic_shapes": self._made(_by_argument(keys.dynamic_shapes), "dynamic_shapes"),
            "backend": self._import(backend, "backends", position) if isinstance(backend, ImportString) else backend,
            "passes": passes,
            "runner": self._made(spec.runner(), "runner"),
            "allow": keys.allow,
            "rtol": keys.rtol,
            "atol": keys.atol,
            "max_error": keys.max_error,
            "reference": reference,
            "calls": self._made(keys.calls, "calls"),
            "snapshot": keys.snapshot,
        }

    @contextlib.contextmanager
    def _at(self, doing: str, *keys: object) -> Iterator[None]:
        try:
            with stage(doing):
                yield
        except ETDebugError as error:
            raise self._spec.mistake(str(error), *keys) from error

    def _import(self, reference: Any, *keys: object) -> Any:
        with self._at("importing", *keys):
            return resolve(reference.text)

    def _pass(self, reference: ImportString, position: int) -> Any:
        found = self._import(reference, "passes", position)
        with self._at(f"calling {reference}", "passes", position):
            return found() if isinstance(found, type) else found

    def _model(self, key: str) -> tuple[Any, Any]:
        for seed in (torch.manual_seed, random.seed, numpy.random.seed):
            seed(self._spec.keys.seed)
        reference, args = getattr(self._spec.keys, key), self._spec.keys.args
        model = self._import(reference, key)
        if callable(model) and not isinstance(model, torch.nn.Module | torch.export.ExportedProgram):
            with self._at(f"calling {reference}", key):
                model = model(**args) if isinstance(args, dict) else model(*args)
        elif args:
            raise self._spec.mistake(f"args are given, and {reference} is already made", key)
        return model if isinstance(model, tuple) and len(model) == 2 else (model, ())

    def _made(self, value: Any, *keys: object) -> Any:
        if isinstance(value, ImportString):
            found = self._import(value, *keys)
            with self._at(f"calling {value}", *keys):
                return found() if inspect.isfunction(found) else found
        if isinstance(value, InputSpec):
            if value.container is not None:
                return self._made(value.container, *keys, type(value.container).__name__)
            with self._at("generating the tensor", *keys):
                return self._tensor(value)
        if isinstance(value, CallKeys):
            return Call(
                self._made(value.inputs, *keys, "inputs"), self._made(value.kwargs, *keys, "kwargs"), value.method
            )
        if isinstance(value, Dimension):
            with self._at("reading dynamic_shapes", *keys):
                return self._dimension(value)
        if isinstance(value, dict):
            return {key: self._made(item, *keys, key) for key, item in value.items()}
        if isinstance(value, list | tuple):
            members = [self._made(item, *keys, position) for position, item in enumerate(value)]
            return tuple(members) if isinstance(value, tuple) else members
        return value

    def _tensor(self, spec: InputSpec) -> Any:
        dtype, generator = getattr(torch, spec.element_type), self._generator
        if spec.values is not None:
            tensor = torch.tensor(spec.values, dtype=dtype).reshape(spec.sizes)
        elif spec.fill is not None:
            tensor = torch.full(spec.sizes, spec.fill, dtype=dtype)
        elif not dtype.is_floating_point and not dtype.is_complex:
            low = int(spec.low or 0)
            high = low + 2 if spec.high is None else int(spec.high)
            tensor = torch.randint(low, high, spec.sizes, generator=generator, dtype=dtype)
        elif spec.low is None and spec.high is None:
            tensor = torch.randn(spec.sizes, generator=generator, dtype=dtype)
        else:
            start = spec.low or 0.0
            end = start + 1 if spec.high is None else spec.high
            tensor = torch.empty(spec.sizes, dtype=dtype).uniform_(start, end, generator=generator)
        return tensor.contiguous(memory_format=torch.channels_last) if spec.channels_last else tensor

    def _dimension(self, spec: Dimension) -> Any:
        if spec == Dimension():
            return torch.export.Dim.AUTO
        name = spec.name or f"dim{len(self._dimensions)}"
        if name not in self._dimensions:
            self._dimensions[name] = torch.export.Dim(name, min=spec.min, max=spec.max)
        return self._dimensions[name]


def _by_argument(shapes: Any) -> Any:
    """As ``torch.export.export`` takes them: a tuple by position, or a mapping by name."""
    one_tensor = isinstance(shapes, dict) and all(isinstance(key, int) for key in shapes)
    return (shapes,) if one_tensor else tuple(shapes) if isinstance(shapes, list) else shapes
