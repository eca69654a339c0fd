"""A problem or note that the checks found in a model or its data."""

from dataclasses import dataclass, field
from typing import Literal

Severity = Literal["problem", "note"]
View = Literal["maps", "training", "layers", "confidence", "entropy"]


@dataclass(frozen=True)
class Place:
    """A box within one input, such as the patch of an image where a shortcut was found.

    `str(place)` gives it as a NumPy index into the input.

    Attributes:
        shape: The shape of one input, without the batch axis.
        start: The first index of the box along each axis.
        stop: One past its last index along each axis.

    Example:
        >>> from lightning_neurogram import Place
        >>> print(Place(shape=[3, 32, 32], start=[0, 0, 28], stop=[3, 4, 32]))
        [:, 0:4, 28:32]
    """

    shape: list[int]
    start: list[int]
    stop: list[int]

    def __str__(self) -> str:
        """As an index into one input, such as `[:, 0:4, 0:4]`."""
        parts = (
            ":" if stop - start == size else str(start) if stop - start == 1 else f"{start}:{stop}"
            for size, start, stop in zip(self.shape, self.start, self.stop, strict=True)
        )
        return f"[{', '.join(parts)}]"


@dataclass(frozen=True)
class Finding:
    """Something that the checks found in a model or its data, with the evidence and what to try.

    `Run.findings` and `Profiles.findings` list them, the most serious first. `print(finding)` gives all of its text. A
    finding is a lead to check, not proof.

    Attributes:
        kind: A fixed name to test for. Usually problems: "collapse", "input_shift", "shortcut", "frozen_layer",
            "held_out_labels", "training_labels", "not_learning", "duplicates", "weak_group", "suspect_examples" and
            "overfitting". Notes: "encoded_attribute", "unfamiliar_examples", "alike_classes", "overconfidence",
            "unused_units" and "small_sample".
        message: What was found.
        evidence: The measurements that show it, in words.
        advice: What to try.
        layer: The layer whose maps show it, if any.
        groups: The names of the groups that it is about. For label errors, the true class and then the class that was
            given instead. For a metadata group, the field and then its value; but if the field is not in the run's
            `groups`, its values stay out of the logs, and this names an example that has the value.
        figures: Its main numbers, such as "accuracy" or "share". Which ones there are depends on the kind.
        severity: A "problem" is something to act on before trusting the run. A "note" is context.
        examples: Up to 1,000 indices into the held-out dataset, the clearest cases first. Pass them to `plot_examples`
            or `ExampleTable.select`.
        symptoms: The messages of other findings that this one explains. Those are not listed separately.
        view: Which picture shows it: the "maps" of `grouping`, the "training" maps above the held-out ones, the table
            of "layers" by steps, the "confidence" maps or the "entropy" map.
        grouping: The grouping whose maps show it, if any.
        units: The units of `layer` that show it most.
        place: For a shortcut, where it is in the input.

    Example:
        >>> from lightning_neurogram import demo
        >>> run = demo.stored_run("shortcut")  # Every 3 of the training set has a white corner.
        >>> finding = run.findings[0]
        >>> finding.kind, finding.severity, finding.groups
        ('shortcut', 'problem', ['3'])
        >>> set(run.examples.select(finding.examples)["label"].tolist())
        {3}
    """

    kind: str
    message: str
    evidence: str
    advice: str
    layer: str | None = None
    groups: list[str] = field(default_factory=list)
    figures: dict[str, float] = field(default_factory=dict)
    severity: Severity = "note"
    examples: list[int] = field(default_factory=list, repr=False)
    symptoms: list[str] = field(default_factory=list)
    view: View = "maps"
    grouping: str | None = None
    units: list[int] = field(default_factory=list)
    place: Place | None = None

    def __post_init__(self) -> None:
        plain = {name: value.item() if hasattr(value, "item") else value for name, value in self.figures.items()}
        object.__setattr__(self, "figures", plain)  # NumPy's numbers cannot be stored as JSON.

    @property
    def is_problem(self) -> bool:
        """Whether `severity` is "problem"."""
        return self.severity == "problem"

    def __str__(self) -> str:
        return " ".join([self.message, self.evidence, self.advice]) + "".join(f"\n  - {one}" for one in self.symptoms)
