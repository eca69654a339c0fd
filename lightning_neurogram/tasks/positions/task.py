"""The task that users pass for a model with a label at each pixel, voxel or token."""

from dataclasses import dataclass, field
from typing import Any

from lightning_neurogram.errors import check_count
from lightning_neurogram.tasks.classification.task import Classification


@dataclass(frozen=True)
class Positions(Classification):
    """The task of a model with a label at each pixel, voxel or token: a segmenter, a tagger or a language model.

    Neurogram picks it when the step computes a class loss at each position. Each labelled position then counts as an
    example, and a language model's label is the next token. A field of the batch with a whole number at each position,
    such as a part of speech, can be passed as `groups=` too. Feature maps are not aligned.

    Args:
        inputs: As in `Classification`.
        target: The key of the labels: class numbers, [examples, *positions], or masks in the shape of the logits.
        length: As in `Classification`.
        ignore: A label to leave out, besides padding and the loss's `ignore_index`.
        commonest: If a model of sequences has more classes than this, or a model of images more than 256, only so many
            of the most frequent labels become groups. They stay the same for the whole run.
        tokenizer: An object whose `decode` turns a list of tokens into text, to name the groups. By default the
            `tokenizer` or the vocabulary of the module, the DataModule, the dataset or the collate function.
        names: For each such field that you group by, the names of its numbers, as in `{"pos": ["NOUN", "VERB"]}`. By
            default the dataset's, or else the numbers.

    Raises:
        NeurogramError: If `commonest` is not a positive whole number.

    Example:
        >>> from torch import nn
        >>> from lightning_neurogram import Positions, compute_profiles, demo
        >>> data = [{"image": image, "mask": (image[0] > 0.5).long()} for image, _ in demo.digits()[1]][:50]
        >>> segmenter = nn.Sequential(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 2, 1))
        >>> profiles = compute_profiles(segmenter, data, task=Positions(target="mask"), class_names=["paper", "ink"])
        >>> profiles.groups, int(profiles.counts.sum())  # 50 images of 8 x 8 pixels.
        (['paper', 'ink'], 3200)
    """

    multilabel: bool | None = field(default=None, init=False)
    ignore: int | None = None
    commonest: int = 60
    tokenizer: Any = None
    names: dict[str, list[str]] | None = None

    def __post_init__(self) -> None:
        check_count("commonest", self.commonest)
