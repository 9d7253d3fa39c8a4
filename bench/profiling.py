"""How much of XNNPACK's time `etdebug profile` gives a layer, and how near its total is to the time without tracing.

    python bench/profiling.py [resnet-50] [distilgpt2]

It downloads the models from Hugging Face. The times are wall-clock ones, so the last figure needs an idle machine.
"""

import csv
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


def in_turns(kept, name):
    """The median without tracing, and the table's total for traced calls that took turns with those."""
    from executorch.runtime import Runtime

    from pytest_etdebug import show

    pte, inputs, times = kept / "model.pte", (INPUTS[name](),), []
    programs = [Runtime.get().load_program(pte.read_bytes(), enable_etdump=traced) for traced in (False, True)]
    plain, traced = (program.load_method("forward") for program in programs)
    for _ in range(2 * CALLS + 1):
        traced.execute(inputs)
        started = time.perf_counter()
        plain.execute(inputs)
        times.append((time.perf_counter() - started) * 1000)
    programs[1].write_etdump_result_to_file(str(kept / "turns.etdump"), str(kept / "turns.bin"))
    show(kept / "model.etrecord", kept / "turns.etdump", pte=pte, csv=kept / "turns.csv")
    with (kept / "turns.csv").open() as file:
        return statistics.median(times[1:]), sum(float(row["ms"] or 0) for row in csv.DictReader(file))


def measure(name, folder):
    command = [sys.executable, "-m", "pytest_etdebug.cli", "profile", "--keep", folder, __file__, "--export", name]
    subprocess.run(command, check=True)
    [table] = json.loads((folder / "layers.json").read_text())["programs"][0]["tables"]
    inner = [row for row in table["rows"] if row["backend"] and row["time"] and row["name"] != "(delegate's overhead)"]
    # A delegate whose events belong to no node is one row for all its operators, which places nothing.
    placed = [row for row in inner if row["module"] and row["source"] and len(row["operators"]) <= 6]
    share = sum(row["time"] for row in placed) / sum(row["time"] for row in inner)
    untraced, total = in_turns(folder / "program-1", name)
    print(f"{name}: {share:.1%} of the delegates' inner time has a module and a line; {untraced:.1f} ms untraced")
    print(
        f"  the total is {total / untraced:.2f} times that in turns, {table['total'] / untraced:.2f} in profile's run"
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--export"]:
        export(sys.argv[2])
    else:
        for chosen in sys.argv[1:] or INPUTS:
            with tempfile.TemporaryDirectory() as temporary:
                measure(chosen, Path(temporary))
