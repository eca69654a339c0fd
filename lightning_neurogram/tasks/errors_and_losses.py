"""For models that predict no classes: what their steps hold their outputs against, and the loss that comes of it."""

from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.data.sample import Sample
from lightning_neurogram.capture.model.runner import PrivateModel, Runner
from lightning_neurogram.capture.model.scoring_calls import Location
from lightning_neurogram.capture.model.tracing import StepFinished
from lightning_neurogram.errors import is_out_of_memory
from lightning_neurogram.tasks.bound import OtherTrials
from lightning_neurogram.tasks.trial import Trial

_LIKE_THE_INPUT = 0.3  # A correlation that heavy noise or masking still leaves.


@dataclass(frozen=True, eq=False)
class Pair:
    """Numbers of the model's, and their targets from the batch, in a regression's loss or in a plain difference."""

    location: Location
    target_side: int
    predictions: Tensor
    targets: Tensor
    function: str
    is_logarithm: bool


def pairs_in(trial: Trial) -> list[Pair]:
    """Losses first."""
    facts, pairs = trial.seen.provenance, []
    for call in sorted(trial.seen.calls, key=lambda call: call.loss is None):
        if call.targets is None or (call.loss != "regression" and call.location.kind != "difference"):
            continue
        sides, side = (call.predictions, call.targets), int(facts[call.predictions].learned)
        predictions, targets = sides[1 - side], sides[side]
        is_given = (
            not facts[targets].learned
            and not facts[targets].made_up
            and targets.numel()
            and facts[predictions].upstream
        )
        if is_given and facts[predictions].learned and not predictions.numel() % targets.numel():
            pairs.append(
                Pair(call.location, side, predictions, targets, call.function or "difference", call.is_logarithm)
            )
    return pairs


def has_the_inputs_size(trial: Trial, tensor: Tensor) -> bool:
    given = trial.seen.input
    return given is not None and given.numel() == tensor.numel() != trial.examples


def is_like_the_input(trial: Trial, tensor: Tensor, correlation: float = _LIKE_THE_INPUT) -> bool:
    if (given := trial.seen.input) is None or not has_the_inputs_size(trial, tensor):
        return False
    both = torch.stack([given.detach().flatten().float(), tensor.detach().flatten().float().to(given.device)])
    return bool(torch.corrcoef(both)[0, 1] > correlation)


@dataclass(frozen=True)
class StepLoss:
    """The user's own loss, from the first step that runs the model and gives one."""

    step: str

    @classmethod
    def find(cls, trial: Trial, others: OtherTrials) -> "StepLoss | None":
        for get_trial in (lambda: trial, others.training_step):
            if (own := get_trial()) is None or not own.seen.ran_model or not isinstance(step := own.runner.call, str):
                continue
            try:
                if cls(step).of(trial.runner, trial.batch) is not None:
                    return cls(step)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
        return None

    def of(self, runner: Runner, batch: Batch) -> float | None:
        def run(private: PrivateModel) -> float | None:
            content = private.prepare(batch)
            with suppress(StepFinished), runner.harness.precision():
                loss = runner.harness.loss_of_step(self.step, private.model, content)
                if isinstance(loss, float) or (isinstance(loss, Tensor) and loss.numel() == 1):
                    return float(loss)
            return None

        return replace(runner, call=self.step).privately(run)

    def tally(self, runner: Runner, sample: Sample, batch: Batch) -> Tensor:
        weight, loss = float(sample.choice.rows(batch.indices).weights.sum()), self.of(runner, batch)
        return torch.tensor([0, 0] if loss is None else [weight * loss, weight], dtype=torch.float64)


def squared_error(predictions: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """[2]: the weighted sum over the targets that are not NaN, and their weight."""
    targets = targets.reshape(len(weights), -1).float()
    counted = ~targets.isnan() * weights[:, None]
    errors = (predictions.reshape(targets.shape) - targets.nan_to_num()).square()
    return torch.stack([(errors * counted).sum(), counted.sum()])
