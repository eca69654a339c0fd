"""The loss and the error of the whole model at one snapshot."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Scores:
    """The loss and the error of the whole model at one snapshot. `profiles.diagnosis.scores` gives them.

    A number that was not measured is NaN.

    Attributes:
        loss: The mean of `ExampleTable`'s "loss" over the held-out examples.
        error: The mean of its "error". For a classifier, that is one minus the accuracy.
        training_loss: Like `loss`, on a sample of training examples in eval mode.
        training_error: Like `error`, on that sample.
        learning_rate: The highest learning rate of the optimizers at that step.
        rows: The number of examples, or of positions, whose activations were kept to measure the layers.
        explained: By metadata field and then by layer, the share of the layer's variance that the field accounts for.

    Example:
        >>> from lightning_neurogram import demo
        >>> run = demo.stored_run()
        >>> first, last = (run[step].diagnosis.scores for step in (run.steps[0], run.steps[-1]))
        >>> bool(last.error < 0.1 < first.error)
        True
    """

    loss: float = np.nan
    error: float = np.nan
    training_loss: float = np.nan
    training_error: float = np.nan
    learning_rate: float = np.nan
    rows: int = 0
    explained: dict[str, dict[str, float]] = field(default_factory=dict)
