"""A smaller copy of a model, and the way back to it from a checkpoint."""

import pickle
from collections.abc import Mapping
from os import PathLike
from typing import Any, TypeVar, cast

import fsspec
import torch
from torch import Tensor, nn

from lightning_neurogram.errors import NeurogramError, log, shortlist
from lightning_neurogram.integrations.torch_internals import plain_path
from lightning_neurogram.options import Options
from lightning_neurogram.progress import with_progress
from lightning_neurogram.pruning.comparison import Trials, check_request, for_pruning
from lightning_neurogram.pruning.criteria import BEST
from lightning_neurogram.pruning.pruner import Pruner
from lightning_neurogram.pruning.structure import RESIZABLE, copy_of, is_depthwise, resize
from lightning_neurogram.pruning.transposed import as_in, as_linear, is_transposed
from lightning_neurogram.tasks.classification.task import Task

Model = TypeVar("Model", bound=nn.Module)

_BISECTIONS = 6


def prune(
    model: Model,
    data: Any,
    amount: float | None = None,
    *,
    max_loss: float | None = None,
    criterion: str = BEST,
    refit: bool = True,
    task: Task | None = None,
    options: Options | None = None,
) -> Model:
    """A copy of the model with fewer hidden units. The model itself is left as it was.

    Args:
        model: Layers that cannot shrink safely are left alone, and the log lists them.
        data: A DataLoader, a Dataset or a DataModule. It needs no labels, unless there is a `max_loss`.
        amount: The share of units to remove from the layers that can shrink.
        max_loss: Instead of `amount`: remove as many as cost at most this much. 0.01 is one point of accuracy or
            overlap, or 1% of a perplexity or a loss. Units are then chosen on half of the data and scored on the rest.
        criterion: "redundancy", "entropy", "entropy_per_layer", "profile", "weight_norm" or "random".
        refit: Make up for the removed units in the next layer's weights.
        task: As for `Neurogram`.
        options: `max_examples` and `seed` choose the sample.
    """
    if (amount is None) == (max_loss is None):
        raise NeurogramError("Give either amount, the share of units to remove, or max_loss, the accuracy to give up.")
    check_request([criterion], [share for share in (amount, max_loss) if share is not None])
    with for_pruning(model, data, task, options or Options(), halved=amount is None) as ready:
        if amount is not None:
            pruner = Pruner(ready)
            smaller = pruner.smaller(pruner.kept(criterion, amount), refit)
        else:
            trials = Trials.on_halves(ready)
            pruner, smaller = trials.pruner, _smallest_within(trials, criterion, refit, max_loss or 0)
    sizes = (f"{one.name} {len(smaller.get_parameter(f'{one.name}.weight'))} of {one.units}" for one in pruner.layers)
    others = "; ".join(f"{name} ({reason})" for name, reason in pruner.left_alone.items())
    log.info(f"Neurogram: kept {shortlist(sizes, 20)}. Left alone: {others}.")
    smaller = as_in(model, smaller)
    modes = {plain_path(path): module.training for path, module in model.named_modules()}
    for path, module in smaller.named_modules():
        module.training = modes[path]
    return cast(Model, smaller)


def load_pruned(model: Model, checkpoint: str | PathLike[str] | Mapping[str, Any]) -> Model:
    """A copy of the full-size `model`, shrunk to fit a pruned one's checkpoint or state dict, with its weights."""
    if not isinstance(checkpoint, Mapping):
        try:
            with fsspec.open(str(checkpoint), "rb") as file:
                checkpoint = dict(torch.load(file, map_location="cpu", weights_only=True))
        except (pickle.UnpicklingError, RuntimeError, EOFError) as error:
            raise NeurogramError(
                f"{checkpoint} is damaged, or holds objects that are unsafe to load. If you trust it, pass "
                "torch.load(path, weights_only=False) instead of its path."
            ) from error
    state, smaller = checkpoint.get("state_dict", checkpoint), as_linear(copy_of(model))
    transposed = {plain_path(path) for path, module in model.named_modules() if is_transposed(module)}
    for path, module in smaller.named_modules():
        stored = state.get(f"{path}.weight", state.get(f"{path}.running_mean"))
        if isinstance(module, RESIZABLE) and stored is not None:
            _fit_to(module, stored.T if path in transposed else stored, has_bias=f"{path}.bias" in state)
    smaller = as_in(model, smaller)
    try:
        smaller.load_state_dict(state)
    except RuntimeError as error:
        raise NeurogramError(f"This is not a pruned {type(model).__name__}'s checkpoint. {error}") from error
    return cast(Model, smaller)


def _smallest_within(trials: Trials, criterion: str, refit: bool, loss: float) -> nn.Module:
    best, low, high = copy_of(trials.pruner.runner.model), 0.0, 1.0
    for _ in with_progress(range(_BISECTIONS), "pruning"):
        model, point = trials.measured(criterion, refit, (low + high) / 2)
        if trials.measure.cost(trials.score, point.score) <= loss:
            best, low = model, point.amount
        else:
            high = point.amount
    return best


def _fit_to(module: Any, stored: Tensor, has_bias: bool) -> None:
    own = module.running_mean if module.weight is None else module.weight
    inputs = range(stored.shape[1], own.shape[1]) if stored.ndim == own.ndim > 1 and not is_depthwise(module) else ()
    resize(module, outputs=range(len(stored), len(own)), inputs=inputs)
    if has_bias and getattr(module, "bias", False) is None:  # Refitting gave it one.
        module.bias = nn.Parameter(own.new_zeros(len(stored)), own.requires_grad)
