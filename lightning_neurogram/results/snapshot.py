"""One moment of a run."""

from dataclasses import dataclass, field

import numpy as np

from lightning_neurogram.results.profiles import Profiles


@dataclass(frozen=True, eq=False)
class Snapshot:
    """`step` is the Trainer's `global_step`; `logged_step` is the one on the loggers' axis."""

    step: int
    logged_step: int
    epoch: int
    profiles: Profiles
    layouts: dict[str, np.ndarray] = field(repr=False)
