"""How the whole model fared at one snapshot."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Scores:
    """Means over the examples, as `ExampleTable` defines "loss" and "error"; NaN where they were not measured.

    `explained` has, by metadata field and layer, the share of the variance that the field accounts for. `rows`
    counts the examples or positions that the layers could be measured on.
    """

    loss: float = np.nan
    error: float = np.nan
    training_loss: float = np.nan
    training_error: float = np.nan
    learning_rate: float = np.nan
    rows: int = 0
    explained: dict[str, dict[str, float]] = field(default_factory=dict)
