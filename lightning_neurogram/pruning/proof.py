"""A trial of each removal that the graph suggests: it must change the outputs exactly as silencing the units does."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from lightning_neurogram.capture.model.isolation import seed_host_generators
from lightning_neurogram.capture.model.runner import PrivateModel
from lightning_neurogram.capture.observer import Focus, observed
from lightning_neurogram.errors import NeurogramError, is_out_of_memory
from lightning_neurogram.pruning.outputs import Outputs
from lightning_neurogram.pruning.plain_copy import copy_of
from lightning_neurogram.pruning.resizing import Hidden, in_blocks, shrink
from lightning_neurogram.pruning.structure import structure_of
from lightning_neurogram.tasks.bound import BoundTask

_MISFITS = (RuntimeError, ValueError, AssertionError, IndexError)


@dataclass(frozen=True)
class Prunable:
    """The layers that can shrink, in the order in which they run; and the others, each with the reason."""

    layers: list[Hidden]
    left_alone: dict[str, str]
    outputs: Outputs


def find_prunable(task: BoundTask, check: Callable[[], None], most_units: int) -> Prunable:
    """`check` is called before each pass, and may raise. The task's model must come from `make_plain`."""
    check()
    found = structure_of(task)
    suggested = list(dict.fromkeys(one for one in found.layers.values() if isinstance(one, Hidden)))
    reasons = {
        one.name: f"it has {one.units} units, and the limit is {most_units}"
        for one in suggested
        if one.units > most_units
    }
    outputs = Outputs(task, sorted(found.side_readers & {path for one in suggested for path in one.readers}))

    def proven(layers: list[Hidden]) -> list[Hidden]:
        check()
        if not layers or (reason := _failure(layers, outputs) or _failure_apart(layers, outputs)) is None:
            return layers
        if len(layers) > 1:
            return proven(layers[: len(layers) // 2]) + proven(layers[len(layers) // 2 :])
        (layer,) = layers
        heads = layer.heads if len(layer.makers) == 1 else None
        if (
            heads
            and not heads.interleaved
            and (same := proven([replace(layer, heads=replace(heads, interleaved=True))]))
        ):
            return same
        reasons[layer.name] = found.suspicions.get(layer.name, reason)
        return []

    layers = proven([one for one in suggested if one.name not in reasons])
    left_alone = {path: one if isinstance(one, str) else reasons.get(one.name) for path, one in found.layers.items()}
    return Prunable(layers, {path: reason for path, reason in left_alone.items() if reason}, outputs)


def _failure(layers: list[Hidden], outputs: Outputs) -> str | None:
    task = outputs.task
    smaller, silenced = copy_of(task.runner.model), copy_of(task.runner.model)

    def run(model: nn.Module) -> list[Tensor]:
        seed_host_generators(0)
        return outputs.of_model(model, task.trial.batch)

    what = "heads" if layers[0].heads else "units"
    try:
        for layer in layers:
            stays = _irregular_choice(layer.units // layer.block)
            shrink(smaller, layer, in_blocks(np.flatnonzero(stays), layer.block))
            for path in layer.readers:
                weight = silenced.get_parameter(f"{path}.weight").data
                weight.unflatten(1, (len(stays), -1))[:, torch.from_numpy(~stays)] = 0
        found, wanted = run(smaller), run(silenced)
    except NeurogramError:
        raise
    except _MISFITS as error:
        if is_out_of_memory(error):
            raise
        return f"the model's code fails with fewer {what}: {textwrap.shorten(str(error), 100)}"
    if [one.shape for one in found] != [one.shape for one in wanted]:
        return f"the model's code depends on the number of its {what}"
    precision = max(torch.finfo(seen.tensor.dtype).eps for seen in task.trial.seen.sightings)
    for own, other in zip(found, wanted, strict=True):
        tolerance = max(1e-3, 8 * precision) * float(other.nan_to_num(0, 0, 0).abs().max())
        if not torch.allclose(own, other, rtol=0, atol=tolerance):
            return f"the model's code mixes its {what}, so removing some changes the others"
    if not _trains(task, smaller) and _trains(task, silenced):
        return f"code that runs only in training fails with fewer {what}"
    return None


def _failure_apart(layers: list[Hidden], outputs: Outputs) -> str | None:
    """Attentions that share a mask or a bias need equal numbers of heads. These few trials part every pair."""
    attentions = [layer for layer in layers if layer.heads]
    bits = range(max(len(attentions) - 1, 0).bit_length())
    parts = ([layer for number, layer in enumerate(attentions) if number >> bit & 1] for bit in bits)
    return next(filter(None, (_failure(part, outputs) for part in parts)), None)


def _irregular_choice(count: int) -> np.ndarray:
    """About two thirds, and an odd number, so that code which needs a pattern or pairs does not pass by chance."""
    return np.random.default_rng(0).permutation(count) < min(2 * count // 3 | 1, count - 1)


def _trains(task: BoundTask, model: nn.Module) -> bool:
    def run(private: PrivateModel) -> None:
        for module in private.model.modules():
            module.training = True
        observed(private, Focus(task.output_readout), task.trial.batch)

    step = task.runner.harness.training_step if isinstance(task.runner.call, str) else None
    try:
        replace(task.runner.on(model), call=step or task.runner.call).privately(run)
    except (*_MISFITS, AttributeError, TypeError):
        return False
    return True
