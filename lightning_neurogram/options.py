"""The settings that few runs need to change."""

from dataclasses import dataclass

from lightning_neurogram.errors import NeurogramError, check_choice, check_count

MEGABYTE = 2**20


@dataclass(frozen=True)
class Options:
    """How profiles are computed, and what that may cost.

    Args:
        smoothing: Width (odd) of the average pooling that smooths saliency before its peak is taken; at most
            half of a layer's size.
        normalise: What is subtracted from each group's average: the mean of the "groups", the mean over
            "examples", or "none".
        aggregate: How a feature map becomes the one value that colours a map: "mean", "max", "centre" or "random".
        sensitivity: Whether a group's share of a unit is its "mean" activity or, as Sim has it, its "sum".
        example_inputs: Show inputs: up to 600 in the tab's table of examples, and one of each group beside its map or,
            for frames, an animation of one utterance. Small copies of them, and their text, go into the logs.
        seed: Chooses the sample, random groups and the layouts.
        max_examples: The most examples in the sample, over all groups.
        cache_mb: Host memory for examples kept between snapshots. The rest is read again each time.
        sums_mb: Device memory for the running sums. Feature maps are pooled to fit.
        storage_mb: Disk space for a run's snapshots. Beyond it, the history is thinned.
    """

    smoothing: int = 1
    normalise: str = "groups"
    aggregate: str = "mean"
    sensitivity: str = "mean"
    example_inputs: bool = False
    seed: int = 0
    max_examples: int = 5000
    cache_mb: float = 256
    sums_mb: float = 256
    storage_mb: float = 1024

    def __post_init__(self) -> None:
        check_choice("normalise", self.normalise, ["groups", "examples", "none"])
        check_choice("aggregate", self.aggregate, ["mean", "max", "centre", "random"])
        check_choice("sensitivity", self.sensitivity, ["mean", "sum"])
        check_count("smoothing", self.smoothing)
        check_count("max_examples", self.max_examples)
        check_count("seed", self.seed, least=0)
        if self.smoothing % 2 == 0:
            raise NeurogramError(f"smoothing must be odd, so that it moves no peak, not {self.smoothing}.")
        for name in ("cache_mb", "sums_mb", "storage_mb"):
            size = getattr(self, name)
            if not isinstance(size, int | float) or not size >= 0:
                raise NeurogramError(f"{name} must be a number of megabytes, not {size!r}.")


@dataclass(frozen=True)
class Views:
    """How profiles are drawn.

    Args:
        layout_from: The grouping whose profiles place the units. By default, the first.
        style: "topomap" interpolates between the units; "scatter" draws each as a dot.
        overconfidence: What is held against a confidence cell's accuracy: its mean confidence, against the upper
            "wilson" bound, or the "centre" of its bin, as the thesis does.
        wrong_predictions: Also draw the confidence maps of the wrong predictions.
        quality: Log the seven measures of each layer's maps.
        pruning: When a fit ends, measure what pruning costs, as far as the time budget allows.
        beside: Another run's log folder. The final view sets its maps beside this run's, turned to match.
        pictures: Which go to TensorBoard's Images tab: a "few", or "all" that `neurogram render` draws.
    """

    layout_from: str | None = None
    style: str = "topomap"
    overconfidence: str = "wilson"
    wrong_predictions: bool = False
    quality: bool = False
    pruning: bool = True
    beside: str | None = None
    pictures: str = "few"

    def __post_init__(self) -> None:
        check_choice("style", self.style, ["topomap", "scatter"])
        check_choice("pictures", self.pictures, ["few", "all"])
        check_choice("overconfidence", self.overconfidence, ["wilson", "centre"])
        if self.beside is not None:  # A Path, too, has to go into the run's manifest.
            object.__setattr__(self, "beside", str(self.beside))
