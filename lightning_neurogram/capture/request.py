"""The user's arguments for a snapshot, with the checks that need no model."""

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
    """The arguments that `Neurogram`, `Monitor` and `compute_profiles` share, and a few that only the package sets.

    Attributes:
        add_confidence: Also group by confidence, if there are labels and probabilities.
        trusts_output: Treat the model's output as logits even if there are no labels to confirm that.
        samples_all: With `examples_per_group="auto"`, sample as many examples as the options allow.
        utterances: The sample size of a `Frames` task that does not set its own.
    """

    layers: LayerSpec = None
    groups: GroupSpec = "label"
    examples_per_group: int | Literal["auto"] | None = AUTO
    align: bool | str = True
    mask: bool = False
    class_names: Sequence[str] | None = None
    options: Options = field(default_factory=Options)
    add_confidence: bool = False
    trusts_output: bool = False
    samples_all: bool = False
    utterances: int = 100

    def __post_init__(self) -> None:
        resolve(self.groups)
        if self.examples_per_group not in (None, AUTO):
            check_count(f"examples_per_group, unless it is {AUTO!r} or None,", self.examples_per_group)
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
