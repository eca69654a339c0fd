"""What a user asks of a snapshot, checked as far as it can be without a model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from lightning_neurogram.capture.groups.specs import GroupSpec, resolve
from lightning_neurogram.capture.model.selection import AUTO, LayerSpec
from lightning_neurogram.errors import NeurogramError, check_count, unknown
from lightning_neurogram.options import Options

_USUAL_PER_GROUP = 200


@dataclass(frozen=True)
class Request:
    layers: LayerSpec = None
    groups: GroupSpec = "label"
    examples_per_group: int | Literal["auto"] | None = AUTO
    align: bool | str = True
    mask: bool = False
    class_names: Sequence[str] | None = None
    options: Options = field(default_factory=Options)
    add_confidence: bool = False  # Also group by confidence, wherever there are labels.
    trusts_output: bool = False  # Without labels, take the model's output for logits.
    samples_all: bool = False  # Unless `examples_per_group` is a number, as many as the options allow.
    utterances: int = 100  # In the sample of a frame task that names no number.

    def __post_init__(self) -> None:
        resolve(self.groups)
        if self.examples_per_group not in (None, AUTO):
            check_count("examples_per_group", self.examples_per_group)
        if self.align not in (True, False, "time", "tokens"):
            raise unknown("align", self.align, ["True", "False", "time", "tokens"])
        if not isinstance(self.mask, bool):
            raise NeurogramError(f"mask must be True or False, not {self.mask!r}.")
        if isinstance(self.class_names, str | dict | set):
            raise NeurogramError(f"class_names must be a list of names in label order, not {self.class_names!r}.")
        if not isinstance(self.options, Options):
            raise NeurogramError(f"options must be an Options(...), not {self.options!r}.")

    @property
    def sampled_per_group(self) -> int | None:
        usual = None if self.samples_all else _USUAL_PER_GROUP
        return usual if isinstance(self.examples_per_group, str) else self.examples_per_group
