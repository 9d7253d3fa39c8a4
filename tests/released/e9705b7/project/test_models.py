import torch
from models import MLP, Fork


def test_mlp(etdebug):
    etdebug.check(MLP(), (torch.ones(1, 4),), backend="xnnpack")


def test_two_outputs(etdebug, etdebug_snapshot):
    run = etdebug.run(Fork(), (torch.ones(2, 4),), backend="xnnpack")

    [call] = [event for event in run.from_file if event.name == "DELEGATE_CALL"]
    assert (call.backend, call.num_outs) == ("XnnpackBackend", 2)
    assert run == etdebug_snapshot
