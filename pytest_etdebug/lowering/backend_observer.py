"""Notes each ``preprocess`` as it runs, with the graph before and after, and the nodes that it makes ids for."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from executorch.exir.backend.backend_details import BackendDetails
from executorch.exir.backend.utils import DelegateMappingBuilder

from pytest_etdebug.data.results import DelegateId
from pytest_etdebug.data.trace import Place, Preprocess, Step
from pytest_etdebug.lowering.drafts import Applied
from pytest_etdebug.lowering.pass_observer import OpenStep, PassObserver
from pytest_etdebug.lowering.patches import RAISED, Leave, Patches
from pytest_etdebug.lowering.steps import modules_in, place_of
from pytest_etdebug.readers.graphs import as_handles, describe, handle_of


@dataclass
class _OpenPreprocess(OpenStep):
    mapped_nodes: dict[DelegateId, list[tuple[torch.fx.Node, int | None]]] = field(default_factory=dict)


class BackendObserver:
    def __init__(self, patches: Patches, passes: PassObserver) -> None:
        self._patches, self._passes = patches, passes

    @property
    def _open(self) -> list[_OpenPreprocess]:
        return [step for step in self._passes.open_steps if isinstance(step, _OpenPreprocess)]

    @property
    def in_preprocess(self) -> bool:
        return bool(self._open)

    def install(self) -> None:
        self._patches.wrap(DelegateMappingBuilder, "insert_delegate_mapping_entry", self._enter_map_entry)
        self.find_backends()

    def find_backends(self) -> None:
        """A test may import or define one at any time."""
        for backend in BackendDetails.__subclasses__():
            if "preprocess" in vars(backend):
                self._patches.wrap(backend, "preprocess", partial(self._enter_preprocess, backend))

    def _enter_preprocess(self, backend: type, /, *args: Any, **kwargs: Any) -> Leave | None:
        program = next((given for given in (*args, *kwargs.values()) if modules_in(given)), None)
        if program is None:
            return None
        [before], mapped = (
            self._passes.graphs_of(program).values(),
            dict[DelegateId, list[tuple[torch.fx.Node, int | None]]](),
        )
        self._passes.open(opened := _OpenPreprocess(mapped_nodes=mapped))
        report = self._passes.reporter(inside=self._passes.open_steps[:-1])

        def leave(result: Any) -> None:
            self._passes.close()
            if result is RAISED:
                return
            # The graph that counts is the one whose nodes were mapped, with the handles that they had then.
            last = next((node.graph for nodes in reversed(mapped.values()) for node, _ in nodes), None)
            module = last.owning_module if last is not None else None
            names = {
                key: tuple(n.name for n, _ in nodes if module and n.graph is last) for key, nodes in mapped.items()
            }
            handles = {n.name: handle for nodes in mapped.values() for n, handle in nodes if n.graph is last}
            after = (
                describe(module).with_handles(handles) if module else self._passes.graphs_of(program.graph_module)[""]
            )
            place: Place = replace(place_of(backend.preprocess), name=f"{backend.__name__}.preprocess")  # type: ignore[attr-defined]
            step = Step(place, "preprocess", before, after, tuple(opened.children))
            returned = {key: as_handles(entry) for key, entry in (result.debug_handle_map or {}).items()}
            call = Preprocess(backend.__name__, step, returned, names)
            seen = OpenStep(children=[step], preprocesses=[*opened.preprocesses, call])
            report(Applied(place.name, program, None, {"": before}, {}, [], []), seen)

        return leave

    def _enter_map_entry(
        self, builder: DelegateMappingBuilder, /, nodes: Any = None, *args: Any, **kwargs: Any
    ) -> Leave | None:
        mapped = next((step.mapped_nodes for step in reversed(self._open)), None)
        if mapped is None or nodes is None:
            return None
        given = [(node, handle_of(node)) for node in (nodes if isinstance(nodes, list) else [nodes])]
        return lambda identifier: None if identifier is RAISED else mapped.update({identifier: given})
