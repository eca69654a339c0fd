"""`prune`: makes a smaller copy of a model."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, cast

import numpy as np
from torch import nn

from lightning_neurogram.errors import NeurogramError, log, shortlist, unknown
from lightning_neurogram.options import Options
from lightning_neurogram.profiling.set_up import by_reason
from lightning_neurogram.pruning.comparison import check_request, is_share
from lightning_neurogram.pruning.criteria import Criterion
from lightning_neurogram.pruning.operations import times_as_fast
from lightning_neurogram.pruning.plain_copy import undo_make_plain
from lightning_neurogram.pruning.pruner import Kept, Pruner
from lightning_neurogram.pruning.search import smallest_within
from lightning_neurogram.pruning.trials import Trials, count_parameters, for_pruning, halves_of
from lightning_neurogram.tasks.classification.task import Task

Model = TypeVar("Model", bound=nn.Module)


def prune(
    model: Model,
    data: Any,
    amount: float | None = None,
    *,
    max_loss: float | None = None,
    speedup: float | None = None,
    remove: Mapping[str, Iterable[int]] | None = None,
    criterion: Criterion = "redundancy",
    refit: bool = True,
    task: Task | None = None,
    options: Options | None = None,
) -> Model:
    """Returns a copy of a model with fewer hidden units: smaller weight tensors, not masked ones.

    It removes output features of linear layers, channels of convolutions and whole attention heads. Layers that cannot
    be pruned safely keep their size. It logs those with the reason, and the operations, time and parameters saved.

    Give exactly one of `amount`, `max_loss`, `speedup` and `remove`.

    Args:
        model: The trained model, which is not changed.
        data: A DataLoader, a Dataset or a DataModule, on which units are chosen and weights are refitted. Training
            data without labels will do, except for `max_loss`, which needs held-out data that can be scored.
        amount: The share of the prunable units to remove, from 0 to below 1. Each layer keeps at least one.
        max_loss: Save as many operations as possible at no more than this cost. 0.01 is one point of accuracy or
            overlap, or 1% of a perplexity or a loss. The cost is measured on half of `data`, and the upper end of its
            95% interval has to be within the limit, so 0.01 needs at least 600 examples. If no smaller model is
            confirmed, a warning is logged and the copy has the full size.
        speedup: The factor by which to cut the operations, at least 1. Latency usually falls by less.
        remove: The indices of the units to remove, by the name of a map ("dense.relu") or the path of a module
            ("dense"). `run.pruning.removable()` gives such a dict.
        criterion: How the units are chosen; see `Criterion`. It has no effect with `remove`.
        refit: Whether to adjust the remaining weights to make up for the removed units: first by linear regression,
            then by a few epochs of distillation from the original. It needs no labels, and takes most of the time.
        task: What the model predicts, as for `Neurogram`. By default, it is worked out from the model.
        options: `max_examples` limits how much of `data` is used (each half, with `max_loss`), and `seed` chooses the
            examples.

    Returns:
        A model of the same class, which can be trained further or exported. Load its checkpoints with `load_pruned`.

    Raises:
        NeurogramError: If not exactly one target is given, or it is out of range. If no layer can be pruned, or not by
            as much as `speedup` or `remove` asks for. With `max_loss`, if the model cannot be scored.

    Example:
        >>> from lightning_neurogram import demo, prune
        >>> model, held_out = demo.trained()
        >>> smaller = prune(model, held_out, amount=0.5)
        >>> [one.conv.out_channels + one.dense.out_features for one in (model, smaller)]
        [192, 96]
        >>> images, labels = held_out.tensors
        >>> agreement = (smaller(images).argmax(1) == model(images).argmax(1)).float().mean()
        >>> bool(agreement > 0.95)
        True
    """
    if sum(one is not None for one in (amount, max_loss, speedup, remove)) != 1:
        raise NeurogramError(
            "Give either amount, the share of units to remove; max_loss, the accuracy to give up; speedup, how many "
            "times fewer operations to take; or remove, the units themselves."
        )
    check_request([criterion], [] if amount is None else [amount])
    if max_loss is not None and not is_share(max_loss):
        raise NeurogramError(f"max_loss is from 0 to below 1, such as 0.01 for one point; not {max_loss!r}.")
    if speedup is not None and (isinstance(speedup, bool) or not isinstance(speedup, int | float) or not speedup >= 1):
        raise NeurogramError(f"speedup is a factor of at least 1, such as 3; not {speedup!r}.")
    if remove is not None and not isinstance(remove, Mapping):
        raise NeurogramError('remove has a list of units for each layer, such as {"dense.relu": [0, 4]}.')
    with for_pruning(model, data, task, options or Options(), halved=max_loss is not None) as ready:
        if max_loss is not None:
            trials = Trials(*halves_of(ready))
            pruner, smaller = trials.pruner, smallest_within(trials, criterion, refit, max_loss)
        else:
            pruner = Pruner(ready)
            if remove is not None:
                kept = _without(pruner, remove)
            elif speedup is not None:
                kept = _for_speedup(pruner, criterion, speedup)
            else:
                kept = pruner.kept(criterion, amount or 0)
            smaller = pruner.smaller(kept, refit)
        log.info(_summary(pruner, smaller))
    return cast(Model, undo_make_plain(model, smaller))


def _for_speedup(pruner: Pruner, criterion: str, speedup: float) -> Kept:
    kept = pruner.kept_for_speedup(criterion, speedup)
    if (reached := pruner.speedup(kept)) < speedup:
        raise NeurogramError(
            f"Even with one unit left in each layer, this model takes only {reached:.2f} times fewer operations. "
            f"Left alone: {by_reason(pruner.left_alone)}."
        )
    return kept


def _without(pruner: Pruner, remove: Mapping[str, Iterable[int]]) -> Kept:
    """Checks the user's `remove`, and returns the units that stay."""
    layers = {name: layer for layer in pruner.layers for name in (*layer.maps, *layer.producers)}
    stays = {layer.name: np.ones(layer.units, bool) for layer in pruner.layers}
    for name, given in remove.items():
        if name in pruner.left_alone:
            raise NeurogramError(f"{name} cannot shrink: {pruner.left_alone[name]}.")
        if name not in layers:
            raise unknown("prunable layer", name, layers)
        layer, units = layers[name], np.array(list(given) if isinstance(given, Iterable) else given)
        if units.ndim != 1 or (
            units.size and (units.dtype.kind not in "iu" or not 0 <= units.min() <= units.max() < layer.units)
        ):
            raise NeurogramError(f"The units of {name} must be a list of whole numbers from 0 to {layer.units - 1}.")
        stays[layer.name][units.astype(int)] = False
        blocks = stays[layer.name].reshape(-1, layer.block)
        if (blocks.any(1) != blocks.all(1)).any():
            raise NeurogramError(f"The units of {name} are attention heads of {layer.block} each, which go whole.")
        if not blocks.any():
            raise NeurogramError(f"That would leave {name} without a unit.")
    return {name: np.flatnonzero(mask) for name, mask in stays.items()}


def _summary(pruner: Pruner, smaller: nn.Module) -> str:
    whole, sizes = pruner.runner.model, []
    for layer in pruner.layers:
        before, after = (len(one.get_parameter(f"{layer.name}.weight")) for one in (whole, smaller))
        count = layer.units // layer.block
        sizes.append(f"{layer.name} {count * after // before} of {count}{' heads' * bool(layer.heads)}")
    fewer = pruner.operations.whole / max(pruner.operations.of(smaller), 1e-9)
    faster = pruner.sample.first(lambda batch: times_as_fast(pruner.outputs, smaller, batch))
    return (
        f"Neurogram: the pruned model takes {fewer:.2f} times fewer operations, "
        f"and has {count_parameters(smaller):,} of {count_parameters(whole):,} parameters. "
        f"Timed on one batch, it took {1 / faster:.0%} of the original's time. "
        f"Kept: {shortlist(sizes, 30)}. Left alone: {by_reason(pruner.left_alone)}."
    )
