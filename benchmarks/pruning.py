"""python -m benchmarks.pruning images|pretrained|speech --help: what pruning costs, by us and by others."""

import copy
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import torch_pruning
from pytorch_lightning import seed_everything
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.data import DataLoader, Subset
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.pretrained import Sentences, distilbert, fine_tuned_resnet
from benchmarks.timing import in_turns, quiet_trainer
from lightning_neurogram import Frames, Options, compare_pruning, load_pruned, prune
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
            _fit(model, training, steps)
            whole, ours = _accuracy(model.eval(), test), partial(prune, model, choosing)
            methods = [
                ours,
                *(partial(_by_torch_pruning, model, choosing, kind, ["output"]) for kind in ("magnitude", "taylor")),
            ]
            cost = whole - _accuracy(ours(target), test)
            results.append([whole, cost, *(_most_within_a_point(method, test, whole) for method in methods)])
        whole, cost, *shares = np.array(results).T
        each = [" ".join(f"{share:.0%}" for share in column) for column in shares]
        kept = (1 - shares[0]).mean() / (1 - np.maximum(shares[1], shares[2])).mean()
        costs = " ".join(f"{100 * points:.2f}" for points in cost)
        rows.append([name, f"{whole.mean():.1%}", f"{target:.0%}", costs, *each, f"{kept:.2f}"])
    header = ["model", "accuracy", "target", "its cost (points)", "ours", "magnitude", "Taylor"]
    print_table([*header, "units kept, ours over theirs"], rows)


