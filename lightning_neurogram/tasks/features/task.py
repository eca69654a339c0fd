"""The task that users pass for a model with no predictions to score."""

from dataclasses import dataclass

from lightning_neurogram.errors import check_count
from lightning_neurogram.tasks.classification.task import Classification


@dataclass(frozen=True)
class Features(Classification):
    """The task of a model with no predictions to score: an autoencoder, a contrastive or a generative model.

    Neurogram picks it when the step does not use labels as targets. Pass it to change its settings, or if an embedding
    is mistaken for logits. The groups of "label" are the batch's labels or, if it has none, k-means clusters of the
    inputs. The code or embedding is profiled besides the usual layers. There is no accuracy, confidence or alignment.

    Args:
        inputs: As in `Classification`.
        target: The key of the labels to group by.
        length: As in `Classification`.
        multilabel: Whether an example can have several labels. By default, whether any example has.
        clusters: How many clusters to make if the batch has no labels. They stay the same for the whole run.

    Raises:
        NeurogramError: If `clusters` is not a positive whole number.

    Example:
        >>> from torch import nn
        >>> from lightning_neurogram import Features, compute_profiles, demo
        >>> images = [image.flatten() for image, _ in demo.digits()[1]]
        >>> autoencoder = nn.Sequential(nn.Linear(64, 16), nn.ReLU(), nn.Linear(16, 64))
        >>> compute_profiles(autoencoder, images, task=Features(clusters=3)).groups
        ['cluster 1', 'cluster 2', 'cluster 3']
    """

    clusters: int = 10

    def __post_init__(self) -> None:
        check_count("clusters", self.clusters)
