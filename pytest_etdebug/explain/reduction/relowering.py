"""Lowers a smaller model as the failing model was lowered: as a case to try, and as the text of a test."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pytest_etdebug.data.case import Backend, Case
from pytest_etdebug.data.lowered import Lowered
from pytest_etdebug.explain.reduction.lowering_text import LoweringText, Part
from pytest_etdebug.explain.reduction.spelling import Imports, Unspellable


@dataclass(frozen=True)
class Relowering(ABC):
    lowered: Lowered
    text: LoweringText
    needs_a_run: bool

    @property
    def has_own_pipeline(self) -> bool:
        """Whether the user's pipeline can be called as it is, where the observed calls don't show the fault."""
        return False

    @abstractmethod
    def source(self, parts: Collection[Part], imports: Imports) -> str: ...

    @abstractmethod
    def case(self, made: Mapping[str, Any], parts: Collection[Part] | None) -> Case:
        """``made`` holds the globals of the generated source.

        If ``parts`` is ``None``, the user's own pipeline is used.
        """

    @abstractmethod
    def own_call(self, parts: Collection[Part], imports: Imports) -> str:
        """The source of the user's call of the fixture.

        An argument that can't be imported is written as ``YOUR_...``.
        """

    def test_of(self, parts: Collection[Part], imports: Imports) -> tuple[list[str], str]:
        """The definitions and the call of a test, for parts that can all be imported."""
        return [], self.own_call(parts, imports)

    def _own_passes(self, parts: Collection[Part], imports: Imports) -> str:
        passes = self.lowered.case.passes if self.lowered.case else [p.pass_object for p in self.text.passes(parts)]
        passes = passes if self.lowered.case else [inspect.unwrap(one) for one in passes]
        return ", ".join(_spelled(one, getattr(one, "__name__", type(one).__name__), imports) for one in passes)


class PassesAlone(Relowering):
    def source(self, parts: Collection[Part], imports: Imports) -> str:
        return self.text.source_of_passes(parts, imports)

    def case(self, made: Mapping[str, Any], parts: Collection[Part] | None) -> Case:
        passes = tuple(part.pass_object for part in self.text.passes(parts or ()))
        return Case(made["model"], made["inputs"], passes=passes, tolerance=self.lowered.tolerance)

    def own_call(self, parts: Collection[Part], imports: Imports) -> str:
        return f"check_passes(model, inputs, [{self._own_passes(parts, imports)}])"


class WholeLowering(Relowering):
    @property
    def has_own_pipeline(self) -> bool:
        return self.lowered.case is not None

    def source(self, parts: Collection[Part], imports: Imports) -> str:
        return self.text.source(parts, imports)

    def case(self, made: Mapping[str, Any], parts: Collection[Part] | None) -> Case:
        lowered = self.lowered
        runner = lowered.runner if self.needs_a_run else "none"
        small = Case(made["model"], made["inputs"], runner=runner, tolerance=lowered.tolerance)
        if parts is None and lowered.case is not None:
            backend = replace(lowered.backend, quantizer=None)  # the cut is quantized already
            return replace(small, backend=backend, passes=lowered.case.passes)
        runtime = {name: getattr(lowered.backend, name) for name in ("libraries", "delegate_id", "ignore_ids")}
        return replace(small, backend=Backend("reduced", lower_module=made["lower"], **runtime))

    def own_call(self, parts: Collection[Part], imports: Imports) -> str:
        case, passes = self.lowered.case, self._own_passes(parts, imports)
        backend = _spelled(case.backend, "BACKEND", imports) if case else "YOUR_BACKEND"
        return f"check(model, inputs, backend={backend}{passes and f', passes=[{passes}]'}, snapshot=False)"

    def test_of(self, parts: Collection[Part], imports: Imports) -> tuple[list[str], str]:
        imports.lines.add("from pytest_etdebug import Backend")
        libraries = [str(path) for path in self.lowered.backend.libraries] if self.needs_a_run else []
        backend = f'Backend("reduced", lower_module=lower{f", libraries={libraries}" * bool(libraries)})'
        runner = "" if self.needs_a_run else ', runner="none"'
        return [self.source(parts, imports)], f"check(model, inputs, backend={backend}{runner}, snapshot=False)"


def _spelled(value: Any, name: str, imports: Imports) -> str:
    try:
        return imports.literal(value)
    except Unspellable:
        return f"YOUR_{name}"
