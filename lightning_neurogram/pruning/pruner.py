"""Makes smaller copies of one model. Units are ranked and weights are refitted on one sample."""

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
from lightning_neurogram.pruning.outputs import OriginalOutputs
from lightning_neurogram.pruning.plain_copy import copy_of
from lightning_neurogram.pruning.proof import find_prunable
from lightning_neurogram.pruning.refitting import predict_removed
from lightning_neurogram.pruning.resizing import in_blocks, shrink
from lightning_neurogram.pruning.statistics import ReaderStatistics, reader_statistics
from lightning_neurogram.pruning.unit_scores import UnitScores

PASSES_FOR_DISTILLING = 14  # The budget for distillation, in forward passes of the full model over the sample.
_PASSES_IN_A_STEP = 3  # A training step costs about this many forward passes.
_MOST_EPOCHS = 8
_CALIBRATED_AT = 0.6  # The share of the units that is removed to check the estimates of loss.
_EXAMPLES_TO_CALIBRATE = (32, 256)  # At least, and at most.

Kept = dict[str, np.ndarray]  # By the layer's name, the ascending indices of the units that stay.
Saving = Literal["units", "operations"]


@dataclass(frozen=True)
class Limits:
    """Bounds on the work, for when there is a time budget.

    Attributes:
        check: Called before each longer piece of work. It raises to give up.
        most_units: Wider layers are left alone. Ranking takes the square of the width in memory, and its cube in time.
        calibrates: Whether to correct each layer's estimates of loss by a measurement.
    """

    check: Callable[[], None] = lambda: None
    most_units: int = 8192
    calibrates: bool = True


DEFAULT_LIMITS = Limits()


class Pruner:
    """Chooses the units to keep, and builds the smaller models. The statistics are gathered once, on first use.

    Use it inside `isolated`. The set-up's model must come from `make_plain`.

    Attributes:
        layers: The layers that can be pruned; `units` has their widths.
        left_alone: For the path of each other layer, the reason why it cannot.

    Raises:
        NeurogramError: If no layer can be pruned.
    """

    def __init__(self, ready: SetUp, limits: Limits = DEFAULT_LIMITS) -> None:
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
        """The units that stay when the share `amount` is removed.

        `saving` matters only to "redundancy", which first removes what costs least per unit or per operation saved.
        """
        if criterion == criteria.DEFAULT_CRITERION:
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
        """The factor by which keeping only these units cuts the operations."""
        shares = np.array([len(kept[layer.name]) for layer in self.layers]) / self.units
        return self.operations.whole / max(self.operations.expected(shares), 1e-9)

    def kept_for_speedup(self, criterion: str, speedup: float) -> Kept:
        """The largest choice of units that reaches `speedup`; if none does, the smallest possible one."""
        low, high = 0.0, 1.0
        while (high - low) * self.units.sum() > 0.25:
            middle = (low + high) / 2
            is_enough = self.speedup(self.kept(criterion, middle, "operations")) >= speedup
            low, high = (low, middle) if is_enough else (middle, high)
        return self.kept(criterion, high, "operations")

    def smaller(self, kept: Kept, refit: bool, passes: float = PASSES_FOR_DISTILLING) -> nn.Module:
        """A copy of the model with only the `kept` units.

        Args:
            refit: Whether to make up for the removed units, by regression and then by distillation.
            passes: The budget for distillation, in forward passes of the full model over the sample. 0 skips it.
        """
        model, shrinking = copy_of(self.runner.model), [one for one in self.layers if len(kept[one.name]) < one.units]
        for layer in shrinking if refit else ():
            for path in layer.readers:
                predict_removed(model.get_submodule(path), self._statistics[path].moments, kept[layer.name])
        for layer in shrinking:
            shrink(model, layer, kept[layer.name])
        if shrinking and refit and passes:
            paths = dict.fromkeys(path for one in self.layers for path in (*one.producers, *one.per_unit, *one.readers))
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
        """Each layer's gains from `_redundancy`, scaled so that they can be compared between layers.

        The estimates are off by a different factor in each layer. To measure it, each is pruned once by itself.
        """
        gains = [gain for _, gain in self._redundancy]
        if len(gains) == 1 or not self._calibrates:
            return gains
        allocation = Allocation(self.layers, gains, None)
        whole = {layer.name: np.arange(layer.units) for layer in self.layers}
        few = self.sample.fewer(np.clip(len(self.sample) / len(gains), *_EXAMPLES_TO_CALIBRATE))
        originals, counts, pairs = OriginalOutputs(self.outputs, self.options), allocation.counts(_CALIBRATED_AT), []
        for layer, (order, gain), count in zip(self.layers, self._redundancy, counts, strict=True):
            self._check()
            count = min(count, len(order) - 1)
            model = self.smaller(whole | {layer.name: in_blocks(np.sort(order[:count]), layer.block)}, True, passes=0)
            measured = np.mean(few.map(partial(originals.divergence_of, model)))
            pairs.append((measured, np.sort(gain)[: len(gain) - count].sum() / self.sample.read))
        measured, estimated = np.nan_to_num(np.array(pairs).T).clip(min=0)
        # Both are noisy. So only the factor's square root is applied, and a layer of tiny loss gets about the mean one.
        factors = (measured + measured.mean() / 10 + 1e-30) / (estimated + estimated.mean() / 10 + 1e-30)
        return [gain * factor**0.5 for gain, factor in zip(gains, factors, strict=True)]

    @cached_property
    def _redundancy(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each layer, its units or heads in the order of `by_redundancy`, and the gain of each."""
        found = []
        for layer in with_progress(self.layers, "ranking the units"):
            self._check()
            statistics = [self._statistics[path] for path in layer.readers]
            readers = [(one.moments.covariance, one.effects) for one in statistics]
            found.append(criteria.by_redundancy(readers, layer.block))
        return found

    @cached_property
    def _statistics(self) -> dict[str, ReaderStatistics]:
        return reader_statistics(self.layers, self.outputs, self.sample, self._check)

    @cached_property
    def _distillation(self) -> Distillation:
        return Distillation(self.outputs, self.sample)
