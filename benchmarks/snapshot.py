"""python -m benchmarks.snapshot --root DATA: an aligned snapshot against the bare passes over its sample."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision import models

from benchmarks.timing import in_turns
from lightning_neurogram import Classification
from lightning_neurogram.capture.profiler import Profiler
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.capture.request import Request
from lightning_neurogram.capture.runner import Runner
from recipes.command import print_table, run
from recipes.vision.data import MNISTData
from recipes.vision.models import Classifier


def cases(root: str) -> Iterator[tuple[str, nn.Module, DataLoader, int]]:
    for name, model, placement, per_group in [
        ("MNIST CNN", Classifier((128, 128)), "plain", 200),
        ("deeper CNN, shifted digits", Classifier((128, 128, 128), image=(1, 56)), "shifted", 50),
    ]:
        data = MNISTData(root, placement=placement)
        data.setup("test")
        yield name, model, data.val_dataloader(), per_group
    noise = TensorDataset(torch.randn(111, 3, 224, 224), torch.arange(111) % 37)
    yield "ResNet-18, 37 classes", models.resnet18(num_classes=37), DataLoader(noise, 32), 3


def bare_passes(model: nn.Module, first: nn.Module, batches: Sequence[torch.Tensor], device: str) -> None:
    """Forward, and back to the first profiled layer, without the weights' gradients."""
    outputs: list[torch.Tensor] = []
    with first.register_forward_hook(lambda module, inputs, output: outputs.append(output)):
        for images in batches:
            gradient = torch.autograd.grad(model(images.to(device)).amax(1).sum(), outputs.pop())[0]
    gradient.flatten()[0].item()


def compare(root: str = "data", device: str = "cpu") -> None:
    """Two baselines: in the loader's batches, and in the smaller ones that the snapshot chooses for speed."""
    rows = []
    for name, model, loader, per_group in cases(root):
        request = Request(examples_per_group=per_group, during_training=True)
        profiler = Profiler(Runner(model.to(device).eval(), Classification()), loader, request, Ranks())
        batches = [batch[0] for _, batch in profiler.sample.batches()]
        bare = partial(bare_passes, model, profiler.plan.layers[0].layer.module, device=device)
        as_loaded = torch.cat(batches).split(loader.batch_size)
        *baselines, snapshot = in_turns(partial(bare, as_loaded), partial(bare, batches), profiler.snapshot)
        rows.append([name, len(profiler.sample), snapshot, *(f"{snapshot / baseline:.2f}x" for baseline in baselines)])
    print_table(["model", "examples", "snapshot (s)", "against the loader's batches", "against its own batches"], rows)


if __name__ == "__main__":
    run(compare)
