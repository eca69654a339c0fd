"""Makes smaller copies of one model, choosing on one sample."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import numpy as np
from torch import nn

from lightning_neurogram.errors import NeurogramError, shortlist
from lightning_neurogram.profiling.set_up import SetUp
from lightning_neurogram.progress import with_progress
from lightning_neurogram.pruning import criteria
from lightning_neurogram.pruning.allocation import Allocation
from lightning_neurogram.pruning.distillation import Distillation
from lightning_neurogram.pruning.operations import Operations
from lightning_neurogram.pruning.outputs import Originals
from lightning_neurogram.pruning.plain_copy import copy_of
from lightning_neurogram.pruning.proof import find_prunable
from lightning_neurogram.pruning.refitting import predict_removed
from lightning_neurogram.pruning.resizing import in_blocks, shrink
from lightning_neurogram.pruning.statistics import Reading, readings_of
from lightning_neurogram.pruning.unit_scores import UnitScores

PASSES_FOR_DISTILLING = 14
_PASSES_IN_A_STEP, _MOST_EPOCHS = 3, 8
_CALIBRATED_AT, _EXAMPLES_TO_CALIBRATE = 0.6, (32, 256)

Kept = dict[str, np.ndarray]  # By layer, the units that stay.
Saving = Literal["units", "operations"]


@dataclass(frozen=True)
class Limits:
    """`check` is called before each longer piece of work, and may raise."""

    check: Callable[[], None] = lambda: None
    most_units: int = 8192  # Choosing among them takes their square in memory, and their cube in time.
    calibrates: bool = True


NO_HURRY = Limits()


class Pruner:
    """Use inside `isolated`. The set-up's model must come from `make_plain`."""

    def __init__(self, ready: SetUp, limits: Limits = NO_HURRY) -> None:
        self.runner, self.sample, self.options = ready.runner, ready.sample, ready.request.options
        self._check, self._calibrates = limits.check, limits.calibrates
        found = find_prunable(ready.task, limits.check, limits.most_units)
        self.layers, self.left_alone, self.outputs = found.layers, found.left_alone, found.outputs
        if not self.layers:
            reasons = shortlist((f"{name}: {reason}" for name, reason in self.left_alone.items()), 5)
            raise NeurogramError(f"No layer of this model can be pruned safely ({reasons}).")
        self.units = np.array([layer.units for layer in self.layers])
        self._unit_scores = UnitScores(ready, self.layers)
        self._allocations: dict[Saving, Allocation] = {}

    @cached_property
    def operations(self) -> Operations:
        return Operations(self.outputs, self.layers)

    def kept(self, criterion: str, amount: float, saving: Saving = "units") -> Kept:
        """`saving` is what the default criterion weighs a unit's cost against."""
        if criterion == criteria.BEST:
            counts = self._counts(amount, saving)
            chosen = [order[:count] for (order, _), count in zip(self._redundancy, counts, strict=True)]
        else:
            scores = [self._unit_scores.of(layer, criterion) for layer in self.layers]
            if criterion == "entropy":
                chosen = criteria.highest_over_all_layers(scores, [layer.block for layer in self.layers], amount)
            else:
                chosen = criteria.highest_of_each_layer(scores, amount)
        return {one.name: in_blocks(np.sort(own), one.block) for one, own in zip(self.layers, chosen, strict=True)}

    def speedup(self, kept: Mapping[str, np.ndarray]) -> float:
        """So many times fewer operations."""
        shares = np.array([len(kept[layer.name]) for layer in self.layers]) / self.units
        return self.operations.whole / max(self.operations.expected(shares), 1e-9)

    def kept_for_speedup(self, criterion: str, speedup: float) -> Kept:
        """The most units that reach it; or else the fewest that there can be."""
        low, high = 0.0, 1.0
        while (high - low) * self.units.sum() > 0.25:
            middle = (low + high) / 2
            is_enough = self.speedup(self.kept(criterion, middle, "operations")) >= speedup
            low, high = (low, middle) if is_enough else (middle, high)
        return self.kept(criterion, high, "operations")

    def smaller(self, kept: Kept, refit: bool, passes: float = PASSES_FOR_DISTILLING) -> nn.Module:
        """`passes` are for distillation, in the whole model's forward passes. The rest of a refit takes none."""
        model, shrinking = copy_of(self.runner.model), [one for one in self.layers if len(kept[one.name]) < one.units]
        for layer in shrinking if refit else ():
            for path in layer.readers:
                predict_removed(model.get_submodule(path), self._readings[path].moments, kept[layer.name])
        for layer in shrinking:
            shrink(model, layer, kept[layer.name])
        if shrinking and refit and passes:
            paths = dict.fromkeys(path for one in self.layers for path in (*one.makers, *one.passing, *one.readers))
            epochs = min(int(passes * self.speedup(kept) / _PASSES_IN_A_STEP), _MOST_EPOCHS)
            self._distillation.improve(model, paths, epochs)
        return model

    def _counts(self, amount: float, saving: Saving) -> Sequence[int]:
        if saving not in self._allocations:
            operations = None if saving == "units" else self.operations
            self._allocations[saving] = Allocation(self.layers, self._gains, operations)
        return self._allocations[saving].counts(amount)

    @cached_property
    def _gains(self) -> list[np.ndarray]:
        """The estimates are off by a factor for each layer, so each is pruned once by itself, on a few examples."""
        gains = [gain for _, gain in self._redundancy]
        if len(gains) == 1 or not self._calibrates:
            return gains
        allocation = Allocation(self.layers, gains, None)
        whole = {layer.name: np.arange(layer.units) for layer in self.layers}
        few = self.sample.fewer(np.clip(len(self.sample) / len(gains), *_EXAMPLES_TO_CALIBRATE))
        originals, counts, pairs = Originals(self.outputs, self.options), allocation.counts(_CALIBRATED_AT), []
        for layer, (order, gain), count in zip(self.layers, self._redundancy, counts, strict=True):
            self._check()
            count = min(count, len(order) - 1)
            model = self.smaller(whole | {layer.name: in_blocks(np.sort(order[:count]), layer.block)}, True, passes=0)
            measured = np.mean(few.map(partial(originals.divergence_of, model)))
            pairs.append((measured, np.sort(gain)[: len(gain) - count].sum() / self.sample.read))
        measured, estimated = np.nan_to_num(np.array(pairs).T).clip(min=0)
        # Both are noisy, so the correction is cautious: its root, and little where a layer costs far less than most.
        factors = (measured + measured.mean() / 10 + 1e-30) / (estimated + estimated.mean() / 10 + 1e-30)
        return [gain * factor**0.5 for gain, factor in zip(gains, factors, strict=True)]

    @cached_property
    def _redundancy(self) -> list[tuple[np.ndarray, np.ndarray]]:
        found = []
        for layer in with_progress(self.layers, "ranking the units"):
            self._check()
            readings = [self._readings[path] for path in layer.readers]
            found.append(criteria.by_redundancy([(one.moments.covariance, one.reach) for one in readings], layer.block))
        return found

    @cached_property
    def _readings(self) -> dict[str, Reading]:
        return readings_of(self.layers, self.outputs, self.sample, self._check)

    @cached_property
    def _distillation(self) -> Distillation:
        return Distillation(self.outputs, self.sample)
