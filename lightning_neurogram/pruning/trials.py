"""Sets up the data for pruning, and scores on one sample the smaller models that were chosen on another."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from lightning_neurogram.capture.groups.groupings import Random
from lightning_neurogram.capture.model.isolation import seed_host_generators
from lightning_neurogram.capture.model.runner import tensors_of
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.capture.request import Request
from lightning_neurogram.options import Options
from lightning_neurogram.profiling.compute import set_up_alone
from lightning_neurogram.profiling.set_up import SetUp
from lightning_neurogram.pruning.outputs import OriginalOutputs
from lightning_neurogram.pruning.plain_copy import copy_of, make_plain
from lightning_neurogram.pruning.pruner import DEFAULT_LIMITS, Kept, Limits, Pruner
from lightning_neurogram.pruning.scoring import Scorer
from lightning_neurogram.results.pruning_curves import Pruned, PruningCurves

_EXAMPLES_IN_AN_UTTERANCE = 5  # An utterance counts as this many of `max_examples`.
# Changing a classifier's logits by 3% of their standard deviation flips about 1% of its decisions.
_CHANGE_PER_COST = 3


@contextmanager
def for_pruning(model: nn.Module, data: Any, task: Any, options: Options, halved: bool = False) -> Iterator[SetUp]:
    """Sets up a plain copy of the model, and a sample that is stratified by label if there are labels.

    The sample has up to `max_examples`, or twice as many if it is to be `halved`.
    """
    options = replace(options, max_examples=options.max_examples * (1 + halved))
    request = Request(
        None,
        Random(1),
        None,
        align=False,
        options=options,
        trusts_output=True,
        utterances=max(options.max_examples // _EXAMPLES_IN_AN_UTTERANCE, 2),
    )
    with set_up_alone(model, data, task, request) as ready:
        seed_host_generators(options.seed)
        yield on_a_copy(ready)


def on_a_copy(ready: SetUp) -> SetUp:
    """The same set-up on a `make_plain` copy of the model, which has the first rank's buffers."""
    runner = ready.runner.with_first_ranks_buffers(ready.sample.ranks)
    model = ready.sample.ranks.together(lambda: copy_of(runner.model))
    for (name, _), tensor in zip(tensors_of(runner.model).items(), tensors_of(model).values(), strict=True):
        if name in runner.tensors:
            tensor.data = runner.tensors[name].to(tensor.device)
    return replace(ready, task=ready.task.with_runner(runner.on(make_plain(model))).plain())


def halves_of(ready: SetUp, most: float = np.inf) -> tuple[SetUp, SetUp]:
    """Splits the sample into a half to choose units on and a half to score on, of about `most` examples at most."""
    choosing, scoring = (replace(ready, sample=half.fewer(most)) for half in ready.sample.halves(Ranks()))
    return choosing, scoring


class Trials:
    """Builds smaller models on the `choosing` sample, and scores them on the `scoring` one."""

    def __init__(self, choosing: SetUp, scoring: SetUp, limits: Limits = DEFAULT_LIMITS) -> None:
        self.pruner = Pruner(choosing, limits)
        self.scorer = Scorer(choosing.runner.model, scoring)
        self._originals = OriginalOutputs(self.pruner.outputs, self.pruner.options)

    def measured(
        self, criterion: str, kept: Kept, refit: bool, passes: float, amount: float | None = None
    ) -> tuple[nn.Module, Pruned]:
        """The smaller model and its score.

        `refit` and `passes` are as for `Pruner.smaller`. `amount` is the share to report; by default, that removed.
        """
        pruner = self.pruner
        model = pruner.smaller(kept, refit, passes)
        score, margin = self.scorer.score_and_margin(model)
        amount = 1 - sum(map(len, kept.values())) / int(pruner.units.sum()) if amount is None else amount
        lists = {name: units.tolist() for name, units in kept.items()}
        return model, Pruned(
            criterion, refit, amount, score, count_parameters(model), lists, margin, pruner.speedup(kept)
        )

    def cost(self, point: Pruned) -> float:
        """How much worse it scores than the full model."""
        return self.scorer.measure.cost(self.scorer.score, point.score)

    def keeps_other_heads(self, model: nn.Module, limit: float) -> bool:
        """Whether the other heads' outputs change little enough for a cost of `limit`. They have no score to go by."""
        if not self.pruner.outputs.side_readers:
            return True
        changes = self.scorer.sample.map(partial(self._originals.change_of_other_heads, model))
        return bool(np.mean(changes, 0).max() ** 0.5 <= _CHANGE_PER_COST * limit)

    def curves(self, points: Sequence[Pruned]) -> PruningCurves:
        pruner, scorer = self.pruner, self.scorer
        return PruningCurves(
            scorer.score,
            count_parameters(pruner.runner.model),
            {layer.name: layer.units for layer in pruner.layers},
            pruner.left_alone,
            list(points),
            scorer.measure,
            {layer.name: list(layer.maps) for layer in pruner.layers},
            scorer.sample.read,
        )


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())
