"""The task that users pass for a model whose targets are numbers."""

from dataclasses import dataclass, field

from lightning_neurogram.errors import check_count
from lightning_neurogram.tasks.classification.task import Classification


@dataclass(frozen=True)
class Regression(Classification):
    """The task of a model that predicts one or several numbers for each example.

    Neurogram picks it when the step computes a regression loss. Pass it to change its settings, or to confirm that the
    output of a plain `nn.Module` predicts the targets. The groups of "label" are ranges of the first target, and
    `profiles.table.mean_error` has the mean absolute error of each. Further targets give the groupings "target_1",
    "target_2" and so on. Targets that are NaN are left out.

    Args:
        inputs: As in `Classification`.
        target: The key of the targets, [examples] or [examples, targets].
        length: As in `Classification`.
        bins: How many ranges to make. They are quantiles of a sample, so each has about as many examples, and they
            stay the same for the whole run. Each includes its lower end.

    Raises:
        NeurogramError: If `bins` is not a positive whole number.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from torch.utils.data import TensorDataset
        >>> from lightning_neurogram import Regression, compute_profiles
        >>> model = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 1))
        >>> data = TensorDataset(torch.randn(100, 4), torch.arange(100.0))
        >>> profiles = compute_profiles(model, data, task=Regression(bins=4))
        >>> profiles.groups
        ['< 25', '25 to 50', '50 to 74', '≥ 74']
        >>> int(profiles.table.mean_error.argmax())  # The untrained model predicts about 0.
        3
    """

    multilabel: bool | None = field(default=False, init=False)
    bins: int = 10

    def __post_init__(self) -> None:
        check_count("bins", self.bins)
