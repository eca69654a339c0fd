"""What a set of units responds to."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lightning_neurogram.errors import shortlist
from lightning_neurogram.results import plotting
from lightning_neurogram.results.profiles import Spectrogram

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The examples that drive the units most, strongest first, and an input that was optimised to.

    Attributes:
        indices: In the dataset.
        drives: The units' mean activation for each.
        inputs: [examples, channels, *positions].
        saliency: The absolute gradient of the drive, in the same shape.
        optimised: [channels, *positions]; None for a model that reads tokens.
        tokens: For such a model, the text around each example's strongest token. `inputs` are then their numbers, or
            -1 past the end, and `saliency` is the drive at each.
    """

    layer: str
    units: np.ndarray
    indices: np.ndarray
    drives: np.ndarray
    inputs: np.ndarray
    saliency: np.ndarray
    optimised: np.ndarray | None = None
    optimised_drive: float | None = None
    spectrogram: Spectrogram | None = None
    tokens: list[list[str]] | None = None

    def plot(self) -> "Figure":
        return plotting.backend().plot_explanation(self)

    def __repr__(self) -> str:
        return f"Explanation of {len(self.units)} units of {self.layer}, driven most by {shortlist(self.indices)}"
