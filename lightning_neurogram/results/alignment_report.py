"""How well saliency finds the sound that a frame is about."""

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
    """For each frame, at one point of its window: the phone that is annotated there, and the milliseconds to the
    nearest stretch annotated as the predicted symbol (infinite if the utterance has none)."""

    phones: np.ndarray
    offsets_ms: np.ndarray

    @property
    def exact(self) -> float:
        return float(np.mean(self.offsets_ms == 0))

    @property
    def near(self) -> float:
        """The share within 16 ms."""
        return float(np.mean(self.offsets_ms <= NEAR_MS))

    @property
    def mean_offset_ms(self) -> float:
        """Over the frames whose symbol occurs in their utterance."""
        found = self.offsets_ms[np.isfinite(self.offsets_ms)]
        return float(found.mean()) if len(found) else np.nan

    def among(self, frames: np.ndarray) -> "Placement":
        return Placement(self.phones[frames], self.offsets_ms[frames])


@dataclass(frozen=True, eq=False, repr=False)
class AlignmentReport:
    """Frames that predict a symbol, `unaligned` at their windows' centres and `aligned` at their saliency peaks."""

    symbols: list[str]
    phones: list[str]
    predicted: np.ndarray
    unaligned: Placement
    aligned: Placement

    def counts(self, aligned: bool = True) -> np.ndarray:
        """[symbols, phones]: how often each predicted symbol lands on each annotated phone."""
        phones = (self.aligned if aligned else self.unaligned).phones
        counts = np.zeros((len(self.symbols), len(self.phones)), int)
        np.add.at(counts, (self.predicted[phones >= 0], phones[phones >= 0]), 1)
        return counts

    def plot(self, aligned: bool = True, *, ax: "Axes | None" = None) -> "Figure":
        return plotting.backend().plot_contingency(
            self.counts(aligned), self.symbols, self.phones, "aligned" if aligned else "unaligned", ax
        )

    def __repr__(self) -> str:
        lines = (
            f"  {name}: {at.exact:.1%} exact, {at.near:.1%} within {NEAR_MS} ms, mean offset {at.mean_offset_ms:.1f} ms"
            for name, at in (("unaligned", self.unaligned), ("aligned", self.aligned))
        )
        return "\n".join([f"AlignmentReport of {len(self.predicted)} frames", *lines])
