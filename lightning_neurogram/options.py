"""`Options` and `Views`: the settings that few runs need to change."""

from dataclasses import dataclass, fields
from typing import Any, Literal, get_args, get_origin

from lightning_neurogram.errors import NeurogramError, check_choice, check_count, check_flag

MEGABYTE = 2**20


@dataclass(frozen=True)
class Options:
    """How profiles are computed, and how much memory and disk space that may take.

    Pass it as `options=` to `Neurogram`, `Monitor` or `compute_profiles`.

    Args:
        smoothing: Before feature maps are aligned at the peak of their saliency, the saliency is averaged over a window
            of this many positions along each axis. It must be odd, and is limited to half of a layer's size.
        normalise: What is subtracted from each group's mean activation: the mean of all "groups", which counts each
            group equally; the mean of all "examples", which counts large groups more; or "none".
        aggregate: How a channel's feature map is reduced to the one value that colours it: its "mean", its "max", its
            "centre" or one "random" position.
        sensitivity: A unit's sensitivity is each group's share of its activity. The shares are computed from the
            groups' "mean" activity, or from its "sum", which favours large groups.
        example_inputs: Also show held-out inputs: up to 600 in the Neurogram tab's table of examples, and one of each
            group beside its map or, for speech, an animation of one utterance. This puts small copies of your data,
            text included, into the logs.
        seed: Seeds the choice of the sample, random groups and the layouts.
        max_examples: The most examples in the sample, over all groups. The sample is the part of the held-out data
            that the model is run on when there is no validation to watch.
        cache_mb: Megabytes of host memory for keeping the sample between snapshots. What does not fit is read again
            for each snapshot. Up to as much again is used for training batches.
        sums_mb: Megabytes of device memory for the running sums of activations. Feature maps are pooled to fit.
        storage_mb: Megabytes of disk space for a run's snapshots. Beyond it, some are deleted, but never the first or
            the last.

    Raises:
        NeurogramError: If a choice is unknown, or a number is out of range.

    Example:
        >>> from lightning_neurogram import Options, compute_profiles, demo
        >>> model, held_out = demo.trained()
        >>> usual = compute_profiles(model, held_out, layers="dense.relu")
        >>> bool(usual["dense.relu"].values.min() < 0)  # Some units are less active than for the average class.
        True
        >>> raw = compute_profiles(model, held_out, layers="dense.relu", options=Options(normalise="none"))
        >>> bool(raw["dense.relu"].values.min() < 0)  # These are the plain means of a ReLU.
        False
    """

    smoothing: int = 1
    normalise: Literal["groups", "examples", "none"] = "groups"
    aggregate: Literal["mean", "max", "centre", "random"] = "mean"
    sensitivity: Literal["mean", "sum"] = "mean"
    example_inputs: bool = False
    seed: int = 0
    max_examples: int = 5000
    cache_mb: float = 256
    sums_mb: float = 256
    storage_mb: float = 1024

    def __post_init__(self) -> None:
        _check_choices(self)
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
    """Which pictures are drawn, and how.

    Pass it as `views=` to `Neurogram`, `Monitor` or `Profiles.plot`.

    Args:
        layout_from: The name of the grouping whose profiles place the units. By default, the first grouping.
        style: "topomap" interpolates colours between the units; "scatter" draws each unit as a dot.
        overconfidence: Confidence maps have a cell for each predicted class and tenth of confidence. This is the rule
            that marks a cell as overconfident. "wilson": its mean confidence is above the 95% Wilson bound of its
            accuracy. "centre": the centre of its confidence bin is above its accuracy, which marks more cells.
        wrong_predictions: Draw confidence maps of the wrong predictions, as well as of the right ones.
        quality: Log the measures of `map_quality` for each layer. This needs the extra "layouts".
        pruning: When a fit ends, measure how many units can be removed and what that costs, as far as the time budget
            allows. The model itself is not changed.
        beside: Another run's log folder. When this run ends, the maps of both are drawn side by side.
        pictures: What goes to TensorBoard's Images tab: a "few" pictures, or "all" that `neurogram render` draws.

    Raises:
        NeurogramError: If a choice is unknown.

    Example:
        >>> from lightning_neurogram import Views, demo
        >>> profiles = demo.stored_run().snapshot().profiles
        >>> def coloured_pixels(views):
        ...     figure = profiles.plot("dense.relu", group="3", views=views)
        ...     return (figure.axes[0].images[0].get_array() != 0).sum()
        >>> bool(coloured_pixels(Views(style="scatter")) < coloured_pixels(Views()))  # Dots leave gaps between them.
        True
    """

    layout_from: str | None = None
    style: Literal["topomap", "scatter"] = "topomap"
    overconfidence: Literal["wilson", "centre"] = "wilson"
    wrong_predictions: bool = False
    quality: bool = False
    pruning: bool = True
    beside: str | None = None
    pictures: Literal["few", "all"] = "few"

    def __post_init__(self) -> None:
        _check_choices(self)
        if self.beside is not None:  # The views are stored as JSON, which cannot hold a Path.
            object.__setattr__(self, "beside", str(self.beside))


def _check_choices(settings: Any) -> None:
    """Checks each field of a dataclass whose type is a `Literal` or `bool`."""
    for field in fields(settings):
        if field.type is bool:
            check_flag(field.name, getattr(settings, field.name))
        if get_origin(field.type) is Literal:
            check_choice(field.name, getattr(settings, field.name), get_args(field.type))
