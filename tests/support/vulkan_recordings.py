"""What the real Vulkan runtime logged for one small model.

To record it anew: ``PYTHONPATH=tests:examples/toy_backend python -m support.vulkan_recordings LIBRARY``
"""

import contextlib
import shutil
import sys
import tempfile
from collections import OrderedDict
from pathlib import Path

import torch
from torch import nn

from pytest_etdebug import CommandRunner, pipeline
from pytest_etdebug.data.case import Case, Settings
from pytest_etdebug.policy.policy import Policy
from support import mended_vulkan, ready_runners, wrong_vulkan
from support.models import batch_norm, ramp

FOLDER = Path(__file__).parents[1] / "recorded" / "vulkan"
LOWERINGS = {
    "stock": contextlib.nullcontext,
    "mended": mended_vulkan.mended,
    "wrong": wrong_vulkan.written_as("sigmoid", "aten.abs.default"),
}
_FILES = ["{etdump}", "{debug_buffer}", "{debug_buffer_size}"]


def model_and_inputs():
    """A fused group, a change of layout, and a tensor that only a tapped copy returns."""
    layers = OrderedDict(conv=nn.Conv2d(2, 3, 2), norm=batch_norm(3), relu=nn.ReLU(), flat=nn.Flatten())
    model = nn.Sequential(layers | OrderedDict(fc=nn.Linear(27, 4), gate=nn.Sigmoid(), tanh=nn.Tanh()))
    with torch.no_grad():
        for weight in model.parameters():
            weight.copy_(ramp(*weight.shape) / 4)
    return model.eval(), (ramp(1, 2, 4, 4),)


def replaying(name):
    return CommandRunner(["sh", "-c", 'cp "$0/${1##*/}" "$1" && cp "$0/${2##*/}" "$2"', FOLDER / name, *_FILES])


def record(library):
    runner = CommandRunner.example_runner(["env", f"LD_PRELOAD={library}", ready_runners.built("example_runner")])
    script = 'dump=$1 tensors=$2; shift 3; "$@" && cp "$dump" "$tensors" "$0"'
    for name, lowering in LOWERINGS.items():
        shutil.rmtree(FOLDER / name, ignore_errors=True)
        (FOLDER / name).mkdir(parents=True)
        keeping = CommandRunner(["sh", "-c", script, FOLDER / name, *_FILES, *runner.argv])
        with lowering(), tempfile.TemporaryDirectory() as folder:
            case = Case(*model_and_inputs(), backend="vulkan", runner=keeping)
            [method] = pipeline.check_case(case, Settings(), Policy(), Path(folder)).capture.methods
        if method.runtime_error:
            sys.exit(method.runtime_error)


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
