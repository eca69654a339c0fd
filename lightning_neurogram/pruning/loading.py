"""`load_pruned`: loads a pruned model's checkpoint."""

import pickle
from collections.abc import Mapping
from os import PathLike
from typing import Any, TypeVar, cast

import fsspec
import numpy as np
import torch
from torch import Tensor, nn

from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.integrations.torch_internals import plain_path
from lightning_neurogram.pruning.plain_copy import copy_of, is_transposed, make_plain, undo_make_plain
from lightning_neurogram.pruning.resizing import (
    HEADS_BUFFER,
    LinearOrConv,
    is_depthwise,
    is_per_unit,
    keep_inputs,
    keep_outputs,
    set_heads,
)

Model = TypeVar("Model", bound=nn.Module)


def load_pruned(model: Model, checkpoint: str | PathLike[str] | Mapping[str, Any]) -> Model:
    """Loads the checkpoint of a pruned model, whose layers no longer have the sizes that its class builds.

    It copies `model`, shrinks the copy's layers to the sizes in the checkpoint, and loads the weights.

    Args:
        model: A full-size instance of the model's class, trained or not. It is not changed.
        checkpoint: The state dict or the Lightning checkpoint of a model that `prune` returned, or the path or fsspec
            URL of a file that holds one. Files are read with `weights_only=True`.

    Returns:
        The smaller model, of the same class as `model`, on its device and in its mode (training or eval).

    Raises:
        NeurogramError: If the file is damaged or unsafe to load, or the checkpoint is of another architecture.
        FileNotFoundError: If there is no such file.

    Example:
        >>> from lightning_neurogram import demo, load_pruned, prune
        >>> smaller = prune(*demo.trained(), remove={"dense.relu": range(100)}, refit=False)
        >>> load_pruned(demo.DigitClassifier(), smaller.state_dict()).dense
        Linear(in_features=2304, out_features=28, bias=True)
    """
    if not isinstance(model, nn.Module):
        raise NeurogramError(f"load_pruned takes a model of the full size, such as MyModel(), and not {model!r}.")
    if not isinstance(checkpoint, Mapping):
        try:
            with fsspec.open(str(checkpoint), "rb") as file:
                checkpoint = dict(torch.load(file, map_location="cpu", weights_only=True))
        except (pickle.UnpicklingError, RuntimeError, EOFError) as error:
            raise NeurogramError(
                f"{checkpoint} is damaged, or holds objects that are unsafe to load. If you trust it, pass "
                "torch.load(path, weights_only=False) instead of its path."
            ) from error
    state = {plain_path(name): value for name, value in checkpoint.get("state_dict", checkpoint).items()}
    smaller = make_plain(copy_of(model))
    transposed = {plain_path(path) for path, module in model.named_modules() if is_transposed(module)}
    for path, module in smaller.named_modules():
        own = {
            name: state.get(f"{path}.{name}".lstrip(".")) for name in ("weight", "running_mean", "bias", HEADS_BUFFER)
        }
        stored = own["running_mean"] if own["weight"] is None else own["weight"]
        if (isinstance(module, LinearOrConv) or is_per_unit(module)) and stored is not None:
            _fit_to(module, stored.T if path in transposed else stored, has_bias=own["bias"] is not None)
        if (heads := own[HEADS_BUFFER]) is not None:
            before, after, size = heads.tolist()
            set_heads(module, int(getattr(module, HEADS_BUFFER, [0, before])[1]), after, size)
    smaller = undo_make_plain(model, smaller)
    try:
        smaller.load_state_dict(state)
    except RuntimeError as error:
        raise NeurogramError(f"This is not a pruned {type(model).__name__}'s checkpoint. {error}") from error
    return cast(Model, smaller)


def _fit_to(module: Any, stored: Tensor, has_bias: bool) -> None:
    """Shrinks the module to the shape of its `stored` weight or running mean. Loading then overwrites the values."""
    own = module.running_mean if module.weight is None else module.weight
    if own is None or stored.ndim != own.ndim:
        return
    if stored.ndim > 1 and stored.shape[1] < own.shape[1] and not is_depthwise(module):
        keep_inputs(module, np.arange(stored.shape[1]))
    if len(stored) < len(own):
        keep_outputs(module, np.arange(len(stored)))
    if has_bias and getattr(module, "bias", False) is None:  # Refitting gave it one.
        module.bias = nn.Parameter(own.new_zeros(len(stored)), own.requires_grad)
