"""An aligned snapshot of a whole sample, against a forward and a backward pass over it."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import models

from benchmarks.figure import Figure
from benchmarks.inputs import Patterns
from benchmarks.settings import Settings
from benchmarks.timing import in_turns
from lightning_neurogram import Classification
from lightning_neurogram.capture.request import Request
from lightning_neurogram.profiling.compute import set_up_alone
from lightning_neurogram.profiling.replay import replay
from recipes.vision.data import MNISTData
from recipes.vision.models import Classifier


def figures(settings: Settings) -> Iterator[Figure]:
    """On a CPU a snapshot chooses smaller batches than the loader's, for speed; so there are two baselines."""
    for name, model, loader, per_group in _cases(settings):
        request = Request(examples_per_group=per_group, add_confidence=True)
        with set_up_alone(model.to(settings.device).eval(), loader, Classification(inputs=[0]), request) as ready:
            batches = ready.sample.map(lambda batch: batch.content[0])
        bare = partial(bare_passes, model, model.get_submodule(ready.layers[0].name), device=settings.device)
        as_loaded = torch.cat(batches).split(loader.batch_size)
        loaders, own, ours = in_turns(partial(bare, as_loaded), partial(bare, batches), partial(replay, ready))
        what = f"{name}, {len(ready.sample):,} examples"
        yield Figure(what, ours, f"passes in the loader's batches of {loader.batch_size}", ours / loaders, most=1.25)
        yield Figure(what, ours, f"passes in its own, of {max(map(len, batches))}", ours / own, most=1.25)


def bare_passes(model: nn.Module, first: nn.Module, batches: Sequence[torch.Tensor], device: str) -> None:
    """Forward, and back to the first profiled layer, without the weights' gradients."""
    outputs: list[torch.Tensor] = []
    with first.register_forward_hook(lambda module, inputs, output: outputs.append(output)):
        for images in batches:
            gradient = torch.autograd.grad(model(images.to(device)).amax(1).sum(), outputs.pop())[0]
    gradient.flatten()[0].item()


def _cases(settings: Settings) -> Iterator[tuple[str, nn.Module, DataLoader, int]]:
    for name, model, placement, per_group in [
        ("MNIST CNN", Classifier((128, 128)), "plain", 200),
        ("deeper CNN", Classifier((128, 128, 128), image=(1, 56)), "shifted", 50),
    ]:
        data = MNISTData(settings.mnist, placement=placement)
        data.prepare_data()
        data.setup("test")
        yield name, model, data.val_dataloader(), per_group
    many = 1 if settings.device == "cpu" else 16
    yield "ResNet-18, 224 px", models.resnet18(num_classes=37), DataLoader(Patterns(111 * many, 37, 224), 32), 200
    yield "ResNet-50, 224 px", models.resnet50(num_classes=10), DataLoader(Patterns(60 * many, 10, 224), 32), 200
    yield "MobileNetV3, 96 px", models.mobilenet_v3_large(num_classes=20), DataLoader(Patterns(500, 20, 96), 64), 200
