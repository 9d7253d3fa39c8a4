"""A pretrained model, downloaded from Hugging Face. It runs under `make test-all`."""

import pytest
import torch


class Logits(torch.nn.Module):
    def __init__(self, classifier):
        super().__init__()
        self.classifier = classifier

    def forward(self, image):
        return self.classifier(image).logits


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["portable", "xnnpack"])
def test_resnet50(etdebug, backend):
    transformers = pytest.importorskip("transformers")
    model = Logits(transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50"))
    image = torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))

    etdebug.check(model, (image,), backend=backend)
