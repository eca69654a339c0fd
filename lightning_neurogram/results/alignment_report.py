"""The result of `evaluate_alignment`: whether saliency points at the sound that a frame predicts."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from lightning_neurogram.results import plotting

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

NEAR_MS = 16


@dataclass(frozen=True, eq=False)
class Placement:
    """Compares one point in each frame's input window with the phone annotation at that point.

    An `AlignmentReport` has two of these: one for the centres of the windows, and one for their saliency peaks.

    Attributes:
        phones: [frames]: the phone annotated at the point, as an index into `AlignmentReport.phones`. Negative where
            there is no annotation.
        offsets_ms: [frames]: the time from the point to the nearest stretch that is annotated with the predicted
            symbol. 0 inside such a stretch, and infinite if the utterance has none.

    Example:
        >>> import numpy as np
        >>> from lightning_neurogram import Placement
        >>> placement = Placement(phones=np.array([0, 1, 1, 0]), offsets_ms=np.array([0, 10, 50, np.inf]))
        >>> placement.exact, placement.near, placement.mean_offset_ms
        (0.25, 0.5, 20.0)
    """

    phones: np.ndarray
    offsets_ms: np.ndarray

    @property
    def exact(self) -> float:
        """The share of the frames whose point is annotated with the predicted symbol."""
        return float(np.mean(self.offsets_ms == 0))

    @property
    def near(self) -> float:
        """The share of the frames whose point is within 16 ms of the predicted symbol."""
        return float(np.mean(self.offsets_ms <= NEAR_MS))

    @property
    def mean_offset_ms(self) -> float:
        """The mean offset of the frames whose symbol occurs in their utterance; NaN if there are none."""
        found = self.offsets_ms[np.isfinite(self.offsets_ms)]
        return float(found.mean()) if len(found) else np.nan

    def among(self, frames: np.ndarray) -> "Placement":
        """Returns the placement of some `frames` only, given as indices or as a boolean mask."""
        return Placement(self.phones[frames], self.offsets_ms[frames])


@dataclass(frozen=True, eq=False, repr=False)
class AlignmentReport:
    """Shows whether aligning by saliency finds the sound that a speech model's frame predicts.

    `evaluate_alignment` returns it. It covers every frame that predicts a symbol other than the blank. Alignment helps
    if `aligned.exact` is above `unaligned.exact`.

    Attributes:
        symbols: The names of the model's output symbols.
        phones: The names of the annotated phones.
        predicted: [frames]: each frame's prediction, as an index into `symbols`.
        unaligned: What is annotated at the centre of each frame's input window.
        aligned: What is annotated where each frame's input saliency peaks.

    Example:
        >>> import numpy as np
        >>> from lightning_neurogram import AlignmentReport, Placement
        >>> centres = Placement(phones=np.array([0, 1]), offsets_ms=np.array([0.0, 40.0]))
        >>> peaks = Placement(phones=np.array([0, 0]), offsets_ms=np.array([0.0, 0.0]))
        >>> report = AlignmentReport(["aa", "s"], ["aa", "s"], np.array([0, 0]), centres, peaks)
        >>> report
        AlignmentReport of 2 frames
          unaligned: 50.0% exact, 50.0% within 16 ms, mean offset 20.0 ms
          aligned: 100.0% exact, 100.0% within 16 ms, mean offset 0.0 ms
        >>> report.counts(aligned=False).tolist()
        [[1, 1], [0, 0]]
    """

    symbols: list[str]
    phones: list[str]
    predicted: np.ndarray
    unaligned: Placement
    aligned: Placement

    def counts(self, aligned: bool = True) -> np.ndarray:
        """Counts how often each predicted symbol falls on each annotated phone.

        Args:
            aligned: Take the phone at the saliency peak. If False, take the one at the window's centre.

        Returns:
            Integers of shape [symbols, phones].
        """
        phones = (self.aligned if aligned else self.unaligned).phones
        counts = np.zeros((len(self.symbols), len(self.phones)), int)
        np.add.at(counts, (self.predicted[phones >= 0], phones[phones >= 0]), 1)
        return counts

    def plot(self, aligned: bool = True, *, ax: "Axes | None" = None) -> "Figure":
        """Draws `counts` as a heat map, with each row divided by its total.

        Args:
            aligned: As for `counts`.
            ax: Matplotlib axes to draw into. By default a new figure is made.

        Returns:
            The matplotlib figure.
        """
        return plotting.backend().plot_contingency(
            self.counts(aligned), self.symbols, self.phones, "aligned" if aligned else "unaligned", ax
        )

    def __repr__(self) -> str:
        lines = (
            f"  {name}: {at.exact:.1%} exact, {at.near:.1%} within {NEAR_MS} ms, mean offset {at.mean_offset_ms:.1f} ms"
            for name, at in (("unaligned", self.unaligned), ("aligned", self.aligned))
        )
        return "\n".join([f"AlignmentReport of {len(self.predicted)} frames", *lines])
