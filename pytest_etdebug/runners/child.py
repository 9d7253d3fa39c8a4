"""The child process of the local runner. It stands apart from ``capture`` so that a spawned child imports little."""

import ctypes
import json
import sys
from pathlib import Path
from typing import Any


def execute(job_path: Path) -> None:
    """Run the job, noting each stage in the status file first, since the runtime may abort in any of them."""
    job = json.loads(job_path.read_text())

    def report(stage: str, **details: Any) -> None:
        Path(job["status"]).write_text(json.dumps({"stage": stage, **details}))

    stage = "start"
    try:
        report(stage)
        import torch
        from executorch.runtime import Runtime

        # The parent's OpenMP threads don't exist after a fork, and waiting for them never ends.
        torch.set_num_threads(1)
        runtime = Runtime.get()
        if job["quantized"]:
            import executorch.kernels.quantized  # noqa: F401
        for library in job["libraries"]:
            ctypes.CDLL(library, mode=ctypes.RTLD_GLOBAL)
        registry = runtime.backend_registry
        registered = registry.registered_backend_names
        if missing := [name for name in job["backends"] if not (name in registered and registry.is_available(name))]:
            report("refused", missing=missing, available=[name for name in registered if registry.is_available(name)])
            return

        report(stage := "load")
        # The program must outlive its method, and serves for one dump only.
        program = runtime.load_program(
            Path(job["pte"]).read_bytes(), enable_etdump=True, debug_buffer_size=job["debug_buffer_size"], **job["data"]
        )
        method = program.load_method(job["method"])
        report(stage := "execute")
        outputs = method.execute(torch.load(job["inputs"], weights_only=True))
        torch.save(list(outputs), job["outputs"])
        report(stage := "dump")
        program.write_etdump_result_to_file(job["etdump"], job["debug_buffer"])
        report("done")
    except Exception as error:
        report(stage, error=f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    execute(Path(sys.argv[1]))
