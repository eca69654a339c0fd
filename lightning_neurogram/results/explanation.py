"""The result of `explain`: what a set of units responds to."""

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
    """The examples that activate a set of units most, and an input that was optimised to activate them.

    `explain` returns it. The "drive" of an input is the mean activation of the units for that input.

    Attributes:
        layer: The name of the layer.
        units: The indices of the units in that layer.
        indices: [examples]: the dataset indices of the examples with the highest drive, highest first.
        drives: [examples]: the drive of each.
        inputs: [examples, channels, *positions]: their inputs; a table's rows have no positions.
            For a model that reads tokens, [examples, tokens] of token ids, padded with -1.
        saliency: The absolute gradient of the drive, in the shape of `inputs`. For tokens, the drive at each token.
        optimised: [channels, *positions]: the optimised input. None for a model that reads tokens.
        optimised_drive: The drive of the optimised input, if there is one.
        spectrogram: The units of the inputs' axes, if the inputs are spectrograms.
        tokens: For a model that reads tokens, the text around each example's strongest token.

    Example:
        >>> from lightning_neurogram import demo, explain
        >>> model, held_out = demo.trained()
        >>> explanation = explain(model, held_out, "conv.relu", [0, 1, 2])
        >>> explanation.optimised.shape, explanation.saliency.shape == explanation.inputs.shape
        ((1, 8, 8), True)
        >>> bool(explanation.drives[0] == explanation.drives.max())
        True
        >>> figure = explanation.plot()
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
        """Returns a matplotlib figure of the examples, their saliency and the optimised input."""
        return plotting.backend().plot_explanation(self)

    def __repr__(self) -> str:
        return f"Explanation of {len(self.units)} units of {self.layer}, driven most by {shortlist(self.indices)}"
