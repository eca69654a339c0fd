"""Finds where a step compares numbers that the model computed with numbers from the batch, and scores such pairs."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_neurogram.capture.model.scoring_calls import Location
from lightning_neurogram.tasks.trial import Trial


@dataclass(frozen=True, eq=False)
class Pair:
    """The two arguments of a regression loss or of a subtraction.

    Attributes:
        location: Which call of the step it is.
        target_side: 0 if the targets are its first argument, and 1 if they are its second.
        function: The name of the loss, or "difference".
        is_logarithm: The loss takes the logarithms of the predictions, as a Poisson loss does.
    """

    location: Location
    target_side: int
    predictions: Tensor
    targets: Tensor
    function: str
    is_logarithm: bool


def pairs_in(trial: Trial) -> list[Pair]:
    """The pairs of losses first, and then those of subtractions."""
    facts, pairs = trial.seen.provenance, []
    for call in sorted(trial.seen.calls, key=lambda call: call.loss is None):
        if call.targets is None or (call.loss != "regression" and call.location.kind != "difference"):
            continue
        sides, side = (call.predictions, call.targets), int(facts[call.predictions].learned)
        predictions, targets = sides[1 - side], sides[side]
        is_from_the_batch = not facts[targets].learned and not facts[targets].made_up and targets.numel()
        is_from_the_model = facts[predictions].learned and facts[predictions].upstream
        if is_from_the_batch and is_from_the_model and not predictions.numel() % targets.numel():
            function = call.function or "difference"
            pairs.append(Pair(call.location, side, predictions, targets, function, call.is_logarithm))
    return pairs


def squared_error(predictions: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """[2]: the weighted sum of the squared errors, and the sum of their weights. Targets that are NaN are left out."""
    targets = targets.reshape(len(weights), -1).float()
    counted = ~targets.isnan() * weights[:, None]
    errors = (predictions.reshape(targets.shape) - targets.nan_to_num()).square()
    return torch.stack([(errors * counted).sum(), counted.sum()])
