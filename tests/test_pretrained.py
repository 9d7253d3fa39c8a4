"""Pretrained models from Hugging Face. examples/test_resnet.py has ResNet-50."""

import pytest
import torch
from support.verdicts import errors

pytestmark = [pytest.mark.slow, pytest.mark.downloads]


class LastState(torch.nn.Module):
    def __init__(self, model, **options):
        super().__init__()
        self.model, self.options = model, options

    def forward(self, tokens):
        return self.model(tokens, **self.options).last_hidden_state


@pytest.mark.parametrize("backend", ["portable", "xnnpack"])
@pytest.mark.parametrize(
    ("name", "options"),
    [("distilbert/distilbert-base-uncased", {}), ("distilbert/distilgpt2", {"use_cache": False})],
    ids=["distilbert", "distilgpt2"],
)
def test_language_model(etdebug, name, options, backend):
    import transformers

    model = LastState(transformers.AutoModel.from_pretrained(name), **options)
    run = etdebug.run(model, (torch.tensor([[101, 7592, 1010, 2088, 999, 2009, 2003, 102]]),), backend=backend)

    assert errors(run) == []
    assert run.coverage.resolved == 1
    assert run.coverage.values > 0.63
    assert backend == "portable" or run.coverage.inside > 0.9
