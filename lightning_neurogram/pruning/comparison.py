"""The score against the share of units removed, for several criteria."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from torch import nn

from lightning_neurogram.capture.groups.groupings import Random
from lightning_neurogram.capture.model.isolation import isolated, seed_host_generators
from lightning_neurogram.capture.model.runner import tensors_of
from lightning_neurogram.capture.ranks import Ranks
from lightning_neurogram.capture.request import Request
from lightning_neurogram.errors import NeurogramError, check_choice
from lightning_neurogram.options import MEGABYTE, Options
from lightning_neurogram.profiling.compute import set_up_alone
from lightning_neurogram.profiling.set_up import SetUp
from lightning_neurogram.progress import with_progress
from lightning_neurogram.pruning.criteria import BEST, CRITERIA
from lightning_neurogram.pruning.pruner import MOST_UNITS, Pruner
from lightning_neurogram.pruning.scoring import score_of
from lightning_neurogram.pruning.structure import copy_of
from lightning_neurogram.pruning.transposed import as_linear
from lightning_neurogram.results.pruning_curves import Pruned, PruningCurves
from lightning_neurogram.tasks.classification.task import Task

AMOUNTS = (0.5, 0.8, 0.2, 0.9, 0.7, 0.4, 0.1, 0.6, 0.3)  # Those that say most come first, in case time runs out.
_PATIENCE_SECONDS = 2
_COPIES, _UNITS_IN_A_SECOND, _MOST_UNITS_IN_A_FIT = 3, 1024, 2048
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
    options = options or Options()
    with for_pruning(model, data, task, options, halved=test_data is None) as ready:
        if test_data is None:
            return Trials.on_halves(ready).curves(methods, amounts)
        with for_pruning(model, test_data, task, options) as scoring:
            return Trials(ready, scoring).curves(methods, amounts)


def quick_curves(ready: SetUp, seconds: float) -> PruningCurves:
    """The paper's criterion, chance, and our best with its first refit only, at as many amounts as time allows.

    Every rank does all of it, step by step with the others, since a model may gather over the ranks.
    """
    deadline, ranks = time.perf_counter() + seconds, ready.sample.ranks
    megabytes = sum(tensor.nbytes for tensor in tensors_of(ready.runner.model).values()) / MEGABYTE
    if _COPIES * megabytes > ready.request.options.sums_mb:
        raise NeurogramError(f"{_COPIES} copies of the model's {megabytes:.0f} MB exceed Options(sums_mb).")
    most_units = ranks.broadcast(min(int(_UNITS_IN_A_SECOND * max(seconds, 1) ** (1 / 3)), _MOST_UNITS_IN_A_FIT))

    has_measured = False

    def is_past(moment: float) -> bool:
        return ranks.broadcast(ranks.together(lambda: time.perf_counter() > moment))

    def check() -> None:
        if is_past(deadline + _PATIENCE_SECONDS) and not has_measured:
            raise NeurogramError("the callback's time budget ran out before it had measured anything.")

    def while_there_is_time() -> Iterator[float]:
        nonlocal has_measured
        for amount in AMOUNTS:
            start = time.perf_counter()
            yield amount
            has_measured = True
            if is_past(deadline - (time.perf_counter() - start)):
                return

    with isolated(ready.runner.model):
        seed_host_generators(ready.request.options.seed)
        trials = Trials.on_halves(_on_a_copy(ready), check, thorough=False, most_units=most_units)
        entropy = [] if trials.pruner.unprofiled else [("entropy", False)]
        return trials.curves([(BEST, True), *entropy, ("random", False)], while_there_is_time())


def check_request(criteria: Sequence[str], amounts: Sequence[float]) -> None:
    for criterion in criteria:
        check_choice("criterion", criterion, CRITERIA)
    for amount in amounts:
        if isinstance(amount, bool) or not isinstance(amount, int | float) or not 0 <= amount < 1:
            raise NeurogramError(f"An amount is a share, from 0 to below 1, such as 0.8; not {amount!r}.")


@contextmanager
def for_pruning(model: nn.Module, data: Any, task: Any, options: Options, halved: bool = False) -> Iterator[SetUp]:
    """As many examples as the options allow, even over the labels if there are any; twice as many if `halved`."""
    options = replace(options, max_examples=options.max_examples * (1 + halved))
    request = Request(None, Random(1), None, align=False, options=options, trusts_output=True)
    with set_up_alone(model, data, task, request) as ready:
        seed_host_generators(options.seed)
        yield _on_a_copy(ready)


def _on_a_copy(ready: SetUp) -> SetUp:
    runner = ready.runner.with_first_ranks_buffers(ready.sample.ranks)
    model = ready.sample.ranks.together(lambda: copy_of(runner.model))
    for (name, _), tensor in zip(tensors_of(runner.model).items(), tensors_of(model).values(), strict=True):
        if name in runner.tensors:
            tensor.data = runner.tensors[name].to(tensor.device)
    return replace(ready, task=ready.task.with_runner(runner.on(as_linear(model))).plain())


class Trials:
    """Units are chosen on one set-up's sample, and scored on the other's."""

    def __init__(
        self,
        choosing: SetUp,
        scoring: SetUp,
        check: Callable[[], None] = lambda: None,
        thorough: bool = True,
        most_units: int = MOST_UNITS,
    ) -> None:
        self._scoring, self._thorough = scoring, thorough
        self.measure = scoring.task.measure
        self.score = score_of(choosing.runner.model, scoring.task, scoring.sample)
        self.pruner = Pruner(choosing, check, most_units)

    @classmethod
    def on_halves(
        cls, ready: SetUp, check: Callable[[], None] = lambda: None, thorough: bool = True, most_units: int = MOST_UNITS
    ) -> "Trials":
        choosing, scoring = (replace(ready, sample=half) for half in ready.sample.halves(Ranks()))
        return cls(choosing, scoring, check, thorough, most_units)

    def measured(self, criterion: str, refit: bool, amount: float) -> tuple[nn.Module, Pruned]:
        kept = self.pruner.kept(criterion, amount)
        model = self.pruner.smaller(kept, refit, self._thorough)
        score = score_of(model, self._scoring.task, self._scoring.sample)
        lists = {name: units.tolist() for name, units in kept.items()}
        return model, Pruned(criterion, refit, amount, score, _parameters(model), lists)

    def curves(self, methods: Sequence[Method], amounts: Iterator[float] | Sequence[float]) -> PruningCurves:
        points = [
            self.measured(*method, amount)[1] for amount in with_progress(amounts, "pruning") for method in methods
        ]
        units = {layer.name: layer.units for layer in self.pruner.layers}
        return PruningCurves(
            self.score, _parameters(self.pruner.runner.model), units, self.pruner.left_alone, points, self.measure
        )


def _parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())