def pretrained(
    network: Literal["resnet", "distilbert"],
    root: Path,
    seeds: tuple[int, ...] = (1, 2, 3),
    examples: int = 5000,
    max_loss: float | None = None,
    part: str = "train",
    others: bool = True,
) -> None:
    """Each seed draws another sample to prune by. All figures are from test data that pruning never saw.

    Args:
        network: Fine-tuned ResNet-18, or DistilBERT.
        root: Fashion-MNIST's folder, or that of SST-2's .tsv files.
        seeds: Of the samples.
        examples: In each sample.
        max_loss: To ask for, in place of speedup=3.
        part: Of SST-2, to prune by. The model was trained on "train", and not on "dev".
        others: Also try Torch-Pruning's criteria, at three times fewer operations.
    """
    if network == "resnet":
        model, unseen, test_set = fine_tuned_resnet(str(root))
        data, test = DataLoader(unseen, 100), list(DataLoader(test_set, 100))
        output, inner = "net.fc", ()
    else:
        model, data = distilbert(), Sentences(root, part).loader()
        test = [(batch, batch.pop("labels")) for batch in Sentences(root, "test").loader()]
        output, inner = "classifier", ("out_lin", "lin2")
    goal = {"speedup": 3} if max_loss is None else {"max_loss": max_loss}
    example, whole = test[len(test) // 2][0], _accuracy(model, test)

    def row(name: str, smaller: nn.Module, seconds: float) -> None:
        accuracy = _accuracy(smaller, test)
        with torch.no_grad():
            before, after = in_turns(partial(_logits, model, example), partial(_logits, smaller, example))
        fewer = _operations(model, example) / _operations(smaller, example)
        rows.append(
            [
                name,
                f"{accuracy:.2%}",
                f"{100 * (whole - accuracy):.2f}",
                f"{fewer:.2f}",
                f"{before / after:.2f}",
                f"{seconds:.0f} s",
            ]
        )
        print(*rows[-1], flush=True)

    rows: list[list[str]] = [["whole", f"{whole:.2%}", "", "1", "1", ""]]
    for seed in seeds:
        start = time.perf_counter()
        smaller = prune(model, data, **goal, options=Options(seed=seed, max_examples=examples))
        row(f"ours, seed {seed}", smaller, time.perf_counter() - start)
    if seeds:
        _check_that_it_lives_on(model, smaller, *test[0])
    for kind in ("magnitude", "taylor") * others:
        ignored = [path for path, _ in model.named_modules() if path == output or path.endswith(inner)]
        by_share, start = partial(_by_torch_pruning, model, data, kind, ignored), time.perf_counter()
        low, high = 0.0, 0.95
        for _ in range(6):
            middle = (low + high) / 2
            is_enough = _operations(model, example) >= 3 * _operations(by_share(middle, batches=1), example)
            low, high = (low, middle) if is_enough else (middle, high)
        row(f"Torch-Pruning, {kind}", by_share(high), time.perf_counter() - start)
    print_table(["model", "accuracy", "cost (points)", "times fewer operations", "times as fast", "took"], rows)


def speech(
    log_dir: Path, amounts: tuple[float, ...] = (0.4,), seeds: tuple[int, ...] = (1, 2, 3), utterances: int = 1000
) -> None:
    """Each seed draws training utterances to prune by. The score is of the held-out ones; for CTC, silences count."""
    model, data = load_model(log_dir).eval(), SpeechData(**data_settings(log_dir))
    task = Frames(blank=0 if BLANK in model.symbols else None, utterances=utterances)
    choosing, test = DataLoader(data.splits[0], 16, collate_fn=collate), data.val_dataloader()
    features = next(iter(test))["features"]

    def score(network: nn.Module) -> float:
        return compare_pruning(network, test, [], [], test_data=test, task=task).accuracy

    whole, rows = score(model), []
    for amount in amounts:
        ours = [prune(model, choosing, amount, task=task, options=Options(seed=seed)) for seed in seeds]
        by_entropy = prune(
            model, choosing, amount, criterion="entropy", refit=False, task=replace(task, utterances=100)
        )
        with torch.no_grad():
            before, after = in_turns(partial(model, features), partial(ours[0], features))
        costs = [" ".join(f"{100 * (whole - score(one)):.2f}" for one in models) for models in (ours, [by_entropy])]
        fewer = _operations(model, features) / _operations(ours[0], features)
        rows.append([f"{amount:.0%}", *costs, f"{fewer:.2f}", f"{before / after:.2f}"])
    print(f"The whole model scores {whole:.2%}.")
    print_table(
        ["removed", "cost (points), by seed", "by entropy, as published", "times fewer operations", "times as fast"],
        rows,
    )


def _check_that_it_lives_on(model: nn.Module, smaller: nn.Module, inputs: Any, labels: Tensor) -> None:
    """It exports, trains on, and loads again."""
    arguments = ((), inputs) if isinstance(inputs, dict) else ((inputs,), {})
    exported = torch.export.export(smaller, *arguments).module()
    torch.testing.assert_close(_logits(exported, inputs), _logits(smaller, inputs), atol=1e-3, rtol=0)
    F.cross_entropy(_logits(smaller.train(), inputs), labels).backward()
    torch.optim.SGD(smaller.parameters(), 1e-4).step()
    again = load_pruned(model, smaller.eval().state_dict())
    torch.testing.assert_close(_logits(again, inputs), _logits(smaller, inputs))


def _logits(model: Callable, inputs: Any) -> Tensor:
    return model(**inputs).logits if isinstance(inputs, dict) else model(inputs)


@torch.no_grad()
def _operations(model: nn.Module, inputs: Any) -> int:
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        _logits(model, inputs)
    return counter.get_total_flops()


def _fit(model: nn.Module, training: DataLoader, steps: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        quiet_trainer(folder, [], logger=False, limit_val_batches=0, max_steps=steps).fit(model, training)


@torch.no_grad()
def _accuracy(model: nn.Module, batches: list) -> float:
    return float(torch.cat([_logits(model, x).argmax(1) == y for x, y in batches]).float().mean())


def _most_within_a_point(method: Callable[[float], nn.Module], test: list, whole: float) -> float:
    """By bisection over the amounts."""
    low, high = -1, len(AMOUNTS)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if _accuracy(method(AMOUNTS[middle]), test) >= whole - 0.01 else (low, middle)
    return AMOUNTS[low] if low >= 0 else 0


def _by_torch_pruning(
    model: nn.Module, data: DataLoader, kind: str, ignored: list[str], amount: float, batches: int | None = None
) -> nn.Module:
    """Its own criteria with their defaults, the same share of each layer. Taylor's gradients are of 1,000 examples."""
    model, importance = copy.deepcopy(model), torch_pruning.importance
    criterion = importance.GroupMagnitudeImportance() if kind == "magnitude" else importance.GroupTaylorImportance()
    shuffled = DataLoader(
        data.dataset, 50, True, collate_fn=data.collate_fn, generator=torch.Generator().manual_seed(0)
    )
    pairs = [(one, one.pop("labels")) if isinstance(one, dict) else one for one in islice(shuffled, batches or 20)]
    attentions = (module for module in model.modules() if hasattr(module, "n_heads") and hasattr(module, "q_lin"))
    heads = {layer: one.n_heads for one in attentions for layer in (one.q_lin, one.k_lin, one.v_lin)}
    pruner = torch_pruning.pruner.BasePruner(
        model, [pairs[0][0]], criterion, pruning_ratio=amount, ignored_layers=list(map(model.get_submodule, ignored)),
        forward_fn=lambda model, inputs: _logits(model, inputs[0]), num_heads=heads, prune_num_heads=bool(heads),
        prune_head_dims=False, head_pruning_ratio=amount,
    )  # fmt: skip
    for inputs, labels in pairs * (kind == "taylor"):
        F.cross_entropy(_logits(model, inputs), labels).backward()
    pruner.step()
    return model


if __name__ == "__main__":
    run([images, pretrained, speech])
