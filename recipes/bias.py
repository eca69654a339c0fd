"""python -m recipes.bias --config configs/bias.yaml --images FOLDER --attributes LABELS.csv"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.loggers import TensorBoardLogger
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import models

from lightning_neurogram import Classification, Metadata, Neurogram, NeurogramError, load_run
from recipes.command import run
from recipes.vision.attributes import read_attributes


def analyse(
    images: Path,
    attributes: Path,
    model: str = "vgg16",
    columns: list[str] | None = None,
    layers: list[str] | None = None,
    examples_per_group: int = 500,
    logdir: str = "lightning_logs/bias",
) -> None:
    """Shows which layers of a pretrained model encode which attributes of its images.

    Args:
        images: The folder that the table's file names start from.
        attributes: A CSV with a column "file", and a column for each attribute.
        model: A torchvision model's name, or "timm/" and a timm model's.
        columns: The attributes to group by; by default all. The sample is even over the first.
        layers: By default, a few spread over the depth.
        examples_per_group: For each value of the first attribute.
        logdir: Where TensorBoard finds the maps.
    """
    paths, values = read_attributes(attributes, images)
    chosen = [name.casefold() for name in columns or values]
    if missing := [name for name in chosen if name not in values]:
        raise NeurogramError(f"{attributes} has no column {missing[0]!r}. It has: {', '.join(values)}.")
    network, transform = pretrained(model)
    groups: list[Any] = [Metadata(name, lambda batch, name=name: batch[1][name]) for name in chosen]  # type: ignore[misc]
    data = DataLoader(AttributedImages(paths, values, transform), 32)
    callback = Neurogram(data, layers, [*groups, "random"], examples_per_group, task=Classification([0]), strict=True)
    logger = TensorBoardLogger(logdir, name="")
    trainer = Trainer(devices=1, logger=logger, callbacks=[callback], limit_test_batches=1, enable_progress_bar=False)
    trainer.test(Frozen(network), data, verbose=False)
    findings = [finding for finding in load_run(logger.log_dir).findings if finding.kind == "encoded_attribute"]
    print("\n".join(map(str, findings)) or "No layer tells these attributes' groups apart better than random ones.")


def pretrained(name: str) -> tuple[nn.Module, Callable[[Image.Image], Tensor]]:
    """A model with its published weights, and the preprocessing that they were trained with."""
    try:
        if name.startswith("timm/"):
            import timm

            network = timm.create_model(f"hf-hub:{name}", pretrained=True)
            return network, timm.data.create_transform(**timm.data.resolve_model_data_config(network))
        weights = models.get_model_weights(name).DEFAULT
        return models.get_model(name, weights=weights), weights.transforms()
    except ModuleNotFoundError as error:
        raise NeurogramError(f"{name} needs timm. Install it with: pip install timm") from error
    except (OSError, ValueError, RuntimeError) as error:
        raise NeurogramError(f"Cannot load the pretrained model {name!r}: {error}") from error


class AttributedImages(Dataset):
    def __init__(self, paths: list[Path], values: dict[str, list[str]], transform: Callable) -> None:
        self.paths, self.values, self.transform = paths, values, transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Tensor, dict[str, str]]:
        try:
            with Image.open(self.paths[index]) as image:
                pixels = self.transform(ImageOps.exif_transpose(image).convert("RGB"))
        except OSError as error:
            raise NeurogramError(f"Cannot read the image {self.paths[index]}: {error}.") from error
        return pixels, {name: column[index] for name, column in self.values.items()}


class Frozen(LightningModule):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.net = network

    def test_step(self, batch: Any, batch_idx: int) -> None:
        """Nothing is scored: the snapshot is the whole test."""


if __name__ == "__main__":
    run(analyse)
