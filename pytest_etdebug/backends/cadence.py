from typing import Any

from pytest_etdebug.backends.preset import Preset, backend_module


def _cadence() -> dict[str, Any]:
    compiler = backend_module("cadence.aot.compiler")

    def lower(model: Any, inputs: tuple[Any, ...]) -> Any:
        # ExecuTorch's verifier extends these lists with themselves, so that each lowering would take twice as long.
        lists = [(own, list(own)) for name, own in vars(compiler).items() if name.startswith("TO_EDGE_")]
        try:
            return compiler.export_to_executorch_gen_etrecord(model, inputs)
        finally:
            for own, before in lists:
                own[:] = before

    return {"lower_module": lower, "delegates": False}


PRESETS = {"cadence": Preset(_cadence, python=(3, 12))}
