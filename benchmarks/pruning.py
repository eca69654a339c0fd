"""python -m benchmarks.pruning images|speech --help: how many units can go within one point, by us and by others."""

import copy
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch_pruning
from pytorch_lightning import seed_everything
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Subset

from benchmarks.timing import in_turns, quiet_trainer
from lightning_neurogram import Frames, Options, compare_pruning, prune
from recipes.command import data_settings, print_table, run
from recipes.speech.data import SpeechData
from recipes.speech.dataset import BLANK, collate
from recipes.speech.models import load_model
from recipes.vision.data import MNISTData
from recipes.vision.models import Classifier

AMOUNTS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95)
CHOOSING = 5000  # Training images that are kept out of training.
WIDE = {"dense": (512, 512, 512), "dropout": 0}
MODELS = {
    "relu": ("fashion", "plain", partial(Classifier, **WIDE), nn.ReLU),
    "sigmoid": ("fashion", "plain", partial(Classifier, **WIDE), nn.Sigmoid),
    "gelu": ("fashion", "plain", partial(Classifier, **WIDE), nn.GELU),
    "tanh": ("fashion", "plain", partial(Classifier, **WIDE), nn.Tanh),
    "mnist_cnn": ("mnist", "plain", partial(Classifier, (128, 128)), nn.ReLU),
    "fashion_cnn": ("fashion", "plain", partial(Classifier, (128, 128)), nn.ReLU),
    "mnist_padded": ("mnist", "padded", partial(Classifier, (128,) * 3, image=(1, 56)), nn.ReLU),
    "mnist_shifted": ("mnist", "shifted", partial(Classifier, (128,) * 3, image=(1, 56)), nn.ReLU),
}


def images(
    root: str = "data",
    fashion_root: str = "data",
    models: tuple[str, ...] = tuple(MODELS),
    seeds: tuple[int, ...] = (0, 1, 2),
    steps: int = 1500,
) -> None:
    """Units are chosen on training images that were kept out of training, and scored on the whole test set.

    Also finds, for each method, the largest share that costs at most one point.
    """
    rows = []
    for name in models:
        corpus, placement, build, activation = MODELS[name]
        data = MNISTData(root if corpus == "mnist" else fashion_root, corpus, placement)
        data.setup("fit")
        choosing = DataLoader(Subset(data.train_set, range(CHOOSING)), 250)
        test = [(x, y) for x, y in DataLoader(data.test_set, 100)]
        target, results = 0.8 if name in ("relu", "sigmoid", "gelu", "tanh") else 0.5, []
        for seed in seeds:
            seed_everything(seed, verbose=False)
            model = build()
            for stage in (stage for stage in model.children() if hasattr(stage, "relu")):
                stage.relu = activation()
            training = DataLoader(
                Subset(data.train_set, range(CHOOSING, len(data.train_set))), 128 if target > 0.5 else 32, True
            )
            _fit(model, training, max_steps=steps)
            whole, ours = _accuracy(model.eval(), test), partial(prune, model, choosing)
            methods = [ours, *(partial(_by_torch_pruning, model, choosing, kind) for kind in ("magnitude", "taylor"))]
            cost = whole - _accuracy(ours(target), test)
            results.append([whole, cost, *(_most_within_a_point(method, test, whole) for method in methods)])
        whole, cost, *shares = np.array(results).T
        each = [" ".join(f"{share:.0%}" for share in column) for column in shares]
        kept = (1 - shares[0]).mean() / (1 - np.maximum(shares[1], shares[2])).mean()
        costs = " ".join(f"{100 * points:.2f}" for points in cost)
        rows.append([name, f"{whole.mean():.1%}", f"{target:.0%}", costs, *each, f"{kept:.2f}"])
    header = ["model", "accuracy", "target", "its cost (points)", "ours", "magnitude", "Taylor"]
    print_table([*header, "units kept, ours over theirs"], rows)


def speech(log_dir: Path, amounts: tuple[float, ...] = (0.2, 0.4, 0.6, 0.8), retraining_epochs: int = 1) -> None:
    """Units are chosen on 100 training utterances, and scored on the held-out ones. For CTC, silences count."""
    model, data = load_model(log_dir), SpeechData(**data_settings(log_dir))
    task = Frames(blank=0 if BLANK in model.symbols else None)
    choosing, test = DataLoader(data.splits[0], 16, collate_fn=collate), data.val_dataloader()
    compare = partial(compare_pruning, data=choosing, test_data=test, task=task, options=Options())
    ours, published = (
        compare(model, criteria=["redundancy"], amounts=amounts, refit=True),
        compare(model, criteria=["entropy"], amounts=amounts, refit=False),
    )
    features, rows = (
        next(iter(test))["features"],
        [["0%", f"{ours.accuracy:.1%}", f"{ours.accuracy:.1%}", ours.parameters, "1.00x"]],
    )
    for point, theirs in zip(ours.points, published.points, strict=True):
        smaller = prune(model, choosing, point.amount, refit=False, criterion="random", task=task)  # The same shape.
        with torch.no_grad():
            before, after = in_turns(partial(model, features), partial(smaller, features))
        rows.append(
            [
                f"{point.amount:.0%}",
                f"{point.accuracy:.1%}",
                f"{theirs.accuracy:.1%}",
                point.parameters,
                f"{after / before:.2f}x",
            ]
        )
    print_table(["removed", "redundancy, refitted", "entropy, as published", "parameters", "latency"], rows)
    retrained = prune(model, choosing, 0.6, criterion="entropy", refit=False, task=task).train()
    _fit(retrained, datamodule=data, max_epochs=retraining_epochs)
    again = compare(retrained, criteria=[], amounts=[])
    print(f"60% by entropy, retrained: {again.accuracy:.1%}, {again.parameters} parameters")


def _fit(
    model: nn.Module, training: DataLoader | None = None, datamodule: SpeechData | None = None, **length: int
) -> None:
    with tempfile.TemporaryDirectory() as folder:
        quiet_trainer(folder, [], logger=False, limit_val_batches=0, **length).fit(
            model, training, datamodule=datamodule
        )


@torch.no_grad()
def _accuracy(model: nn.Module, batches: list) -> float:
    return float(torch.cat([model(x).argmax(1) == y for x, y in batches]).float().mean())


def _most_within_a_point(method: Callable[[float], nn.Module], test: list, whole: float) -> float:
    """By bisection over the amounts."""
    low, high = -1, len(AMOUNTS)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if _accuracy(method(AMOUNTS[middle]), test) >= whole - 0.01 else (low, middle)
    return AMOUNTS[low] if low >= 0 else 0


def _by_torch_pruning(model: Classifier, data: DataLoader, kind: str, amount: float) -> nn.Module:
    """Its own criteria with their defaults, the same share from each layer. Taylor's gradients are of 1,000 images."""
    model, importance = copy.deepcopy(model), torch_pruning.importance
    criterion = importance.GroupMagnitudeImportance() if kind == "magnitude" else importance.GroupTaylorImportance()
    example = next(iter(data))[0][:2]
    pruner = torch_pruning.pruner.BasePruner(
        model, example, criterion, pruning_ratio=amount, ignored_layers=[model.output]
    )
    for _, (x, y) in zip(range(4 * (kind == "taylor")), data, strict=False):
        F.cross_entropy(model(x), y).backward()
    pruner.step()
    return model


if __name__ == "__main__":
    run([images, speech])
