"""The task for models with a label at each position."""

from dataclasses import dataclass, field
from typing import Any

from lightning_neurogram.errors import check_count
from lightning_neurogram.tasks.classification.task import Classification


@dataclass(frozen=True)
class Positions(Classification):
    """A label for each pixel, voxel or token; for a language model, the next token. Keys are as in `Classification`.

    An example of a group is a position. A field of the batch with a whole number at each position, such as a part of
    speech, can be a grouping too.

    Args:
        ignore: A label to leave out, besides those that the loss ignores.
        commonest: How many tokens of a vocabulary become groups.
        tokenizer: Its `decode` names them. By default that of the module, the DataModule, the dataset or the collator.
        names: By field, what its numbers stand for. By default the dataset's, or else the numbers.
    """

    multilabel: bool | None = field(default=None, init=False)
    ignore: int | None = None
    commonest: int = 60
    tokenizer: Any = None
    names: dict[str, list[str]] | None = None

    def __post_init__(self) -> None:
        check_count("commonest", self.commonest)
