"""Tries each removal that the graph suggests. It is safe only if it changes the outputs as zeroing the units does."""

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
from lightning_neurogram.pruning.resizing import CoupledUnits, in_blocks, shrink
from lightning_neurogram.pruning.structure import structure_of
from lightning_neurogram.tasks.bound import BoundTask

_SHAPE_ERRORS = (RuntimeError, ValueError, AssertionError, IndexError)  # How model code fails on an unexpected size.


@dataclass(frozen=True)
class Prunable:
    """Which layers of a model can be pruned.

    Attributes:
        layers: Those that can, in the order in which they run.
        left_alone: For the path of each other layer, the reason why it cannot.
        outputs: What a smaller model has to reproduce.
    """

    layers: list[CoupledUnits]
    left_alone: dict[str, str]
    outputs: Outputs


def find_prunable(task: BoundTask, check: Callable[[], None], most_units: int) -> Prunable:
    """Finds the layers that can be pruned. The task's model must come from `make_plain`.

    Args:
        check: Called before each trial. It raises to give up.
        most_units: Wider layers are left alone.
    """
    check()
    found = structure_of(task)
    suggested = list(dict.fromkeys(one for one in found.layers.values() if isinstance(one, CoupledUnits)))
    reasons = {
        one.name: f"it has {one.units} units, and the limit is {most_units}"
        for one in suggested
        if one.units > most_units
    }
    outputs = Outputs(task, sorted(found.side_readers & {path for one in suggested for path in one.readers}))

    def confirmed(layers: list[CoupledUnits]) -> list[CoupledUnits]:
        """Those that pass. All are tried at once, and a set that fails is split in half to find the cause."""
        check()
        if not layers or (reason := _failure(layers, outputs) or _failure_with_unequal_heads(layers, outputs)) is None:
            return layers
        if len(layers) > 1:
            return confirmed(layers[: len(layers) // 2]) + confirmed(layers[len(layers) // 2 :])
        (layer,) = layers
        if layer.heads and not layer.heads.interleaved and len(layer.producers) == 1:
            # A joint query-key-value projection has two common orders of rows, and the graph does not tell which.
            interleaved = replace(layer, heads=replace(layer.heads, interleaved=True))
            if passed := confirmed([interleaved]):
                return passed
        reasons[layer.name] = found.suspicions.get(layer.name, reason)
        return []

    layers = confirmed([one for one in suggested if one.name not in reasons])
    left_alone = {path: one if isinstance(one, str) else reasons.get(one.name) for path, one in found.layers.items()}
    return Prunable(layers, {path: reason for path, reason in left_alone.items() if reason}, outputs)


def _failure(layers: list[CoupledUnits], outputs: Outputs) -> str | None:
    """Why removing some units of all these layers at once is not safe; None if it is."""
    task = outputs.task
    smaller, zeroed = copy_of(task.runner.model), copy_of(task.runner.model)

    def run(model: nn.Module) -> list[Tensor]:
        seed_host_generators(0)
        return outputs.of_model(model, task.trial.batch)

    what = "heads" if layers[0].heads else "units"
    try:
        for layer in layers:
            stays = _irregular_choice(layer.units // layer.block)
            shrink(smaller, layer, in_blocks(np.flatnonzero(stays), layer.block))
            for path in layer.readers:
                weight = zeroed.get_parameter(f"{path}.weight").data
                weight.unflatten(1, (len(stays), -1))[:, torch.from_numpy(~stays)] = 0
        found, wanted = run(smaller), run(zeroed)
    except NeurogramError:
        raise
    except _SHAPE_ERRORS as error:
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
    if not _trains(task, smaller) and _trains(task, zeroed):
        return f"code that runs only in training fails with fewer {what}"
    return None


def _failure_with_unequal_heads(layers: list[CoupledUnits], outputs: Outputs) -> str | None:
    """Attentions that share a mask or a bias need equal numbers of heads, which pruning all alike would not show.

    So each trial prunes the attentions whose number has one bit set. Any two differ in some bit.
    """
    attentions = [layer for layer in layers if layer.heads]
    bits = range(max(len(attentions) - 1, 0).bit_length())
    parts = ([layer for number, layer in enumerate(attentions) if number >> bit & 1] for bit in bits)
    return next(filter(None, (_failure(part, outputs) for part in parts)), None)


def _irregular_choice(count: int) -> np.ndarray:
    """A mask of the units to keep: a random two thirds, and an odd number, so that code which needs pairs fails."""
    return np.random.default_rng(0).permutation(count) < min(2 * count // 3 | 1, count - 1)


def _trains(task: BoundTask, model: nn.Module) -> bool:
    """Whether the model runs in training mode without an error."""

    def run(private: PrivateModel) -> None:
        for module in private.model.modules():
            module.training = True
        observed(private, Focus(task.output_readout), task.trial.batch)

    step = task.runner.harness.training_step if isinstance(task.runner.call, str) else None
    try:
        replace(task.runner.on(model), call=step or task.runner.call).privately(run)
    except (*_SHAPE_ERRORS, AttributeError, TypeError):
        return False
    return True
