"""How much of XNNPACK's time `etdebug profile` gives a layer, and how near its total is to the time without tracing.

    python bench/profiling.py [resnet-50] [distilgpt2]

It downloads the models from Hugging Face. The times are wall-clock ones, so it needs an idle machine.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

CALLS = 20
INPUTS = {
    "resnet-50": lambda: torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0)),
    "distilgpt2": lambda: torch.arange(1000, 1032).view(1, 32),
}


class Logits(torch.nn.Module):
    def __init__(self, model, **options):
        super().__init__()
        self.model, self.options = model, options

    def forward(self, x):
        return self.model(x, **self.options).logits


def export(name):
    import transformers
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    if name == "resnet-50":
        model = Logits(transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50"))
    else:
        model = Logits(transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), use_cache=False)
    program = torch.export.export(model.eval(), (INPUTS[name](),))
    to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()]).to_executorch()


def call_times(pte, name):
    """Traced and untraced calls take turns, so that both meet the same load."""
    from executorch.runtime import Runtime

    programs = [Runtime.get().load_program(pte.read_bytes(), enable_etdump=traced) for traced in (False, True)]
    methods, times, inputs = [program.load_method("forward") for program in programs], ([], []), (INPUTS[name](),)
    for _ in range(CALLS + 1):
        for method, own in zip(methods, times, strict=True):
            started = time.perf_counter()
            method.execute(inputs)
            own.append((time.perf_counter() - started) * 1000)
    return [statistics.median(own[1:]) for own in times]


def measure(name, folder):
    command = [sys.executable, "-m", "pytest_etdebug.cli", "profile", "--keep", folder, __file__, "--export", name]
    subprocess.run(command, check=True)
    [table] = json.loads((folder / "layers.json").read_text())["programs"][0]["tables"]
    inner = [row for row in table["rows"] if row["backend"] and row["time"] and row["name"] != "(delegate's overhead)"]
    # A delegate whose events belong to no node is one row for all its operators, which places nothing.
    placed = [row for row in inner if row["module"] and row["source"] and len(row["operators"]) <= 6]
    share = sum(row["time"] for row in placed) / sum(row["time"] for row in inner)
    untraced, traced = call_times(folder / "program-1" / "model.pte", name)
    print(
        f"{name}: {share:.1%} of the delegates' inner time has a module and a line; profile's total is "
        f"{table['total']:.1f} ms, {table['total'] / untraced:.2f} times the {untraced:.1f} ms without tracing; "
        f"taking turns, traced calls take {traced / untraced:.2f} times as long"
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--export"]:
        export(sys.argv[2])
    else:
        for chosen in sys.argv[1:] or INPUTS:
            with tempfile.TemporaryDirectory() as temporary:
                measure(chosen, Path(temporary))
