"""Accuracy against the share of units removed, for several criteria."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from torch import nn

from lightning_neurogram.capture.data.sample import Sample
from lightning_neurogram.capture.model.isolation import isolated, seed_host_generators
from lightning_neurogram.capture.model.runner import Runner
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.errors import NeurogramError, check_choice
from lightning_neurogram.options import Options
from lightning_neurogram.pruning.criteria import BEST, CRITERIA
from lightning_neurogram.pruning.pruner import Pruner, sampled
from lightning_neurogram.pruning.scoring import accuracy
from lightning_neurogram.pruning.splitting import halves, weigh_like
from lightning_neurogram.pruning.structure import copy_of
from lightning_neurogram.results.pruning_curves import Pruned, PruningCurves
from lightning_neurogram.tasks.classification import Classification, Task

AMOUNTS = (0.5, 0.8, 0.2, 0.9, 0.7, 0.4, 0.1, 0.6, 0.3)  # Those that say most come first, in case time runs out.
_PATIENCE_SECONDS = 2
Method = tuple[str, bool]  # A criterion, and whether the model is refitted.


def compare_pruning(
    model: nn.Module,
    data: Any,
    criteria: Sequence[str] = CRITERIA,
    amounts: Sequence[float] = AMOUNTS,
    *,
    refit: bool | None = None,
    test_data: Any = None,
    task: Task | None = None,
    options: Options | None = None,
) -> PruningCurves:
    """Measure really smaller copies of the model, with no retraining.

    Args:
        model: It is left as it was.
        data: Held-out data. Units are chosen on one half and scored on the other.
        criteria: Ways to choose units.
        amounts: Shares of the hidden units to remove.
        refit: Whether the next layer makes up for them. By default, both ways.
        test_data: To score on instead; all of `data` then chooses.
        task: As for `Neurogram`.
        options: `max_examples` and `seed` apply to each of the two samples.
    """
    methods = [(criterion, way) for criterion in criteria for way in ((True, False) if refit is None else (refit,))]
    check_request(criteria, amounts)
    with on_a_copy(Runner(model, task or Classification()), data, options := options or Options()) as runner:
        trials = (
            Trials.on_halves(runner, data, options) if test_data is None else Trials(runner, data, test_data, options)
        )
        return trials.curves(methods, amounts)


def quick_curves(sample: Sample, seconds: float, check: Callable[[], None]) -> PruningCurves:
    """The paper's criterion, chance, and our best with its first refit only, at as many amounts as time allows."""
    deadline = time.perf_counter() + seconds

    def while_finding_layers() -> None:
        check()
        if time.perf_counter() > deadline + _PATIENCE_SECONDS:
            raise NeurogramError("the callback's time budget ran out while it looked for layers that can shrink.")

    with on_a_copy(sample.runner, sample.source.loader, sample.options) as runner:
        trials = Trials.on_halves(runner, sample, sample.options, while_finding_layers)
        trials.thorough = False

        def while_there_is_time() -> Iterator[float]:
            for amount in AMOUNTS:
                check()
                start = time.perf_counter()
                yield amount
                if 2 * time.perf_counter() - start > deadline:
                    return

        return trials.curves([(BEST, True), ("entropy", False), ("random", False)], while_there_is_time())


def check_request(criteria: Sequence[str], amounts: Sequence[float]) -> None:
    for criterion in criteria:
        check_choice("criterion", criterion, CRITERIA)
    for amount in amounts:
        if isinstance(amount, bool) or not isinstance(amount, int | float) or not 0 <= amount < 1:
            raise NeurogramError(f"An amount is a share, from 0 to below 1, such as 0.8; not {amount!r}.")


@contextmanager
def on_a_copy(runner: Runner, data: Any, options: Options) -> Iterator[Runner]:
    with isolated(runner.model, data, Ranks()):
        seed_host_generators(options.seed)
        yield replace(runner, model=copy_of(runner.model))


class Trials:
    def __init__(
        self,
        runner: Runner,
        choosing: Any,
        scoring: Any,
        options: Options,
        whole: Sample | None = None,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        self._scoring, self.thorough = sampled(runner, scoring, options), True
        if whole is not None:
            weigh_like(self._scoring.sample, whole)
        self.accuracy = accuracy(runner.model, self._scoring)
        self.pruner = Pruner(runner, choosing, options, check)

    @classmethod
    def on_halves(
        cls, runner: Runner, data: Any, options: Options, check: Callable[[], None] = lambda: None
    ) -> "Trials":
        """`data` may be a sample that is already drawn."""
        doubled = replace(options, max_examples=2 * options.max_examples)
        whole = data if isinstance(data, Sample) else sampled(runner, data, doubled).sample
        return cls(runner, *halves(whole), options, whole, check)

    def measured(self, criterion: str, refit: bool, amount: float) -> tuple[nn.Module, Pruned]:
        kept = self.pruner.kept(criterion, amount)
        model = self.pruner.smaller(kept, refit, self.thorough)
        lists = {name: units.tolist() for name, units in kept.items()}
        return model, Pruned(criterion, refit, amount, accuracy(model, self._scoring), _parameters(model), lists)

    def curves(self, methods: Sequence[Method], amounts: Iterator[float] | Sequence[float]) -> PruningCurves:
        points = [self.measured(*method, amount)[1] for amount in amounts for method in methods]
        units = {layer.name: layer.units for layer in self.pruner.layers}
        return PruningCurves(
            self.accuracy, _parameters(self.pruner.runner.model), units, self.pruner.left_alone, points
        )


def _parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())
