"""The pretrained networks that pruning is measured on, with their data."""

import csv
import tempfile
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule, seed_everything
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Subset

from benchmarks.timing import quiet_trainer
from recipes.vision.data import MNISTData

SIDE, HELD_OUT = 48, 30_000
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


class Clothes(LightningModule):
    """ImageNet's ResNet-18, for Fashion-MNIST."""

    def __init__(self) -> None:
        import timm

        super().__init__()
        self.net = timm.create_model("resnet18.a1_in1k", pretrained=True, in_chans=1, num_classes=10)

    def forward(self, images: Tensor) -> Tensor:
        return self.net(F.interpolate(images, SIDE, mode="bilinear"))

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        return F.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.Adam(self.parameters(), fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, self.trainer.max_steps)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def fine_tuned_resnet(root: str, steps: int = 400) -> tuple[nn.Module, Subset, Any]:
    """The model, the half of the training images that it has not seen, and the test images."""
    data = MNISTData(root, "fashion")
    data.setup("fit")
    seed_everything(0, verbose=False)
    model, training = Clothes(), Subset(data.train_set, range(HELD_OUT, len(data.train_set)))
    with tempfile.TemporaryDirectory() as folder:
        quiet_trainer(folder, [], logger=False, max_steps=steps).fit(model, DataLoader(training, 64, shuffle=True))
    return model.eval(), Subset(data.train_set, range(HELD_OUT)), data.test_set


class Sentences:
    """Parts of SST-2, as rows of a sentence, a tab and a label. Like lengths are neighbours, which saves padding."""

    def __init__(self, root: Path, *parts: str) -> None:
        from transformers import AutoTokenizer

        self.tokenizer, rows = AutoTokenizer.from_pretrained(DISTILBERT), []
        for part in parts:
            with (root / f"{part}.tsv").open(encoding="utf-8") as file:
                rows += csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        self.rows = [{"input_ids": self.tokenizer(text)["input_ids"], "labels": int(label)} for text, label in rows]
        self.rows.sort(key=lambda row: len(row["input_ids"]))

    def loader(self) -> DataLoader:
        return DataLoader(self.rows, 32, collate_fn=self.collate)  # type: ignore[arg-type]

    def collate(self, rows: list[dict]) -> dict[str, Tensor]:
        return dict(self.tokenizer.pad(rows, return_tensors="pt"))


def distilbert() -> nn.Module:
    from transformers import AutoModelForSequenceClassification

    return AutoModelForSequenceClassification.from_pretrained(DISTILBERT).eval()
