"""`Neurogram()` with no arguments, on architectures that we did not write."""

import numpy as np
import pytest
import timm
import torch
import transformers
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset
from torchvision import models

from lightning_neurogram import compute_profiles
from tests.support import Lit, assert_same_profiles, fit


def last_snapshot(model, loader):
    return fit(model=model, data=(loader, loader), max_steps=1, num_sanity_val_steps=0, logger=False)[1][1]


def photos(side):
    return DataLoader(TensorDataset(torch.randn(6, 3, side, side), torch.arange(6) % 3), 3)


@pytest.mark.parametrize(
    ("build", "last", "shape"),
    [
        (lambda: models.resnet18(num_classes=3), "layer4.1", (512, 2, 2)),
        (lambda: models.squeezenet1_1(num_classes=3), "features.12", (512, 3, 3)),
        (lambda: models.mobilenet_v3_small(num_classes=3), "classifier.1", (1024,)),
        (lambda: models.efficientnet_b0(num_classes=3), "features.8.2", (1280, 2, 2)),
        (lambda: models.densenet.DenseNet(8, (2, 2), 16, num_classes=3), "features.relu", (32, 8, 8)),
        (
            lambda: models.ConvNeXt([models.convnext.CNBlockConfig(16, None, 2)], num_classes=3),
            "features.1.1",
            (16, 16, 16),
        ),
        (lambda: models.SwinTransformer([4, 4], 12, [2], [2], [4, 4], num_classes=3), "features.1.1", (12, 16, 16)),
        (
            lambda: models.VisionTransformer(64, 16, 2, 2, 16, 32, num_classes=3),
            "encoder.layers.encoder_layer_1",
            (16, 17),
        ),
        (lambda: timm.create_model("resnet10t", num_classes=3), "layer4.0", (512, 2, 2)),
        (lambda: timm.create_model("test_vit", img_size=64, num_classes=3), "blocks.5", (64, 17)),
    ],
)
def test_image_models(build, last, shape):
    profiles = last_snapshot(Lit(build()), photos(64))
    assert 2 <= len(profiles) <= 8
    assert list(profiles)[-1] == f"net.{last}"
    assert profiles[f"net.{last}"].nap.shape == (3, *shape)
    assert not any(gate in name for name in profiles for gate in ("scale_activation", "fc1", "mlp"))


class HuggingFace(Lit):
    def forward(self, **inputs):
        return self.net(**inputs)

    def loss(self, batch):
        return self(**batch).loss


SENTENCES = ["fine", "this one is a good deal longer than the first", "no", "not bad at all", "a b c d", "so so"]


@pytest.mark.parametrize("side", ["right", "left"])
def test_distilbert_with_padded_dict_batches(side):
    def collate(examples):
        tokens = [torch.tensor([1 + ord(word[0]) % 90 for word in text.split()]) for text, _ in examples]
        ids = torch.nn.utils.rnn.pad_sequence(tokens, True, padding_side=side)
        labels = torch.tensor([label for _, label in examples])
        return transformers.BatchEncoding({"input_ids": ids, "attention_mask": (ids > 0).long(), "labels": labels})

    config = transformers.DistilBertConfig(
        vocab_size=99, dim=16, hidden_dim=32, n_heads=2, n_layers=2, id2label={0: "bad", 1: "good"}
    )
    model, data = (
        HuggingFace(transformers.DistilBertForSequenceClassification(config)),
        list(zip(SENTENCES, [0, 1] * 3, strict=True)),
    )
    profiles = last_snapshot(model, DataLoader(data, 6, collate_fn=collate))
    assert profiles.groups == ["bad", "good"]
    layer = "net.distilbert.transformer.layer.1"
    assert profiles[layer].nap.shape == (2, 16, 10)
    batch = collate(data)
    hidden = model.net.eval().distilbert(batch["input_ids"], batch["attention_mask"])[0].detach()
    means = (hidden * batch["attention_mask"][..., None]).sum(1) / batch["attention_mask"].sum(1, keepdim=True)
    np.testing.assert_allclose(profiles[layer].values[0], (means[::2].mean(0) - means[1::2].mean(0)) / 2, atol=1e-5)
    if side == "right":
        assert_same_profiles(profiles, compute_profiles(model, DataLoader(data, 1, collate_fn=collate)), 1e-4)


def test_a_hugging_face_vit():
    class Wrapper(Lit):
        def loss(self, batch):
            return F.cross_entropy(self(batch[0]).logits, batch[1])

    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 3}
    model = Wrapper(
        transformers.ViTForImageClassification(transformers.ViTConfig(image_size=64, num_labels=3, **sizes))
    )
    assert [layer.nap.shape for layer in last_snapshot(model, photos(64)).values()] == [(3, 16, 17)] * 3
