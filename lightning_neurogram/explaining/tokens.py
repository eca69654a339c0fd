"""Explains units of a model that reads tokens, by the passages around the tokens that drive them most."""

from dataclasses import replace

import numpy as np
import torch

from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.model.layers import Layer
from lightning_neurogram.capture.observer import Focus, replayed
from lightning_neurogram.capture.padding import valid_steps
from lightning_neurogram.errors import NeurogramError
from lightning_neurogram.profiling.set_up import SetUp
from lightning_neurogram.results.explanation import Explanation
from lightning_neurogram.tasks.token_names import token_namer

_BEFORE, _SHOWN = 10, 16  # A passage's tokens before the strongest one, and in all.


def explain_by_tokens(ready: SetUp, layer: Layer, units: np.ndarray, count: int) -> Explanation:
    """Finds the `count` examples with the highest drive, which is the units' mean activation at the strongest token.

    If the layer has no position for each token, all tokens of an example get its mean over positions.
    """
    name = layer.name
    focus, found = Focus(replace(ready.task.readout, logits=None, targets=None), [layer]), []

    def search(batch: Batch) -> None:
        observer = replayed(ready.runner, focus, batch)
        tokens, activity = observer.input, observer.activity.get(name)
        if tokens is None or tokens.ndim != 2 or tokens.is_floating_point() or activity is None:
            raise NeurogramError(f"To explain {name!r}, the model's input must be images, spectrograms or tokens.")
        tokens = (tokens if len(tokens) == observer.examples else tokens.T).cpu()
        has_tokens = activity.values.shape[2:] == tokens.shape[1:]
        drives = (activity if has_tokens else activity.pooled()).values[:, units.tolist()].mean(1).cpu()
        drives = drives.reshape(len(tokens), -1).expand(tokens.shape)
        valid = activity.valid if has_tokens else valid_steps(observer.lengths, tokens, -1)
        valid = torch.ones_like(tokens).bool() if valid is None else valid.cpu()
        for row in np.flatnonzero(ready.sample.choice.locate(batch.indices) >= 0):
            if len(own := drives[row][valid[row]].numpy()):
                shown = slice(start := max(int(own.argmax()) - _BEFORE, 0), start + _SHOWN)
                found.append(
                    (float(own.max()), int(batch.indices[row]), tokens[row][valid[row]][shown].numpy(), own[shown])
                )
        found[:] = sorted(found, key=lambda one: -one[0])[:count]

    ready.sample.map(search)
    drives, indices, numbers, at_tokens = zip(*found, strict=True)
    name_of = token_namer(ready.text_decoder())
    inputs = np.array([np.pad(own, (0, _SHOWN - len(own)), constant_values=-1) for own in numbers])
    saliency = np.array([np.pad(own, (0, _SHOWN - len(own))) for own in at_tokens])
    texts = [list(map(name_of, own.tolist())) for own in numbers]
    return Explanation(name, units, np.array(indices), np.array(drives), inputs, saliency, tokens=texts)
