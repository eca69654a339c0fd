"""Scores a model that predicts no classes by the loss that its own step returns or logs."""

from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from lightning_neurogram.capture.data.batches import Batch
from lightning_neurogram.capture.data.sample import Sample
from lightning_neurogram.capture.model.runner import PrivateModel, Runner
from lightning_neurogram.capture.model.tracing import StepFinished
from lightning_neurogram.errors import is_out_of_memory
from lightning_neurogram.tasks.trial import OtherTrials, Trial


@dataclass(frozen=True)
class StepLoss:
    """The loss of the module's method with the name `step`."""

    step: str

    @classmethod
    def find(cls, trial: Trial, others: OtherTrials) -> "StepLoss | None":
        """That of the trial's step, or else of the training step. None if neither runs the model and gives a loss."""
        for get_trial in (lambda: trial, others.training_step):
            if (own := get_trial()) is None or not own.seen.ran_model or not isinstance(step := own.runner.call, str):
                continue
            try:
                if cls(step).compute(trial.runner, trial.batch) is not None:
                    return cls(step)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
        return None

    def compute(self, runner: Runner, batch: Batch) -> float | None:
        """Runs the step on a private copy. None if it gives no single number for this batch."""

        def run(private: PrivateModel) -> float | None:
            content = private.prepare(batch)
            with suppress(StepFinished), runner.harness.precision():
                loss = runner.harness.loss_of_step(self.step, private.model, content)
                if isinstance(loss, float) or (isinstance(loss, Tensor) and loss.numel() == 1):
                    return float(loss)
            return None

        return replace(runner, call=self.step).privately(run)

    def tally(self, runner: Runner, sample: Sample, batch: Batch) -> Tensor:
        """[2]: the batch's loss times the total weight of its examples, and that weight."""
        weight, loss = float(sample.choice.rows(batch.indices).weights.sum()), self.compute(runner, batch)
        return torch.tensor([0, 0] if loss is None else [weight * loss, weight], dtype=torch.float64)
